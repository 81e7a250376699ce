"""A real systemd user manager, in a control group and namespaces of its own, that knows only the units it is given."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import psutil

from .cluster import wait_until

# It sees only its own control group, and a /run that is empty but for the sign that systemd has booted.
_BOOT = """
echo $$ > "$1/cgroup.procs"
exec unshare --mount --cgroup sh -ec '
    mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run; mkdir -p /run/systemd/system
    exec systemd --user --unit=empty.target'
"""


def control_groups():
    """Where version 2 of them is mounted, if this process may run a manager there."""
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    is_equipped = os.geteuid() == 0 and shutil.which("systemd") and shutil.which("unshare")
    return Path(mounts[0]) if is_equipped and mounts and os.access(mounts[0], os.W_OK) else None


class Systemd:
    def __init__(self, folder, units):
        own_group = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        self._group = control_groups() / own_group / f"peerfold-test-{uuid.uuid4().hex[:8]}"
        self._folder = Path(folder)
        for name in "units", "run":
            (self._folder / name).mkdir(mode=0o700, parents=True)
        for name, text in {"empty.target": "[Unit]\n", "basic.target": "[Unit]\n", **units}.items():
            (self._folder / "units" / name).write_text(text)
        self._env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._folder),
            "XDG_RUNTIME_DIR": str(self._folder / "run"),
            "SYSTEMD_UNIT_PATH": str(self._folder / "units"),
            "SYSTEMD_GENERATOR_PATH": str(self._folder / "none"),
            "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": str(self._folder / "none"),
            "SYSTEMD_LOG_TARGET": "console",
        }

    def __enter__(self):
        self._group.mkdir()
        self._manager = subprocess.Popen(["sh", "-ec", _BOOT, "sh", self._group], env=self._env)
        try:
            socket = self._folder / "run/systemd/private"
            wait_until(lambda: socket.exists() or self._manager.poll() is not None, "systemd is up")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        (self._group / "cgroup.kill").write_text("1")
        self._manager.wait()
        wait_until(lambda: "populated 0" in (self._group / "cgroup.events").read_text(), "all its processes are dead")
        for group, _, _ in os.walk(self._group, topdown=False):
            Path(group).rmdir()

    def ask(self, *arguments):
        command = ["systemctl", "--user", *arguments]
        return subprocess.run(command, env=self._env, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
