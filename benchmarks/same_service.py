"""One round of the same service on one scheduler. `beside_nomad.py` runs this in namespaces of its own.

It prints its figures as JSON. Times end when the last shard has recorded its start, whatever the scheduler says.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import psutil
from loopback import keep_to_loopback
from nomad_cluster import NomadCluster

from support.broker import Brokers
from support.cluster import Cluster, wait_until

SHARDS, AT_A_TIME, NODES = 64, 8, ["n1", "n2", "n3"]
IDLE_SECONDS, STATUS_RUNS = 20, 11
_SETTLING_SECONDS = 5
_DEFAULT_LEASES = {"kafka": 20, "sqlite": 5}


class Figures(NamedTuple):
    start: float
    roll: float
    lose_a_node: float
    status: float
    nodes_mb: float
    servers_mb: float
    nodes_cpu: float
    servers_cpu: float
    """The servers are Nomad's one, or the Kafka broker. CPU is in parts of one core."""


class PeerfoldCluster:
    def __init__(self, folder: Path, log: str, stack: ExitStack) -> None:
        brokers = stack.enter_context(Brokers(folder)) if log == "kafka" else None
        address = brokers.new_address() if brokers else folder / "log.db"
        self._cluster = stack.enter_context(Cluster(folder, address, lease=_DEFAULT_LEASES[log]))
        self._cluster.join(*NODES, peers=SHARDS // 2)
        self.servers = [psutil.Process(each.pid) for each in brokers.processes.values()] if brokers else []
        self.nodes = {name: psutil.Process(node.pid) for name, node in self._cluster.nodes.items()}

    def submit(self, script: str, shards: int, at_a_time: int, version: str) -> None:
        task = {
            "name": "shard",
            "command": ["/bin/sh", "-c", f"NODE=$PEERFOLD_NODE; {script}"],
            "env": {"SHARD": "${{slot}}", "VERSION": version},
            "peers": shards,
            "min_available": 1,
            "resources": {"cpu": "10m", "memory": "16Mi"},
        }
        job = {"id": "shards", "max_unavailable": at_a_time, "ready_after": "1s", "tasks": [task]}
        (path := self._cluster.folder / "job.json").write_text(json.dumps(job))
        self._cluster.peerfold("submit", path)

    def is_deployed(self) -> bool:
        job = self._cluster.client.status()["jobs"]["shards"]
        return not (job["rollout"] or job["unavailable"])

    def status(self) -> None:
        self._cluster.peerfold("status", "shards")


def _with_helpers(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    """All that they have started, except the shards themselves."""
    return [each for root in roots for each in [root, *root.children(recursive=True)] if each.name() != "sleep"]


def _megabytes(processes: list[psutil.Process]) -> float:
    """A page that several processes share counts once between them."""
    return sum(each.memory_full_info().pss for each in processes) / 1e6


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def _seconds(action: Callable[[], object]) -> float:
    started = time.monotonic()
    action()
    return time.monotonic() - started


def _kill_machine(node: psutil.Process) -> None:
    """All are stopped first, so that none can report the death of another."""
    node.suspend()
    family = [node, *node.children(recursive=True)]
    for end in psutil.Process.suspend, psutil.Process.kill:
        for each in family:
            with suppress(psutil.NoSuchProcess):
                end(each)


def measure(cluster: NomadCluster | PeerfoldCluster, record: Path) -> Figures:
    script = f"echo $SHARD $VERSION $NODE >> {record}; exec sleep 3600"

    def wait_for_shards(version: str, nodes: list[str]) -> None:
        def all_run() -> bool:
            starts = (line.split() for line in record.read_text().split("\n")[:-1])
            return (
                len({shard for shard, its_version, node in starts if its_version == version and node in nodes})
                == SHARDS
            )

        wait_until(all_run, f"version {version} of every shard runs on {nodes}", timeout=600)

    def deploy(version: str) -> float:
        def until_all_run() -> None:
            cluster.submit(script, SHARDS, AT_A_TIME, version)
            wait_for_shards(version, NODES)

        seconds = _seconds(until_all_run)
        wait_until(cluster.is_deployed, "the deployment has ended")
        return seconds

    def lose_a_node() -> None:
        _kill_machine(cluster.nodes[NODES[0]])
        wait_for_shards("2", NODES[1:])

    start = deploy("1")
    time.sleep(_SETTLING_SECONDS)
    nodes, servers = _with_helpers(cluster.nodes.values()), _with_helpers(cluster.servers)
    nodes_before, servers_before = _cpu_seconds(nodes), _cpu_seconds(servers)
    time.sleep(IDLE_SECONDS)
    return Figures(
        start=start,
        nodes_cpu=(_cpu_seconds(nodes) - nodes_before) / IDLE_SECONDS,
        servers_cpu=(_cpu_seconds(servers) - servers_before) / IDLE_SECONDS,
        nodes_mb=_megabytes(nodes),
        servers_mb=_megabytes(servers),
        status=statistics.median(_seconds(cluster.status) for _ in range(STATUS_RUNS)),
        roll=deploy("2"),
        lose_a_node=_seconds(lose_a_node),
    )


def main(system: str, folder: Path) -> None:
    keep_to_loopback()
    (record := folder / "starts").touch()
    record.chmod(0o666)
    with ExitStack() as stack:
        cluster = NomadCluster(folder, NODES) if system == "nomad" else PeerfoldCluster(folder, system, stack)
        print(json.dumps(measure(cluster, record)))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
