"""Moving workers to where `spread` would put them now, one at a time and within their job's budget."""

from attrs import evolve

from ...scheduler.model.edits import Displace
from ...scheduler.model.schedule import Cause
from ...scheduler.nodes.evenness import most_crowded, unevenness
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
    sizes = {job.spec.id: len(list(job.slots(update.schedule))) for job in jobs if not job.spec.restarts_whole}
    for name in sorted(sizes, key=lambda name: (-sizes[name], name)):
        update.operations = evolve(update.operations, rebalancing=update.operations.rebalancing.set(name, True))
        update.changes.append(Rebalancing(name, True))


def advance_rebalancing(update: Update, name: str) -> None:
    while True:
        schedule = schedule_for_step(update)
        job = update.jobs[name]
        if job.state is not JobState.RUNNING or job.spec.restarts_whole:
            break
        crowded = list(most_crowded(schedule, schedule.jobs[name]))
        affordable = [(task, slot) for task, slot in crowded if allows_moving(update, schedule, job, task, slot)]
        if any(_move(update, job, task, slot) for task, slot in affordable):
            continue
        if len(affordable) < len(crowded):
            return
        break
    update.operations = evolve(update.operations, rebalancing=update.operations.rebalancing.discard(name))
    update.changes.append(Rebalancing(name, False))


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
