"""`apply`: a replica and an entry in, the next replica and what changed out."""

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from . import limits
from .changes import Change
from .handlers.alarms import next_alarm, wake
from .handlers.jobs import forget_long_ended
from .handlers.operations import advance
from .language.commands import Command
from .language.entry import NO_ENVELOPE, Entry, Envelope, pop_command, pop_envelope, unpack
from .language.schema import Invalid
from .rules import RULES, UnsupportedRules
from .stages import run_stages
from .state import Remembered, Replica
from .update import Rejected, Update


@frozen(eq=False)
class Step:
    """What one entry did."""

    replica: Replica
    """After the entry."""
    entry: Entry
    id: str | None
    command: Command | None
    """None if the entry holds no valid command."""
    rejected: str | None
    """Why the entry had no effect, if it had none."""
    changes: Sequence[Change]
    fault: str | None
    """The error, if scheduling failed on a bug."""

    def to_dict(self) -> dict[str, Any]:
        """The entry and its changes as plain data, ready for JSON."""
        from .views.events import describe_step  # the view is built on this module

        return describe_step(self)


def apply(replica: Replica, entry: Entry) -> Step:
    """Total: any bytes give a step. It raises only `UnsupportedRules`, or on a bug outside scheduling."""
    rules = RULES[replica.settings.rules]
    update = Update(replica, entry, rules.scheduler)
    if entry.offset % limits.ID_WINDOW == 0:
        update.ids = Remembered(old=update.ids.young)
    envelope, command = NO_ENVELOPE, None
    try:
        table = unpack(entry.data)
        if (envelope := pop_envelope(table)) is not NO_ENVELOPE:
            _check_fresh(update, envelope)
        command = pop_command(table, rules.commands)
        rules.handlers[type(command)](update, command)
    except (Invalid, Rejected) as rejection:
        return Step(update.commit(), entry, envelope.id, command, str(rejection), (), None)
    if update.settings.rules not in RULES:
        raise UnsupportedRules(update.settings.rules, entry.offset)
    due, since, until = update.alarm
    if (ringing := update.clock >= due or not since <= entry.time < until) or update.changes:
        _settle(update, ringing=ringing)
    if len(update.ended) > limits.ENDED_JOBS:
        forget_long_ended(update)
    return Step(update.commit(), entry, envelope.id, command, None, update.changes, update.fault)


def _settle(update: Update, *, ringing: bool) -> None:
    if ringing:
        wake(update)
    run_stages(update)
    if update.operations.is_busy:
        advance(update)
        run_stages(update)
    if ringing or update.schedule is not update.before.schedule or update.operations is not update.before.operations:
        update.alarm = next_alarm(update.schedule, update.calendar, update.deadlines, update.operations)


def _check_fresh(update: Update, envelope: Envelope) -> None:
    """An append that timed out may land late or twice. Only its first landing, if in time, counts."""
    ids = update.ids
    if envelope.id is not None:
        if (first := ids.young.get(envelope.id, ids.old.get(envelope.id))) is not None:
            raise Rejected(f"a repeat of the command at offset {first}")
        update.ids = Remembered(ids.young.set(envelope.id, update.offset), ids.old)
    if envelope.seen is not None and not 0 <= update.offset - envelope.seen < limits.ID_WINDOW:
        raise Rejected(f"the command has expired: it was sent at offset {envelope.seen}")
