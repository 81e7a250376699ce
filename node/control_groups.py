"""Control groups in which the kernel holds a worker to its memory limit. They are made only beneath the node's own."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_PREFIX = "peerfold-"
_NODE_GROUP = "peerfold.node"


def own_groups(root: Path, controller: str) -> Iterator[tuple[Path, PurePosixPath]]:
    """Where each hierarchy that may have the controller is mounted, and this process's group in it."""
    for line in words(root / "proc/self/cgroup", separator="\n"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            yield root / "sys/fs/cgroup" / controllers, PurePosixPath(path.lstrip("/"))


def words(path: Path, separator: str | None = None) -> list[str]:
    """The words in a file. One that can't be read has none."""
    try:
        return [word for word in path.read_text().split(separator) if word]
    except OSError:
        return []


def _counts(path: Path) -> dict[str, str]:
    listed = words(path)
    return dict(zip(listed[::2], listed[1::2], strict=False))


class Group(ABC):
    """The control group of one worker."""

    def __init__(self, parent: Path, name: int, limit: int) -> None:
        """The limit is in bytes. Raises `OSError`."""
        self._folder, self._limit = parent / f"{_PREFIX}{os.getpid()}-{name}", limit
        self._folder.mkdir()
        try:
            self._set_limit()
        except OSError:
            self.remove()
            raise

    @property
    def procs_file(self) -> str:
        """A process joins by writing to this file."""
        return str(self._folder / "cgroup.procs")

    @abstractmethod
    def _set_limit(self) -> None: ...

    @abstractmethod
    def has_killed(self) -> bool:
        """Whether the kernel has killed a process for this limit, and not because the whole machine was short."""

    def _set_if_there(self, name: str, value: int) -> None:
        """A kernel that does not count swap has no file for it."""
        if (path := self._folder / name).exists():
            path.write_text(str(value))

    def remove(self) -> None:
        with suppress(OSError):  # a process that the warden may not kill is still in it
            self._folder.rmdir()


class _Version1(Group):
    def _set_limit(self) -> None:
        (self._folder / "memory.limit_in_bytes").write_text(str(self._limit))
        self._set_if_there("memory.memsw.limit_in_bytes", self._limit)
        self._set_if_there("memory.swappiness", 0)

    def has_killed(self) -> bool:
        peak = max(map(int, words(self._folder / "memory.max_usage_in_bytes")), default=0)
        # A huge page may be refused while the group is just under its limit.
        has_reached_it = peak >= self._limit - (2 << 20)
        return has_reached_it and _counts(self._folder / "memory.oom_control").get("oom_kill", "0") != "0"


class _Version2(Group):
    def _set_limit(self) -> None:
        (self._folder / "memory.max").write_text(str(self._limit))
        self._set_if_there("memory.swap.max", 0)
        self._set_if_there("memory.oom.group", 1)

    def has_killed(self) -> bool:
        events = _counts(self._folder / "memory.events")
        return "0" not in (events.get("oom", "0"), events.get("oom_kill", "0"))


class ControlGroups:
    def __init__(self, root: Path = Path("/")) -> None:
        """Raises `OSError` if this process may make none."""
        folders = [mount / group for mount, group in own_groups(root, "memory")]
        if first := [folder for folder in folders if (folder / "memory.limit_in_bytes").exists()]:
            self._parent, self._kind = first[0], _Version1
        elif second := [folder for folder in folders if "memory" in words(folder / "cgroup.controllers")]:
            self._parent, self._kind = second[0], _Version2
        else:
            raise OSError("the node's control group has no memory controller")
        if not os.access(self._parent, os.W_OK):
            raise OSError(f"the node may not write to {self._parent}")
        if self._kind is _Version2:
            _enable_memory_for_children(self._parent)
        _remove_those_of_dead_nodes(self._parent)

    def make(self, name: int, limit: int) -> Group:
        return self._kind(self._parent, name, limit)


def _enable_memory_for_children(own: Path) -> None:
    """Version 2 allows that only in a group with no process, so the node's processes move into one beneath it."""
    if "memory" in words(own / "cgroup.subtree_control"):
        return
    me, present = psutil.Process(), words(own / "cgroup.procs")
    if set(present) - {str(process.pid) for process in (me, *me.children(recursive=True))}:
        raise OSError(f"the node shares {own} with other processes")
    (own / _NODE_GROUP).mkdir(exist_ok=True)
    for _ in range(2):  # a process may start a child just before it is moved
        for pid in words(own / "cgroup.procs"):
            with suppress(ProcessLookupError):
                (own / _NODE_GROUP / "cgroup.procs").write_text(pid)
    (own / "cgroup.subtree_control").write_text("+memory")


def _remove_those_of_dead_nodes(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*-*"):
        node = folder.name.split("-")[1]
        if node.isdecimal() and (int(node) == os.getpid() or not psutil.pid_exists(int(node))):
            with suppress(OSError):  # the kernel refuses unless it is empty
                folder.rmdir()
