"""`apply`: a replica and an entry in, the next replica and what changed out."""

from collections.abc import Sequence
from typing import Any

from ..scheduler.base.lean import lean
from . import limits
from .advance import advance
from .agenda import carry_on
from .alarms import next_alarm, wake
from .bugs import Bug, describe_error
from .changes import Change
from .handlers.dependencies import tell_dependents
from .handlers.permissions import authorize
from .handlers.upgrading import take_over
from .language.commands import Command, Leave
from .language.conventions import CRASH_ID
from .language.entry import NO_ENVELOPE, Entry, Envelope, pop_command, pop_envelope, unpack
from .language.schema import Invalid
from .lifecycle import forget_long_ended
from .rules import COMMANDS, RULES, Rules, UnsupportedRules
from .stages import run_stages
from .state import Remembered, Replica
from .update import Rejected, Update

_NOT_BUGS = MemoryError, UnsupportedRules
"""These befall one node and not another, so going on after them would split the cluster."""


@lean(eq=False)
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
    """The error, if the entry met a bug."""

    @property
    def reports_crash(self) -> bool:
        return isinstance(self.command, Leave) and (self.id or "").startswith(CRASH_ID)

    def to_dict(self) -> dict[str, Any]:
        """The entry and its changes as plain data, ready for JSON."""
        from .views.events import describe_step  # the view is built on this module

        return describe_step(self)


def apply(replica: Replica, entry: Entry) -> Step:
    """Total: any bytes give a step, even if they meet a bug. It raises only `UnsupportedRules` and `MemoryError`."""
    rules = RULES[replica.settings.rules]
    update = Update(replica, entry, rules.engine, rules.gates)
    if entry.offset % limits.ID_WINDOW == 0:
        update.ids = Remembered(old=update.ids.young)
    envelope, command = NO_ENVELOPE, None
    try:
        try:
            table = unpack(entry.data)
            if (envelope := pop_envelope(table)) is not NO_ENVELOPE:
                _check_fresh(update, envelope)
            command = pop_command(table, COMMANDS, rules.version)
            authorize(update, command)
            rules.handlers[type(command)](update, command)
        except (Invalid, Rejected) as rejection:
            return Step(update.commit(), entry, envelope.id, command, str(rejection), (), None)
        _follow_up(update)
        return Step(_finish(update), entry, envelope.id, command, None, update.changes, update.fault)
    except _NOT_BUGS:
        raise
    except Exception as error:
        return _contain(error, update, entry, envelope.id, command)


def _follow_up(update: Update) -> None:
    """Schedule what the command has changed, and carry on with alarms, drains, rollouts and rebalancing."""
    if update.settings is not update.before.settings:
        _follow_upgrade(update)
    due, since, until = update.alarm
    ringing = update.clock >= due or not since <= update.time < until
    if not (ringing or update.changes):
        return
    if ringing:
        wake(update)
    _schedule_with_dependents(update)
    if update.operations.is_busy:
        if update.gates.bounds_each_entry:
            carry_on(update)
        else:
            advance(update)
        _schedule_with_dependents(update)
    before = update.before
    is_as_before = update.schedule is before.schedule and update.operations is before.operations
    if ringing or not is_as_before or update.deadlines is not before.deadlines:
        _set_alarm(update)


def _schedule_with_dependents(update: Update) -> None:
    """Run the stages, but first unblock the jobs that waited for one which has ended, so that they may have its room.

    Scheduling may end more jobs, and so this repeats.
    """
    while True:
        tell_dependents(update)
        run_stages(update)
        if not (update.operations.ended_dependencies and update.has_effort_left):
            return


def _follow_upgrade(update: Update) -> None:
    """If the command has changed the rules version, the rest of the entry is under the new rules."""
    if (version := update.settings.rules) == update.before.settings.rules:
        return
    if version not in RULES:
        raise UnsupportedRules(version, update.offset)
    update.change_rules(RULES[version].engine, RULES[version].gates)
    take_over(update)


def _set_alarm(update: Update) -> None:
    update.alarm = next_alarm(
        update.engine.wake_at(update.schedule), update.calendar, update.deadlines, update.operations
    )


def _finish(update: Update) -> Replica:
    if len(update.ended) > limits.ENDED_JOBS:
        forget_long_ended(update)
    return update.commit()


def _contain(error: Exception, failed: Update, entry: Entry, command_id: str | None, command: Command | None) -> Step:
    """Throw away all that the entry has done. It is rejected, unless its command is essential and works alone.

    A bug in an alarm or a drain would meet every entry, and so stop the heartbeats and the `kill` that ends it.
    """
    rules, fault = RULES[failed.before.settings.rules], describe_error(error)
    bug = Bug(offset=entry.offset, clock=failed.clock, error=type(error).__name__, rejected=False)

    def afresh(bug: Bug, cycle_fault: str | None = None) -> Update:
        update = Update(failed.before, entry, rules.engine, rules.gates)
        update.ids, update.last_bug, update.cycle_fault = failed.ids, bug, cycle_fault
        return update

    if command is not None and type(command) in rules.essential:
        # If the bug is in what scheduling leads to, as in starting a waiting job, it goes without that too.
        for update in afresh(bug), afresh(bug, cycle_fault=fault):
            if replica := _carry_out_alone(update, rules, command):
                return Step(replica, entry, command_id, command, None, update.changes, fault)
    replica = afresh(bug._replace(rejected=True)).commit()
    return Step(replica, entry, command_id, command, f"it met a bug in peerfold, and had no effect: {fault}", (), fault)


def _carry_out_alone(update: Update, rules: Rules, command: Command) -> Replica | None:
    """Apply a command without the alarms, drains, rollouts and rebalancing that follow. None if that fails too."""
    try:
        rules.handlers[type(command)](update, command)
        _follow_upgrade(update)
        run_stages(update)
        if update.changes:
            _set_alarm(update)
        return _finish(update)
    except _NOT_BUGS:
        raise
    except Exception:
        return None


def _check_fresh(update: Update, envelope: Envelope) -> None:
    """An append that timed out may land late or twice. Only its first landing, if in time, counts."""
    ids = update.ids
    if envelope.id is not None:
        if (first := ids.young.get(envelope.id, ids.old.get(envelope.id))) is not None:
            raise Rejected(f"a repeat of the command at offset {first}")
        update.ids = Remembered(ids.young.set(envelope.id, update.offset), ids.old)
    if envelope.seen is not None and not 0 <= update.offset - envelope.seen < limits.ID_WINDOW:
        raise Rejected(f"the command has expired: it was sent at offset {envelope.seen}")
