"""What a node tells its warden about a process that is to start. The warden imports this, so it imports little."""

import signal
from typing import NamedTuple


class Launch(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    """Beside the warden's own."""
    cwd: str | None
    output: str
    """The path of the pipe that takes it."""
    keep: bool
    """Whether it outlives the lease."""
    stop_signal: int = signal.SIGTERM
    signals_main_only: bool = False
    control_group: str | None = None
    """The file by which it joins one."""


def label(warden: int, name: int) -> int:
    """Of a process and all that it starts. No other warden gives the same one, not even one inside a worker."""
    return warden << 40 | name
