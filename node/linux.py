"""The kernel's help in keeping a promise after this process has frozen or died."""

import ctypes
import fcntl
import os
import re
import resource
import signal
import time
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_TIMER_ABSTIME = 1
_prctl, _KILL = _libc.prctl, ctypes.c_ulong(signal.SIGKILL)
"""These are looked up once, and not by each child of the warden."""
_RLIMIT_LOCKS = 10
_WALL = 0x40000000
"""Has `waitid` see every kind of child."""
_P_PID, _ONLY_LOOK = os.P_PID, os.WEXITED | os.WNOHANG | os.WNOWAIT | _WALL

FOREVER = 1 << 62
"""A time that `now` never reaches."""


def now() -> int:
    """Milliseconds on a monotonic clock that counts suspend, and that all processes share."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000


def _checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies, so that none can slip away."""
    _checked(_prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0))


def is_child(pid: int) -> bool:
    """It avoids `os.waitid`, which takes several times as long, since it raises for every process that is no child."""
    return _libc.waitid(_P_PID, pid, None, _ONLY_LOOK) == 0


def set_label(label: int) -> None:
    """Give this process a number that all its descendants inherit, whatever they do to their session or environment.

    It is kept as the limit on file locks, which Linux stores and has not enforced since 2.4.
    """
    most = resource.getrlimit(_RLIMIT_LOCKS)[1]
    if most == resource.RLIM_INFINITY or label <= most:  # an administrator may have set a lower hard limit
        resource.setrlimit(_RLIMIT_LOCKS, (label, most))


def label_of(pid: int) -> int | None:
    """It is read from /proc, since `prlimit` is refused for a process of another user or group."""
    try:
        limit = re.search(r"Max file locks +(\d+)", Path(f"/proc/{pid}/limits").read_text())
    except OSError:
        return None
    return int(limit[1]) if limit else None


def die_with(parent: int) -> None:
    _checked(_prctl(_PR_SET_PDEATHSIG, _KILL, 0, 0, 0))
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)


class Lifeline:
    """The kernel kills a process group once this is cut, or this process dies in any way.

    Closing one end of a pipe signals the owner of the other. The kernel holds the group itself and not its
    number, so a reused number can't be hit.
    """

    def __init__(self, group: int) -> None:
        self._ends = list(os.pipe())
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def cut(self) -> None:
        while self._ends:
            os.close(self._ends.pop())


class _SignalEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("padding", ctypes.c_char * 64),
    )


class DeathTimer:
    """The kernel kills this process at a set time, even if it is stopped."""

    def __init__(self) -> None:
        self._library = _libc if hasattr(_libc, "timer_create") else ctypes.CDLL("librt.so.1", use_errno=True)
        self._timer = ctypes.c_void_p()
        event = _SignalEvent(signal=signal.SIGKILL)
        _checked(self._library.timer_create(time.CLOCK_BOOTTIME, ctypes.byref(event), ctypes.byref(self._timer)))

    def set(self, at: int) -> None:
        interval_and_time = (ctypes.c_long * 4)(0, 0, at // 1000, at % 1000 * 1_000_000)
        _checked(self._library.timer_settime(self._timer, _TIMER_ABSTIME, interval_and_time, None))


def allow_files(count: int) -> int:
    """Raise the limit on open files if it is lower than that. Returns the most that it can be raised to."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard


def allow_all_files() -> int:
    return allow_files(resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def sync_file_system(path: Path) -> None:
    """Have all that was written to its file system on the disk. For many small files, this beats an fsync of each."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _checked(_libc.syncfs(descriptor))
    finally:
        os.close(descriptor)
