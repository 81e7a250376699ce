"""Moving workers to where `spread` would put them now, within their job's budget."""

from collections.abc import Sequence
from itertools import islice

from attrs import evolve

from ...scheduler.base.arrays import where
from ...scheduler.model.edits import Displace
from ...scheduler.model.schedule import PEER_BITS, Cause
from ...scheduler.nodes.evenness import most_crowded, unevenness
from ...scheduler.nodes.surplus import surplus
from .. import effort
from ..budget import Budget, allows_moving, unavailable
from ..changes import Rebalancing
from ..job_state import Job, JobState
from ..language.commands import Rebalance
from ..stages import adopt, attempt, schedule_for_step
from ..update import Update
from .jobs import live
from .moving import Unit, down_among


def rebalance(update: Update, command: Rebalance) -> None:
    jobs = [live(update, command.job)] if command.job else map(update.jobs.__getitem__, update.schedule.jobs)
    # A job that restarts whole would lose all its workers to each move. Small jobs go last, to fill what is left.
    sizes = {job.spec.id: sum(update.schedule.jobs[job.spec.id].counts) for job in jobs if not job.spec.restarts_whole}
    if sizes:
        rebalancing = update.operations.rebalancing.update(dict.fromkeys(sizes, True))
        update.operations = evolve(update.operations, rebalancing=rebalancing)
        update.changes += [Rebalancing(name, True) for name in sorted(sizes, key=lambda name: (-sizes[name], name))]


def advance_rebalancing(update: Update, name: str) -> None:
    while _move_some(update, name, 0) is not None:
        pass


def rebalance_step(update: Update, name: str, tried: int) -> int | None:
    return _move_some(update, name, tried) if name in update.operations.rebalancing else None


def _move_some(update: Update, name: str, tried: int) -> int | None:
    """The job is done once its budget allows every move that might pay, and none does."""
    schedule = schedule_for_step(update)
    job = update.jobs[name]
    if job.state is JobState.RUNNING and not job.spec.restarts_whole:
        crowded = list(most_crowded(schedule, schedule.jobs[name], by_join_order=update.gates.orders_zones_by_joining))
        update.effort += effort.STEP * len(job.spec.tasks) * len(schedule.fleet.zones)
        if update.gates.replaces_unready_workers and unavailable(update, schedule, job):
            crowded = [_or_one_that_is_down(update, job, unit) for unit in crowded]
        affordable = [(task, slot) for task, slot in crowded if allows_moving(update, schedule, job, task, slot)]
        moves = [(task, [slot]) for task, slot in affordable]
        if affordable and update.gates.bounds_each_entry:
            moves[:0] = _in_bulk(update, job, affordable[0][0])
        for count, (task, slots) in islice(enumerate(moves, 1), tried, None):
            if _move(update, job, task, slots):
                return 0
            if not update.has_effort_left:
                return count
        if len(affordable) < len(crowded):
            return None
    update.operations = evolve(update.operations, rebalancing=update.operations.rebalancing.discard(name))
    update.changes.append(Rebalancing(name, False))
    return None


def _in_bulk(update: Update, job: Job, task: int) -> list[tuple[int, list[int]]]:
    """One move of many workers, if the budget and the room allow one. It spares a cycle for each."""
    most = min(Budget(update, update.schedule, job).spare_units(), effort.BATCH)
    slots = surplus(update.schedule, update.schedule.jobs[job.spec.id], task)[:most] if most > 1 else []
    return [(task, slots)] if len(slots) > 1 else []


def _or_one_that_is_down(update: Update, job: Job, unit: Unit) -> Unit:
    """Any of a task's workers on a node would do as well as another, and one that is down is free to move."""
    part, slot = unit
    rows = update.schedule.jobs[job.spec.id].seats[part] >> PEER_BITS
    beside: list[Unit] = [(part, each) for each in where(rows == rows[slot]).tolist()]
    return max(down_among(update, job, beside), default=unit)


def _move(update: Update, job: Job, task: int, slots: Sequence[int]) -> bool:
    """Move these workers, but only if that spreads the job more evenly and stops no other worker."""
    name, before = job.spec.id, schedule_for_step(update)
    outcome = attempt(update, Displace(name, tuple((task, slot) for slot in slots), Cause.REBALANCED))
    if any(not move.started and move.cause is not Cause.REBALANCED for move in outcome.moves):
        return False
    old, new = before.jobs[name], outcome.schedule.jobs[name]
    if new.counts != old.counts or unevenness(outcome.schedule, new, task) >= unevenness(before, old, task):
        return False
    adopt(update, outcome)
    return True
