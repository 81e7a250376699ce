"""What one entry did, without the replica that it led to. The index of history keeps these."""

from collections.abc import Sequence
from typing import NamedTuple

from .changes import Change
from .language.commands import Configure, Evict, Heartbeat, Operated
from .language.conventions import PADDING, ends_recovery
from .reducer import Step


class Event(NamedTuple):
    """The index stores its fields by position, so changing them needs a new format of block."""

    offset: int
    time: int
    clock: int
    command: str | None
    """Its name. None if the entry holds no valid command."""
    job: str | None
    node: str | None
    """The job and the node are those that the command names."""
    user: str | None
    reason: str | None
    evicted_by: str | None
    reports_crash: bool
    ends_recovery: bool
    rejected: str | None
    fault: str | None
    changes: Sequence[Change] = ()


def event_of(step: Step) -> Event:
    command, job = step.command, getattr(step.command, "job", None)
    sender = command if isinstance(command, Operated) else None
    return Event(
        offset=step.entry.offset,
        time=step.entry.time,
        clock=step.replica.clock,
        command=command and command.name,
        job=getattr(job, "id", job),
        node=getattr(command, "node", None),
        user=sender and sender.user,
        reason=sender and sender.reason,
        evicted_by=command.by if isinstance(command, Evict) else None,
        reports_crash=step.reports_crash,
        ends_recovery=isinstance(command, Configure) and ends_recovery(step.entry.data),
        rejected=step.rejected,
        fault=step.fault,
        changes=step.changes,
    )


def is_routine(step: Step) -> bool:
    """A heartbeat, or a recovery's padding, that has changed nothing."""
    return not (step.changes or step.fault) and (isinstance(step.command, Heartbeat) or step.entry.data == PADDING)
