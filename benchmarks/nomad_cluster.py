"""One Nomad server and three clients on loopback, for `same_service.py`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil

from support.cluster import wait_until

VERSION = "1.11.3"
ENVIRONMENT = Path(__file__).parents[1] / ".cache" / f"nomad-{VERSION}"
_PROGRAM = ENVIRONMENT / "bin/nomad"
_NOBODY = 65534
_UNPRIVILEGED = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
_SECOND = 10**9
_SERVER_PORT = 4646

# By default an agent asks HashiCorp for updates, looks for Consul, and asks four clouds' metadata services.
_COMMON = """
name = "{name}"
data_dir = "{folder}"
bind_addr = "127.0.0.1"
log_level = "WARN"
disable_update_check = true
disable_anonymous_signature = true
advertise {{
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}}
ports {{
  http = {http}
  rpc = {rpc}
  serf = {serf}
}}
consul {{
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}}
"""
_SERVER = """
server {
  enabled = true
  bootstrap_expect = 1
}
"""
_CLIENT = f"""
client {{
  enabled = true
  servers = ["127.0.0.1:{_SERVER_PORT + 1}"]
  network_interface = "lo"
  cpu_total_compute = 4000
  options = {{
    "fingerprint.allowlist" = "arch,cpu,host,memory,network,nomad,signal,storage"
    "fingerprint.denylist" = "env_aws,env_azure,env_digitalocean,env_gce,consul,vault"
    "driver.allowlist" = "raw_exec"
  }}
}}
plugin "raw_exec" {{
  config {{
    enabled = true
  }}
}}
"""


def install() -> None:
    if not _PROGRAM.exists():
        channel = ["--override-channels", "--channel", "conda-forge"]
        command = ["micromamba", "create", "--quiet", "--yes", "--prefix", ENVIRONMENT, *channel, f"nomad={VERSION}"]
        subprocess.run(command, check=True)


class NomadCluster:
    def __init__(self, folder: Path, nodes: list[str]) -> None:
        self._folder = folder
        self._program = shutil.copy(_PROGRAM, folder)  # its user may not be able to read the checkout
        self._env = {"PATH": os.defpath, "HOME": str(folder), "NOMAD_ADDR": f"http://127.0.0.1:{_SERVER_PORT}"}
        self._env |= {"CHECKPOINT_DISABLE": "1"}
        self.servers = [self._start("server", _SERVER_PORT, _SERVER)]
        self.nodes = {name: self._start(name, _SERVER_PORT + 10 * at, _CLIENT) for at, name in enumerate(nodes, 1)}
        wait_until(self._have_joined, "Nomad's clients have joined")

    def _start(self, name: str, port: int, role: str) -> psutil.Popen:
        common = _COMMON.format(name=name, folder=self._folder / name, http=port, rpc=port + 1, serf=port + 2)
        (settings := self._folder / f"{name}.hcl").write_text(common + role)
        with (self._folder / f"{name}.out").open("w") as output:
            command = [self._program, "agent", "-config", settings]
            return psutil.Popen(
                command, stdout=output, stderr=output, env=self._env, start_new_session=True, **_UNPRIVILEGED
            )

    def _run(self, *arguments: object, check: bool = True) -> str:
        command = [self._program, *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, text=True, env=self._env, check=check, **_UNPRIVILEGED
        ).stdout

    def _have_joined(self) -> bool:
        if stopped := [name for name, agent in self.nodes.items() if agent.poll() is not None]:
            raise RuntimeError((self._folder / f"{stopped[0]}.out").read_text()[-2000:])
        return self._run("node", "status", check=False).count(" ready") == len(self.nodes)

    def submit(self, script: str, shards: int, at_a_time: int, version: str) -> None:
        task = {
            "Name": "shard",
            "Driver": "raw_exec",
            "Config": {"command": "/bin/sh", "args": ["-c", script]},
            "Env": {"SHARD": "${NOMAD_ALLOC_INDEX}", "NODE": "${node.unique.name}", "VERSION": version},
            "Resources": {"CPU": 10, "MemoryMB": 16},
        }
        group = {
            "Name": "shard",
            "Count": shards,
            "Spreads": [{"Attribute": "${node.unique.name}", "Weight": 100}],
            "Update": {"MaxParallel": at_a_time, "HealthCheck": "task_states", "MinHealthyTime": _SECOND},
            "EphemeralDisk": {"SizeMB": 101},
            "Tasks": [task],
        }
        (path := self._folder / "job.json").write_text(json.dumps({"Job": {"ID": "shards", "TaskGroups": [group]}}))
        self._run("job", "run", "-detach", "-json", path)

    def is_deployed(self) -> bool:
        return json.loads(self._run("job", "deployments", "-latest", "-json", "shards"))["Status"] == "successful"

    def status(self) -> None:
        self._run("job", "status", "shards")
