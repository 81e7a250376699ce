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
        """The children get these, whatever this process makes of its own."""
        # Python ignores them, and so would the children. A handler ends at `exec`.
        for number in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(number, lambda _signal, _frame: None)

    def spawn(self, launch: Launch, label: int, descriptors: Mapping[int, int]) -> int:
        """Returns the id of a process that runs the program in a new session. Raises `OSError` or `ValueError`.

        `descriptors` has those of this process that it is to have, by the numbers that it knows them by.
        """
        environment = self._environment | {os.fsencode(key): os.fsencode(value) for key, value in launch.env.items()}
        programs, copies = _programs(launch, environment), tuple(descriptors.items())
        is_deaf = signal.getsignal(launch.stop_signal) is signal.SIG_IGN  # a shell's background job, to SIGQUIT
        news, mouth = os.pipe()
        try:
            if (pid := _fork()) == 0:
                try:
                    self._prepare(launch, label, copies, is_deaf)
                    _execute(programs, launch.argv, environment)
                except BaseException as error:
                    os.write(mouth, str(error).encode(errors="backslashreplace")[:4096] or b"it failed")
                finally:
                    os._exit(_FAILED)
            os.close(mouth)
            if pid < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            if problem := os.read(news, 4096):  # `exec` closes the other end
                os.waitpid(pid, 0)
                raise OSError(problem.decode(errors="replace"))
            return pid
        finally:
            os.close(news)

    def _prepare(self, launch: Launch, label: int, copies: tuple[tuple[int, int], ...], is_deaf: bool) -> None:
        """In the child."""
        linux.die_with(self._pid)
        os.setsid()
        linux.set_label(label)
        for number, descriptor in copies:
            os.dup2(descriptor, number)
        if is_deaf:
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
    raise OSError(number := first or errno.ENOENT, os.strerror(number), argv[0])
