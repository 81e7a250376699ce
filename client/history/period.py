"""The jobs' accounts for a stretch of a log."""

from collections.abc import Callable
from typing import NamedTuple

from ...replica.job_state import Job
from ...replica.language.schema import Invalid
from ...replica.state import Replica
from ...scheduler.model.quantities import format_time
from .index.rows import touches_a_job
from .indexed import read
from .ledger import Account, Ledger
from .moment import END, Moment, Past


class Period(NamedTuple):
    since: int | None
    until: int | None
    """Timestamps, cut down to what the log covers. None if it has no entry."""
    accounts: list[Account]
    """One for each job that was live at any time in the period."""
    replica: Replica
    """The replica at the period's end."""


def read_period(
    past: Past, since: Moment | None, until: Moment = END, *, needs_from: Callable[[Job], int | None]
) -> Period:
    """By default it begins where the log does. It ends just before a time, so that adjoining periods add up.

    A replica does not keep all that there is to know of a job. `needs_from` gives the offset of an entry that tells
    the rest, and reading begins there if the log goes back so far.
    """
    if since and since.time is not None and until.time is not None and until.time <= since.time:
        raise Invalid(f"the period ends at {format_time(until.time)}, which is not after it begins")
    last = past.offset_of(until if until.time is None else Moment(time=until.time - 1))
    before = past.before(since or Moment(past.earliest()))
    if last is not None and last < before.offset:
        raise Invalid("the period ends before it begins")
    if (first := _next_after(past, before)) is None:
        return Period(since=None, until=None, accounts=[], replica=before)
    ledger, began = _ledger_at(past, before, needs_from), _edge(before, first, since.time if since else before.time)
    ledger.begin_period(began.clock)
    replica = past.up_to(last, may_be_restored=True)
    _note(ledger, past, range(before.offset + 1, replica.offset + 1))

    ended = _Edge(replica.time, replica.clock)
    if until.time is not None and (following := _next_after(past, replica)):
        ended = _edge(replica, following, until.time)
    accounts = ledger.end_period(max(ended.clock, began.clock))
    return Period(since=began.time, until=max(ended.time, began.time), accounts=accounts, replica=replica)


def _next_after(past: Past, replica: Replica) -> Replica | None:
    return next((step.replica for step in past.after(replica, replica.offset + 1)), None)


def _note(ledger: Ledger, past: Past, offsets: range) -> None:
    for event, standings in read(past, offsets, touches_a_job):
        ledger.note(event, standings)


def _ledger_at(past: Past, replica: Replica, needs_from: Callable[[Job], int | None]) -> Ledger:
    needed = (needs_from(job) for job in replica.jobs.values() if not job.state.has_ended)
    earliest = past.earliest()
    first = min((offset for offset in needed if offset is not None and offset >= earliest), default=None)
    if first is None:
        return Ledger(replica)
    ledger = Ledger(past.before(Moment(first)))
    _note(ledger, past, range(first, replica.offset + 1))
    return ledger


class _Edge(NamedTuple):
    time: int
    clock: int


def _edge(earlier: Replica, later: Replica, time: int | None) -> _Edge:
    """A period's edge at a time between two entries. With no time or no earlier entry, it is at the later one."""
    if time is None or earlier.offset < 0:
        return _Edge(time=later.time, clock=later.clock)
    return _Edge(time=time, clock=min(earlier.clock + max(time - earlier.time, 0), later.clock))
