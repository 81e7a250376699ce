"""Moving workers to where `spread` would put them now, one at a time and within their job's budget."""

from itertools import islice

from attrs import evolve

from ...scheduler.model.edits import Displace
from ...scheduler.model.schedule import Cause
from ...scheduler.nodes.evenness import most_crowded, unevenness
from .. import effort
from ..budget import allows_moving
from ..changes import Rebalancing
from ..language.commands import Rebalance
from ..stages import adopt, attempt, schedule_for_step
from ..state import Job, JobState
from ..update import Update
from .jobs import live


def rebalance(update: Update, command: Rebalance) -> None:
    jobs = [live(update, command.job)] if command.job else map(update.jobs.__getitem__, update.schedule.jobs)
    # A job that restarts whole would lose all its workers to each move. Small jobs go last, to fill what is left.
    sizes = {job.spec.id: sum(update.schedule.jobs[job.spec.id].counts) for job in jobs if not job.spec.restarts_whole}
    if sizes:
        rebalancing = update.operations.rebalancing.update(dict.fromkeys(sizes, True))
        update.operations = evolve(update.operations, rebalancing=rebalancing)
        update.changes += [Rebalancing(name, True) for name in sorted(sizes, key=lambda name: (-sizes[name], name))]


def advance_rebalancing(update: Update, name: str) -> None:
    while _move_one(update, name, 0) is not None:
        pass


def rebalance_step(update: Update, name: str, tried: int) -> int | None:
    return _move_one(update, name, tried) if name in update.operations.rebalancing else None


def _move_one(update: Update, name: str, tried: int) -> int | None:
    """The job is done once its budget allows every move that might pay, and none does."""
    schedule = schedule_for_step(update)
    job = update.jobs[name]
    if job.state is JobState.RUNNING and not job.spec.restarts_whole:
        crowded = list(most_crowded(schedule, schedule.jobs[name]))
        update.effort += effort.STEP * len(job.spec.tasks) * len(schedule.fleet.zones)
        affordable = [(task, slot) for task, slot in crowded if allows_moving(update, schedule, job, task, slot)]
        for count, (task, slot) in islice(enumerate(affordable, 1), tried, None):
            if _move(update, job, task, slot):
                return 0
            if not update.has_effort_left:
                return count
        if len(affordable) < len(crowded):
            return None
    update.operations = evolve(update.operations, rebalancing=update.operations.rebalancing.discard(name))
    update.changes.append(Rebalancing(name, False))
    return None


def _move(update: Update, job: Job, task: int, slot: int) -> bool:
    """Only if that makes things more even, and stops no other worker."""
    name, before = job.spec.id, schedule_for_step(update)
    outcome = attempt(update, Displace(name, ((task, slot),), Cause.REBALANCED))
    if any(not move.started and move.cause is not Cause.REBALANCED for move in outcome.moves):
        return False
    old, new = before.jobs[name], outcome.schedule.jobs[name]
    if new.counts != old.counts or unevenness(outcome.schedule, new, task) >= unevenness(before, old, task):
        return False
    adopt(update, outcome)
    return True
