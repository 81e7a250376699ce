"""Trying a command on a copy of the replica, through the real reducer, with nodes that do at once what they should."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from ...replica import limits
from ...replica.changes import Change, JobRestarted, JobStateChanged, JobSubmitted, JobUpdated, Retired
from ...replica.handlers.items import items_on_offer
from ...replica.job_state import JobState
from ...replica.language.commands import Claim, Command, Ready, Release, SlotReport, Tick
from ...replica.language.entry import Entry, encode
from ...replica.reducer import Step, apply
from ...replica.rules import reasons_of
from ...replica.slot import Slot
from ...replica.state import Replica
from ...replica.views.cluster import why_waiting
from ...replica.views.operations import describe_service
from ...replica.views.revisions import changed_fields
from ...scheduler.engine import Reasons
from ...scheduler.model.quantities import counted, format_time
from ...scheduler.model.schedule import Cause, Move
from ..allocated import must_release, node_of, preparations
from ..errors import CommandRejected
from ..outlook import next_run
from ..takeover import takeover


class Rehearsal:
    """A replica to which commands are applied directly, with no log. No time passes."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica

    def append(self, command: Command) -> Step:
        step = apply(self.replica, Entry(self.replica.offset + 1, self.replica.time, encode(command)))
        self.replica = step.replica
        return step

    def send(self, command: Command) -> Step:
        if (step := self.append(command)).rejected:
            raise CommandRejected(step.rejected)
        return step

    def ticks_to_rest(self) -> Iterator[Step]:
        """Go on with the work that the entries so far had no budget for."""
        while self.replica.has_work_left:
            yield self.append(Tick())

    def come_to_rest(self) -> Replica:
        deque(self.ticks_to_rest(), maxlen=0)
        return self.replica

    def follow_through(self, slots: Iterable[Slot]) -> Iterator[Step]:
        """Bring these slots' workers up where they belong, and then those of whatever that sets off."""
        unsettled = dict.fromkeys(slots)
        while unsettled or self.replica.has_work_left or any(preparations(self.replica)):
            for step in chain(map(self.append, preparations(self.replica)), self.ticks_to_rest()):
                yield step
                unsettled |= dict.fromkeys(self.touched(step.changes))
            requests: dict[tuple[type[Claim | Ready | Release], str], list[SlotReport]] = {}
            for slot in list(unsettled):
                if (request := self._next_request(slot)) is None:
                    del unsettled[slot]
                else:
                    token = holder.token if (holder := self.replica.claims.get(slot)) else None
                    report = SlotReport(job=slot.job, task=slot.task, slot=slot.number, token=token)
                    requests.setdefault(request, []).append(report)
            for (command, node), reports in requests.items():
                process, batch = self.replica.members[node].process, tuple(reports[: limits.CLAIMS_AN_ENTRY])
                yield (step := self.append(command(node=node, process=process, slots=batch)))
                unsettled |= dict.fromkeys(self.touched(step.changes))

    def _next_request(self, slot: Slot) -> tuple[type[Claim | Ready | Release], str] | None:
        replica = self.replica
        if (holder := replica.claims.get(slot)) is None:
            job, node = replica.jobs.get(slot.job), node_of(replica, slot)
            lacks_an_item = job and slot.task in job.arrays and not items_on_offer(replica, job, slot.task)
            return None if node is None or lacks_an_item else (Claim, node)
        if must_release(replica, slot, holder):
            return Release, holder.node
        return None if holder.ready else (Ready, holder.node)

    def touched(self, changes: Iterable[Change]) -> Iterator[Slot]:
        for change in changes:
            match change:
                case Move():
                    yield _slot_of(change)
                case Retired():
                    yield change.slot
                case JobRestarted():
                    yield from self.replica.jobs[change.job].slots(self.replica.schedule)
                case _:
                    pass


