"""What a node tells its warden about a process that is to start. The warden imports this, so it imports little."""

import signal
from typing import NamedTuple


class Launch(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    """These are added to the warden's own variables."""
    cwd: str | None
    output: str
    """The path of the pipe or file that takes its output."""
    keep: bool
    """Whether it outlives the lease."""
    stop_signal: int = signal.SIGTERM
    signals_main_only: bool = False
    control_group: str | None = None
    """The file to which it writes to join its control group."""


def label(warden: int, name: int) -> int:
    """The number that marks a process and all that it starts. No other warden gives the same one."""
    return warden << 40 | name
