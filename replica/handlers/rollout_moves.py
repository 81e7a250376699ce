"""Rollouts in steps, and the moves of those whose workers can't all stay where they are.

Such an update leaves the workers that it can't take on at once in *former parts* of their tasks, where they keep what
they needed before. The rollout then hands them over to the new demand, within the budget.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from ...scheduler.base.arrays import where
from ...scheduler.base.bits import bits_of, members
from ...scheduler.model.demand import MAX_TASKS, Demand
from ...scheduler.model.edits import HandOver
from ...scheduler.model.parts import FormerPart, former_part, former_slots, progress_of, with_progress
from ...scheduler.model.schedule import GAP, PEER_BITS, Schedule, ScheduledJob
from ...scheduler.nodes.room import Room
from .. import effort
from ..budget import allows_all, left_without_a_peer, unit_of
from ..job_state import Job, JobState
from ..operations import Chore, ChoreKind
from ..slot import Slot
from ..stages import adopt, attempt, run_stages
from ..update import Update
from .halting import halt_if_overdue
from .moving import Unit, batches, down_among, note_lack_of_room
from .rollouts import advance_rollout, note_reached


def staged(schedule: Schedule, demand: Demand) -> Demand | None:
    """A running job's new demand, under which all its workers stay for now. None if there is no such thing."""
    old, room = schedule.jobs[demand.job], Room(schedule.fleet)
    tasks = {task.name: index for index, task in enumerate(demand.tasks)}
    if old.demand.colocated != demand.colocated:
        return None
    if demand.colocated and tasks.keys() != {task.name for task in old.demand.tasks}:
        return None
    parts = [(part,) for part, task in enumerate(old.demand.tasks) if task.name in tasks and task.items_left is None]
    former: list[FormerPart] = []
    for together in [lane.tasks for lane in old.demand.lanes] if demand.colocated else parts:
        pairs = sorted((tasks[old.demand.tasks[part].name], part) for part in together)
        if slots := _misfits(room, old, demand, pairs):
            former += [former_part(old.demand.tasks[part], slots) for _, part in pairs]
    if not former or len(tasks) + len(former) > MAX_TASKS:
        return None
    return with_progress(demand, progress_of(demand)._replace(former=former), running=True)


def _misfits(room: Room, old: ScheduledJob, demand: Demand, pairs: Sequence[tuple[int, int]]) -> int:
    """The slots that are still wanted, and whose nodes don't suit or whose resources change.

    Each pair has a task of the new demand, and a part of the old. There are several only in a colocated set.
    """
    task, part = pairs[0]
    seats = old.seats[part][: min(demand.tasks[each].asked_bounds[1] for each, _ in pairs)]
    misfits = seats != GAP
    if all(demand.tasks[new].resources == old.demand.tasks[was].resources for new, was in pairs):
        need = demand.lanes[demand.lane_of[task]].need
        misfits &= ~room.mask(room.suitable(need.tags, need.node)).take(seats >> PEER_BITS)
    return bits_of(misfits) & demand.tasks[task].slots


def roll_step(update: Update, name: str, tried: int) -> int | None:
    return _step(update, name, tried, thorough=False)


def replace_step(update: Update, name: str, tried: int) -> int | None:
    return _step(update, name, tried, thorough=True)


def _step(update: Update, name: str, tried: int, *, thorough: bool) -> int | None:
    if name not in update.operations.rolling:
        return None
    if not advance_rollout(update, name, thorough=thorough):
        return 0
    run_stages(update)
    job, count = update.jobs[name], 0
    is_rolling = name in update.operations.rolling and job.state is JobState.RUNNING
    awaits_code = job.deployment.rollout is not None and bool(job.deployment.rollout.unprepared)
    if is_rolling and not awaits_code and update.schedule.jobs[name].demand.former_parts:
        for count, units in islice(enumerate(_next_to_hand_over(update, job, thorough=thorough), 1), tried, None):
            if _hand_over(update, job, units):
                return 0
            if not update.has_effort_left:
                return count
    if count or tried:
        note_lack_of_room(update, Chore(ChoreKind.REPLACE, name))
    halt_if_overdue(update, name)
    return None


def _next_to_hand_over(update: Update, job: Job, *, thorough: bool) -> Iterator[Sequence[Unit]]:
    scheduled = update.schedule.jobs[job.spec.id]
    demand = scheduled.demand
    parts = [part for part in demand.leading_parts if demand.tasks[part].is_former]
    if (rollout := job.deployment.rollout) and rollout.canaries:
        canaries = _units_of(scheduled, parts, rollout.canaries)
        yield from batches(update, job, canaries, down_among(update, job, canaries))
        return
    most = None if thorough else min(job.spec.max_unavailable, effort.BATCH)
    units: list[Unit] = [(part, slot) for part in parts for slot in where(scheduled.seats[part] != GAP)[:most].tolist()]
    if not units:
        yield ()  # the job has given up all that was left to move
        return
    update.effort += effort.of_looking_at(0 if thorough else len(job.exits))
    suspects = units if thorough else _units_of(scheduled, parts, list(job.exits))
    yield from batches(update, job, units, down_among(update, job, suspects))


def _units_of(scheduled: ScheduledJob, parts: Sequence[int], slots: Sequence[Slot]) -> list[Unit]:
    """Those of the slots that are seated in these parts."""
    by_task: dict[str, list[int]] = {}
    for part in parts:
        by_task.setdefault(scheduled.demand.tasks[part].name, []).append(part)
    units = ((part, slot.number) for slot in slots for part in by_task.get(slot.task, ()))
    return [unit for unit in units if scheduled.has_slot(*unit)]


def _hand_over(update: Update, job: Job, units: Sequence[Unit]) -> bool:
    name = job.spec.id
    before = update.schedule.jobs[name].demand
    slots = [slot for part, number in units for slot in unit_of(job, before.tasks[part].name, number)]
    outcome = attempt(update, HandOver(name, tuple((slot.task, slot.number) for slot in slots)))
    if outcome.stopped_for_room or left_without_a_peer(name, outcome):
        return False
    if not allows_all(update, outcome.moves, restarted=slots):
        return False
    adopt(update, outcome)
    run_stages(update)
    if name in update.operations.rolling:
        after = update.schedule.jobs[name].demand
        reached = [
            Slot(name, task.name, number)
            for index, task in enumerate(before.own_tasks)
            for number in members(former_slots(before, index) & ~former_slots(after, index)).tolist()
        ]
        note_reached(update, name, reached)
    return True