def rehearse(replica: Replica, *commands: Command) -> dict[str, Any]:
    """What would have started, stopped and restarted once all that they set going is done, and what would wait."""
    rehearsal = Rehearsal(replica)
    replica = rehearsal.come_to_rest()  # what earlier commands have left to do is not their doing
    sent = [rehearsal.send(command) for command in commands]
    first = [change for step in sent for change in step.changes]
    starting = [slot for slot, holder in replica.claims.items() if not holder.ready]
    exits = [slot for job in replica.jobs.values() for slot in job.exits]
    steps = [*sent, *rehearsal.follow_through([*rehearsal.touched(first), *starting, *exits])]
    changes, after = [change for step in steps for change in step.changes], rehearsal.replica
    # A finished slot that gives up its room has no worker to stop.
    moves = [change for change in changes if isinstance(change, Move) and change.cause is not Cause.FINISHED]
    moved = set(map(_slot_of, moves))
    # A slot that moves is shown as starting for the same cause that stopped it.
    causes = {_slot_of(move): move.cause for move in moves if not move.started}
    restarted = sorted(set(rehearsal.touched(change for change in changes if not isinstance(change, Move))) - moved)
    concerned = [change.job for change in changes if isinstance(change, JobStateChanged | JobUpdated)]
    concerned += [name for name in after.schedule.jobs if name not in replica.schedule.jobs]
    reasons = reasons_of(after)
    waiting = (name for name in concerned if after.jobs[name].state is JobState.WAITING)
    return {
        "start": [_move(move._replace(cause=causes.get(_slot_of(move), move.cause))) for move in moves if move.started],
        "stop": [_move(move) for move in moves if not move.started],
        "restart": [{"job": slot.job, "task": slot.task, "slot": slot.number} for slot in restarted],
        "wait": {name: _why_waiting(after, name, reasons) for name in waiting},
        "drains": {node: describe_service(after, node)["reason"] for node, _ in after.operations.drains},
        "fields": [
            field
            for job in _updated(first)
            for field in changed_fields(replica.jobs[job].spec, sent[-1].replica.jobs[job].spec)
        ],
        "warnings": [*filter(None, map(takeover, sent)), *_warnings(replica, first, after)],
    }


def _slot_of(move: Move) -> Slot:
    return Slot(move.job, move.task, move.slot)


def _why_waiting(replica: Replica, name: str, reasons: Reasons) -> str:
    job = replica.jobs[name]
    return why_waiting(replica, job, reasons) if job.waits_for else reasons.why_waiting(name)


def _updated(changes: list[Change]) -> list[str]:
    return [change.job for change in changes if isinstance(change, JobUpdated)]


def _warnings(before: Replica, first: list[Change], after: Replica) -> Iterator[str]:
    for job in _updated(first):
        yield from remaps(before, after, job)
    for name in dict.fromkeys(change.job for change in first if isinstance(change, JobSubmitted | JobUpdated)):
        job = after.jobs[name]
        if job.state is JobState.FAILED:
            yield f"{name} would fail at once: {job.ending}"
        if due := next_run(after, job):
            yield f"{name} would start nothing itself; its next run would be due at {format_time(due)}"
        if unplaced := list(job.unplaced(after.schedule)):
            yield f"{name} would run with {counted(len(unplaced), 'shard')} unplaced"
        if (rollout := job.deployment.rollout) and rollout.awaits_promotion:
            others = counted(len(rollout.behind), "more slot")
            yield f"those are only the canaries: {others} would wait for `peerfold promote`"
    if not after.at_rest:
        yield "the work that is left meets a bug, so the cluster would not come to rest"


def _move(move: Move) -> dict[str, Any]:
    return {"job": move.job, "task": move.task, "slot": move.slot, "node": move.node, "cause": move.cause.value}


def remaps(before: Replica, after: Replica, job: str) -> Iterator[str]:
    """A sentence for each task whose fixed size has changed."""
    old, new = before.jobs[job].spec, after.jobs[job].spec
    sizes = {task.name: task.low for task in old.tasks if task.low == task.high}
    for task in new.tasks:
        if task.low == task.high != sizes.get(task.name, task.low):
            change = f"{job}/{task.name} goes from {sizes[task.name]} to {task.low} slots"
            overlap = '; workers of both sizes will run side by side, unless update = "stop-all"'
            stops_all = new.stops_all or old.stops_all
            yield f"{change}, so keys that depend on the size remap{'' if stops_all else overlap}"
