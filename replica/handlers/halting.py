"""Halting a rollout that has gone wrong."""

from attrs import evolve

from ...scheduler.model.quantities import format_duration
from ...scheduler.model.schedule import Schedule
from .. import effort, limits
from ..budget import first_unavailable
from ..changes import RolloutEnded
from ..job_state import Exits, Job, Rollout
from ..slot import Slot
from ..stages import schedule_for_step
from ..update import Update
from .canaries import unready_canary
from .rollouts import in_former_parts, set_rollout


def halt(update: Update, job: Job, rollout: Rollout, why: str) -> None:
    set_rollout(update, job, evolve(rollout, halted=why, awaits_promotion=False))
    update.changes.append(RolloutEnded(job.spec.id, why))
    if job.may_revert:
        update.operations = evolve(update.operations, reverting=update.operations.reverting.set(job.spec.id, True))


def note_crash(update: Update, job: Job, slot: Slot) -> bool:
    """Returns whether the crash is the rollout's doing, and so no reason to fail the slots that it has not reached."""
    rollout = job.deployment.rollout
    if rollout is None or slot in rollout.behind:
        return False
    is_to_be_retried = slot in update.operations.retrying.get(slot.job, ())
    # If it has failed in only one place, the rollout halts once it turns out that there is no other.
    if not (is_to_be_retried and len(job.exits[slot].failed_in) == 1):
        halt_if_failing(update, job, slot)
    return bool(rollout.behind)


def keeps_failing(job: Job, exits: Exits) -> bool:
    limit = job.spec.max_restarts
    return exits.streak >= limits.CRASHES_TO_HALT or (limit is not None and exits.crashes > limit)


def halt_if_failing(update: Update, job: Job, slot: Slot) -> None:
    rollout, exits = job.deployment.rollout, job.exits[slot]
    if rollout and not rollout.halted and slot not in rollout.behind and keeps_failing(job, exits):
        times = f"crashed {exits.streak} times in a row, and last " * (exits.streak > 1)
        halt(update, job, rollout, f"{slot} {times}{exits.ending}")


def is_ahead_in_rollout(job: Job, slot: Slot) -> bool:
    """Whether a rollout has reached it, and has yet to reach others."""
    rollout = job.deployment.rollout
    return rollout is not None and bool(rollout.behind) and slot not in rollout.behind


def note_early_exit(update: Update, job: Job, slot: Slot) -> Job:
    """A worker has exited 0 before it was ready. Were a rollout to go on like that, it would end a whole service."""
    if (rollout := job.deployment.rollout) and not rollout.halted:
        halt(update, job, rollout, f"{slot} exited with status 0 before it was ready")
    return update.jobs[slot.job]


def halt_overdue_rollouts(update: Update) -> None:
    for name in [name for name, due in update.operations.rolling.items() if due <= update.clock]:
        halt_if_overdue(update, name)


def halt_if_overdue(update: Update, name: str) -> None:
    schedule = schedule_for_step(update)
    job, due = update.jobs[name], update.operations.rolling.get(name)
    if (rollout := job.deployment.rollout) is None or due is None or due > update.clock:
        return
    update.effort += effort.of_looking_at(sum(schedule.jobs[name].counts))
    hindrance = _hindrance(update, schedule, job, rollout)
    halt(update, job, rollout, f"{hindrance} after {format_duration(job.spec.ready_timeout)}")


def _hindrance(update: Update, schedule: Schedule, job: Job, rollout: Rollout) -> str:
    if rollout.unprepared:
        return f"node {next(iter(rollout.unprepared))} had not prepared its code"
    if (late := first_unavailable(update, schedule, job)) is None:
        if canary := unready_canary(update, schedule, job):
            return f"the canary {canary} had no peer"
        if unplaced := next(job.unplaced(schedule), None):
            return f"{unplaced} was still unplaced, which left nothing of max_unavailable,"
        if stuck := next(iter(in_former_parts(schedule, job.spec.id)), None):
            return f"{stuck} had no room to move to, within the budget,"
    return f"{late} was not ready"
