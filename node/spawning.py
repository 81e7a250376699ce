"""Starting a worker's process, as cheaply as that can be done. It is only for a process that has a single thread.

The child must ask the kernel to kill it with its parent, which neither `posix_spawn` nor `vfork` can have it do. So it
is forked, and then each page of memory that it touches before `exec` costs a fault. Hence the parent works out all that
it can beforehand, and Python's own work after a fork is skipped. That takes about half the CPU time of `subprocess`.
"""

import ctypes
import errno
import os
import resource
import signal
from collections.abc import Mapping
from pathlib import Path

from . import linux
from .launch import Launch

_fork = ctypes.PyDLL(None, use_errno=True).fork
_FAILED = 255


class Spawner:
    def __init__(self) -> None:
        self._environment, self._pid = dict(os.environb), os.getpid()
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        """The children get the limits that this process began with, even if it raises its own."""
        # Python ignores these signals, which the children would inherit. A handler is reset by `exec` instead.
        for number in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(number, lambda _signal, _frame: None)

    def spawn(self, launch: Launch, label: int, descriptors: Mapping[int, int]) -> int:
        """Returns the id of a process that runs the program in a new session. Raises `OSError` or `ValueError`.

        `descriptors` maps each descriptor of the child to the one of this process that it is a copy of.
        """
        environment = self._environment | {os.fsencode(key): os.fsencode(value) for key, value in launch.env.items()}
        programs, copies = _programs(launch, environment), tuple(descriptors.items())
        # A child inherits that a signal is ignored, as SIGQUIT is in a shell's background job.
        ignores_stop = signal.getsignal(launch.stop_signal) is signal.SIG_IGN
        error_reader, error_writer = os.pipe()
        try:
            if (pid := _fork()) == 0:
                try:
                    self._prepare(launch, label, copies, ignores_stop)
                    _execute(programs, launch.argv, environment)
                except BaseException as error:
                    os.write(error_writer, str(error).encode(errors="backslashreplace")[:4096] or b"it failed")
                finally:
                    os._exit(_FAILED)
            os.close(error_writer)
            if pid < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            if problem := os.read(error_reader, 4096):  # `exec` closes the other end
                os.waitpid(pid, 0)
                raise OSError(problem.decode(errors="replace"))
            return pid
        finally:
            os.close(error_reader)

    def _prepare(self, launch: Launch, label: int, copies: tuple[tuple[int, int], ...], ignores_stop: bool) -> None:
        """It runs in the child, between `fork` and `exec`."""
        linux.die_with(self._pid)
        os.setsid()
        linux.set_label(label)
        for number, descriptor in copies:
            os.dup2(descriptor, number)
        if ignores_stop:
            signal.signal(launch.stop_signal, signal.SIG_DFL)
        if launch.control_group:
            Path(launch.control_group).write_text("0")
        if launch.cwd is not None:
            os.chdir(launch.cwd)
        resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limits)


def _programs(launch: Launch, environment: Mapping[bytes, bytes]) -> list[str]:
    """The files that the command may mean, by the worker's own PATH and folder."""
    if "/" in (name := launch.argv[0]):
        return [name]
    folders = os.fsdecode(environment.get(b"PATH", os.defpath)).split(os.pathsep)
    paths = (f"{folder or '.'}/{name}" for folder in folders)
    return [path for path in paths if os.access(path if path[0] == "/" else f"{launch.cwd or '.'}/{path}", os.F_OK)]


def _execute(programs: list[str], argv: list[str], environment: Mapping[bytes, bytes]) -> None:
    """Become the first of them that can be run. If none can, the error is that of the first."""
    first = None
    for program in programs:
        try:
            os.execve(program, argv, environment)
        except OSError as error:
            first = first or error.errno
    number = first or errno.ENOENT
    raise OSError(number, os.strerror(number), argv[0])
