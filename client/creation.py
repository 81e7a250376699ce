"""Creating a log, with the settings that a cluster begins with."""

from contextlib import ExitStack

from ..log.address import Address, refuse_if_unsafe
from ..log.protocol import Log
from ..replica.language.commands import CONFIGURE
from ..replica.rules import newest_rules
from ..scheduler.model.quantities import format_duration
from .connection import Connection, log_at
from .files import spelling
from .identity import signed

KAFKA_LEASE = 20_000
"""Long enough to outlast the failover of a broker."""
SQLITE_LEASE = 5_000
_MAX_TIME_STEP = "10m"


def default_lease(log: Log) -> int:
    return KAFKA_LEASE if "://" in log.address else SQLITE_LEASE


def init(log: Address | Log | None = None, *, lease: str | None = None, job_scheduler: str | None = None) -> bool:
    """Create what is missing of a log that loses nothing, and write its first entry.

    Returns False, and leaves its settings as they are, if it has entries already.
    """
    with ExitStack() as stack:
        if (opened := log_at(log)) is not log:
            stack.callback(opened.close)
        settings = {
            "rules": newest_rules(),
            "job_scheduler": job_scheduler,
            "lease": lease or format_duration(default_lease(opened)),
            "max_time_step": _MAX_TIME_STEP,
        }
        first = signed(spelling.read(CONFIGURE, settings))
        opened.create()
        refuse_if_unsafe(opened)
        if is_new := not opened.bounds().stop:
            Connection(opened).send(first)
        return is_new
