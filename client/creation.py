"""Creating a log, with the settings that a cluster begins with."""

import logging
from contextlib import ExitStack, closing

from ..log.address import Address, refuse_if_unsafe
from ..log.protocol import OPTIONAL_SECTIONS, Log, LogError, Unavailable
from ..replica.language.commands import CONFIGURE
from ..replica.language.schema import Invalid, Kind, Plain, shown
from ..replica.rules import RULES, newest_rules
from ..scheduler.model.quantities import format_duration
from .connection import Connection, log_at
from .files import spelling
from .identity import signed

logger = logging.getLogger("peerfold")

KAFKA_LEASE = 20_000
"""Long enough to outlast the failover of a broker."""
SQLITE_LEASE = 5_000
_MAX_TIME_STEP = "10m"


def _known_rules(value: object) -> int:
    if type(value) is not int or value not in RULES:
        raise Invalid(f"this release of peerfold knows rules versions 1 to {newest_rules()}, and not {shown(value)}")
    return value


KNOWN_RULES = Kind(Plain.INTEGER, _known_rules)


def default_lease(log: Log) -> int:
    return KAFKA_LEASE if "://" in log.address else SQLITE_LEASE


def init(
    log: Address | Log | None = None,
    *,
    lease: str | None = None,
    job_scheduler: str | None = None,
    rules: int | None = None,
) -> bool:
    """Create what is missing of a log that loses nothing and of its store, and write its first entry.

    The log is of the newest rules version, unless `rules` names another. Returns False, and leaves its settings as
    they are, if it has entries already.
    """
    with ExitStack() as stack:
        if (opened := log_at(log)) is not log:
            stack.callback(opened.close)
        # The first entry is read under rules 1, whichever it names. So it can have no setting that came later.
        settings = {
            "rules": newest_rules() if rules is None else spelling.read(KNOWN_RULES, rules),
            "job_scheduler": job_scheduler,
            "lease": lease or format_duration(default_lease(opened)),
            "max_time_step": _MAX_TIME_STEP,
        }
        first = signed(spelling.read(CONFIGURE, settings))
        opened.create()
        refuse_if_unsafe(opened)
        _add_stores(opened)
        if is_new := not opened.bounds().stop:
            Connection(opened).send(first)
        return is_new


def _add_stores(log: Log) -> None:
    """An administrator may have allowed only the topics that a cluster needs."""
    for section in OPTIONAL_SECTIONS:
        try:
            with closing(log.store(section)) as store:
                store.create()
                problems = [finding.problem for finding in store.inspect() if finding.fatal]
        except Unavailable:
            raise
        except LogError as refusal:
            problems = [str(refusal)]
        for problem in problems:
            logger.warning("warning: the store for %s is not ready: %s", section, problem)
