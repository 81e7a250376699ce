"""Finding and signalling all the processes below this one."""

import os
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import psutil

from . import linux

T = TypeVar("T")


def children() -> set[int]:
    """The ids of this process's children, dead or alive. It opens no file of any process, and so is quick."""
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))  # noqa: PTH208
    return set(filter(linux.is_child, pids))


def families(of: int | None = None) -> dict[int, list[psutil.Process]]:
    """Each child of that process, or of this one, by its id, with itself and all below it. It reads all of /proc."""
    root = psutil.Process(of)
    found: dict[int, list[psutil.Process]] = {}
    family_of: dict[int, list[psutil.Process]] = {}
    for process in root.children(recursive=True):  # a parent comes before its children
        with suppress(psutil.Error):
            parent = process.ppid()
            family = found.setdefault(process.pid, []) if parent == root.pid else family_of.get(parent, [])
            family.append(process)
            family_of[process.pid] = family
    return found


def send(process: psutil.Process, number: signal.Signals) -> None:
    """psutil checks that the id still belongs to the process that it found."""
    with suppress(psutil.Error):
        process.send_signal(number)


def may_signal(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except PermissionError:
        return False
    return True


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def owner_of(pid: int, by_session: Mapping[int, T], by_label: Mapping[int, T]) -> T | None:
    """A program such as `su` may drop the label and keep the session, and a daemon does the opposite."""
    owner = by_session.get(session_of(pid) or 0)
    return by_label.get(linux.label_of(pid) or 0) if owner is None else owner


def kill_children(is_doomed: Callable[[int], bool]) -> list[int]:
    """Kill the doomed children of this process, with all below them, and return their ids."""
    doomed = {child: family for child, family in families().items() if is_doomed(child)}
    for family in doomed.values():
        for process in family:
            send(process, signal.SIGKILL)
    return list(doomed)
