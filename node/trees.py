"""Finding and killing the processes that workers leave behind."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress

import psutil


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def send(process: psutil.Process, number: signal.Signals) -> None:
    """psutil checks that the id still belongs to the process that it found."""
    with suppress(psutil.Error):
        process.send_signal(number)


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def kill_children(doomed: Callable[[int], bool]) -> Iterator[int]:
    """Kill the children of this process that are `doomed`, with all below them, and yield their ids."""
    for child in psutil.Process().children():
        if doomed(child.pid):
            for process in [child, *descendants(child.pid)]:
                send(process, signal.SIGKILL)
            yield child.pid
