"""Names stay, and scheduling again changes nothing."""

from collections import Counter
from collections.abc import Iterator

from ...scheduler.engine import Engine
from ...scheduler.model.demand import Demand
from ...scheduler.model.edits import DropJob, RetryWaiting
from ...scheduler.model.schedule import Cause, Move, Peer, Schedule
from ..budget import lost_shards
from ..job_state import Job
from ..language.task_spec import Flux
from ..reducer import Step
from ..rules import engine_of
from ..slot import Slot
from ..snapshot.decoding import decode_snapshot
from ..snapshot.encoding import encode_snapshot
from ..state import Replica
from .allocations import Allocation, allocation


def check_stable_names(before: Replica, step: Step, allocations: dict[str, Allocation]) -> Iterator[str]:
    after = step.replica
    moves: dict[str, list[Move]] = {}
    for move in (change for change in step.changes if isinstance(change, Move)):
        moves.setdefault(move.job, []).append(move)
    for name, job in after.jobs.items():
        earlier = before.jobs.get(name)
        earlier = earlier if earlier is not None and earlier.number == job.number else None
        old, new = allocation(before, earlier) if earlier else {}, allocations[name]
        replayed = dict(old)
        for move in moves.get(name, ()):
            if move.started:
                replayed[move.task, move.slot] = Peer(move.node, move.peer)
            else:
                replayed.pop((move.task, move.slot), None)
        if replayed != new:
            yield f"the recorded moves of {name} do not lead to its allocation"
        if job.version != (earlier.version if earlier and old == new and name not in moves else after.offset):
            yield f"the version of {name} is {job.version}"
        stayed = set(new.values()) - {Peer(move.node, move.peer) for move in moves.get(name, ()) if not move.started}
        if earlier and earlier.coordinator in stayed and earlier.coordinator != job.coordinator:
            yield f"the coordinator of {name} changed while it still serves the job"
        immovable = {task.name for task in job.spec.tasks if task.flux is Flux.KILL}
        changed = (move for move in moves.get(name, ()) if move.task in immovable and not _is_its_turn(earlier, move))
        if old and not job.state.has_ended and any(changed):
            yield f"{name} lives on though a task whose flux is kill has changed"
        if new and job.version == after.offset:
            yield from _short_ids(job, new)


def check_placed_shards_stay(before: Replica, step: Step) -> Iterator[str]:
    """None is left without a peer for another job's share, or by a move that was planned."""
    moves = [change for change in step.changes if isinstance(change, Move)]
    causes = {Slot(move.job, move.task, move.slot): move.cause for move in moves if not move.started}
    for slot in lost_shards(before.schedule, moves):
        is_still_a_shard = slot in step.replica.jobs[slot.job].unplaced(step.replica.schedule)
        if is_still_a_shard and causes[slot] in (Cause.SHARE, Cause.DRAINED, Cause.REBALANCED, Cause.AVOIDED):
            yield f"{slot} was placed, and is left unplaced with the cause {causes[slot]}"


def _is_its_turn(earlier: Job | None, move: Move) -> bool:
    """Whether the slot has just finished, or had finished and is to run again."""
    runs_again = move.started and earlier is not None and earlier.has_finished(Slot(move.job, move.task, move.slot))
    return runs_again or move.cause is Cause.FINISHED


def _short_ids(job: Job, held: Allocation) -> Iterator[str]:
    counts, ids = Counter(task for task, _ in held), job.short_ids
    channels = sum(
        (counts[source] if source else 1) * (counts[task.name] if task.group_by else 1)
        for task in job.spec.tasks
        for source in task.after or [None]
    )
    if ids is None or len(ids) != channels:
        yield f"{job.spec.id} does not have {channels} short ids"
    elif any(ids.id_of(ids.channel_of(i)) != i for i in range(0, channels, channels // 64 + 1)):
        yield f"a short id of {job.spec.id} does not lead back to itself"


def check_still(replica: Replica) -> Iterator[str]:
    """Scheduling again changes nothing, whether from this replica or from its snapshot."""
    restored = decode_snapshot(encoded := encode_snapshot(replica))
    if encode_snapshot(restored) != encoded:
        yield "a snapshot does not give the replica back"
    schedule = replica.schedule
    if schedule.index is not None and schedule.index != restored.schedule.index:
        yield "the engine's index differs from one built afresh"
    kept, afresh = schedule.queue_state, restored.schedule.queue_state
    if kept and afresh and kept.user_usage != afresh.user_usage:
        yield "the users' usage differs from that counted afresh"

    if (restored.alarm, restored.deadlines) != (replica.alarm, replica.deadlines):
        yield "the alarm differs from one set afresh"
    if schedule.round is not None:
        return  # it is not at rest yet
    engine = engine_of(replica)
    if moves := engine.reschedule(schedule, schedule.clock, []).moves:
        yield f"scheduling again would move {moves[0].job}/{moves[0].task}/{moves[0].slot}"
    elif overlooked := _overlooked(engine, schedule):
        yield f"{overlooked[0]} waits, and would start if it were tried"


def _overlooked(engine: Engine, schedule: Schedule) -> list[str]:
    """The waiting jobs that would start, though a cycle saw no reason to try them."""
    late = _would_start(engine, schedule, without=[])
    excused = [job for job in late if _may_fit_in_less_room(schedule.jobs[job].demand)]
    if not excused:
        return late
    if schedule.set_aside and schedule.set_aside.job in excused:
        return []  # the others may have waited for its nodes
    # An excused job that starts may make room for others. Those that would start without it have no excuse.
    return [job for job in _would_start(engine, schedule, without=excused) if job in late]


def _would_start(engine: Engine, schedule: Schedule, without: list[str]) -> list[str]:
    waiting = [name for name, job in schedule.jobs.items() if job.rank is None and name not in without]
    if not waiting:
        return []
    moves = engine.reschedule(schedule, schedule.clock, [*map(DropJob, without), RetryWaiting()]).moves
    started = {move.job for move in moves if move.started}
    return [name for name in waiting if name in started]


def _may_fit_in_less_room(demand: Demand) -> bool:
    """Fixed lanes are placed one after another, and another job's start can tip the first into a better choice."""
    return len(demand.lanes) > 1 and not all(lane.need.floats for lane in demand.lanes)
