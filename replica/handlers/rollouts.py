"""Restarting a job's slots in place, a few at a time, and halting when that goes wrong."""

from collections.abc import Collection

from attrs import evolve

from ...scheduler.base.maps import Map
from ...scheduler.model.quantities import format_duration
from ...scheduler.model.schedule import Schedule
from .. import limits
from ..budget import Budget, first_unavailable, is_down, unavailable
from ..changes import RolloutBegun, RolloutEnded
from ..exit_status import describe_exit
from ..language.commands import Restart
from ..language.job_spec import JobSpec
from ..lifecycle import restarted
from ..slot import Slot
from ..stages import schedule_for_step
from ..state import Exits, Job, JobState, Rollout
from ..update import Rejected, Update
from .jobs import live


def restart(update: Update, command: Restart) -> None:
    job = live(update, command.job)
    if job.state is not JobState.RUNNING:
        raise Rejected(f"job {command.job} is waiting, and has no worker to restart")
    if command.task is None or command.slot is None:
        begin_rollout(update, update.schedule, job, at_once=job.spec.stops_all, forced=True)
        return
    slot = Slot(command.job, command.task, command.slot)
    if update.peer_of(job, slot) is None:
        raise Rejected(f"there is no slot {slot}")
    if job.spec.restarts_whole:
        update.put(restarted(update, update.schedule, job))
    else:
        _restart_slot(update, job, slot, alone=True)


def _restart_slot(update: Update, job: Job, slot: Slot, *, alone: bool = False) -> Job:
    """Its past is no reason to wait, or to count it as finished."""
    update.retire(slot, None if alone else job.deployment.revision)
    if (exits := job.exits.get(slot)) is None:
        return job
    if exits.last == 0:
        return update.put(evolve(job, exits=job.exits.discard(slot), finished=job.finished - 1))
    return update.put(evolve(job, exits=job.exits.set(slot, Exits(exits.last, exits.crashes))))


def begin_rollout(
    update: Update,
    schedule: Schedule,
    earlier: Job,
    *,
    at_once: bool,
    forced: bool = False,
    restarted_anyway: Collection[Slot] = (),
) -> None:
    """Find the slots whose workers are not what the job now asks for. It was `earlier` before this entry."""
    job, unfinished = update.jobs[earlier.spec.id], earlier.deployment.rollout
    is_update = not forced or (unfinished is not None and unfinished.is_update)
    forced = forced or (unfinished is not None and unfinished.forced)
    revisions = unfinished.behind if unfinished else Map[Slot, int]()
    specs = (unfinished.specs if unfinished else Map[int, JobSpec]()).set(earlier.deployment.revision, earlier.spec)
    changed = {revision: job.spec.changed_since(spec, sizes=at_once) for revision, spec in specs.items()}
    present, moved, behind = set(job.slots(schedule)), dict.fromkeys(restarted_anyway), dict[Slot, int]()
    for slot in earlier.slots(update.before.schedule):
        revision = revisions.get(slot, earlier.deployment.revision)
        if slot in present and slot not in moved and (forced or slot.task in changed[revision]):
            behind[slot] = revision
    if at_once and (forced or changed[earlier.deployment.revision] or behind):
        job, behind = update.put(restarted(update, schedule, job)), {}
    elif not (behind or moved or unfinished):
        return
    for slot in moved:
        update.retire(slot, job.deployment.revision)
    for slot in [slot for slot in behind if is_down(update, job, slot)]:
        del behind[slot]
        is_suspect = unfinished is not None and unfinished.halted is not None and slot not in revisions
        job = _restart_slot(update, job, slot) if forced or is_suspect or not job.has_finished(slot) else job
    kept = Map((revision, specs[revision]) for revision in behind.values())
    _set(update, job, Rollout(Map(behind.items()), kept, forced, is_update), progress=True)
    update.changes.append(RolloutBegun(job.spec.id, len(behind)))


def _set(update: Update, job: Job, rollout: Rollout | None, *, progress: bool = False) -> None:
    name, rolling = job.spec.id, update.operations.rolling
    update.put(evolve(job, deployment=evolve(job.deployment, rollout=rollout)))
    if rollout is None or rollout.halted:
        rolling = rolling.discard(name)
    elif progress:
        rolling = rolling.set(name, update.clock + job.spec.ready_timeout)
    update.operations = evolve(update.operations, rolling=rolling)


def drop_rollout(update: Update, name: str) -> None:
    """Of a job that has no workers. When it starts, all its slots run its latest revision."""
    if (job := update.jobs[name]).deployment.rollout:
        _set(update, job, None)


def advance_rollout(update: Update, name: str) -> None:
    schedule = schedule_for_step(update)
    job = update.jobs[name]
    if (rollout := job.deployment.rollout) is None:
        return
    if job.state is not JobState.RUNNING:
        drop_rollout(update, name)
        return
    budget = Budget(update, schedule, job)
    behind, waiting = rollout.behind, iter(rollout.behind) if budget.allows() else iter(())
    for slot in [slot for slot in job.exits if slot in behind and is_down(update, job, slot)] if behind else ():
        job, behind = _roll(update, schedule, job, slot), behind.discard(slot)
    while budget.allows() and (slot := next(waiting, None)):
        if slot in behind:
            job, behind = _roll(update, schedule, job, slot), behind.discard(slot)
    if not behind and not budget.unavailable():
        _finish(update, job)
    elif behind is not rollout.behind:
        _set(update, job, evolve(rollout, behind=behind), progress=True)


def note_other_progress(update: Update, name: str) -> None:
    """A drain or rebalancing has taken a turn at the job's budget, so its rollout is waiting and not stuck."""
    job = update.jobs[name]
    _set(update, job, job.deployment.rollout, progress=True)


def end_if_recovered(update: Update, name: str) -> None:
    """A rollout that has halted after reaching every slot is over once they are all ready."""
    rollout = (job := update.jobs[name]).deployment.rollout
    if rollout and rollout.halted and not rollout.behind and not unavailable(update, update.schedule, job):
        _finish(update, job)


def _finish(update: Update, job: Job) -> None:
    _set(update, job, None)
    update.changes.append(RolloutEnded(job.spec.id, None))


def _roll(update: Update, schedule: Schedule, job: Job, slot: Slot) -> Job:
    has_no_worker = job.has_finished(slot) or job.peer_of(schedule, slot) is None
    return job if has_no_worker else _restart_slot(update, job, slot)


def _halt(update: Update, job: Job, rollout: Rollout, why: str) -> None:
    _set(update, job, evolve(rollout, halted=why))
    update.changes.append(RolloutEnded(job.spec.id, why))


def note_crash(update: Update, job: Job, slot: Slot) -> bool:
    """Returns whether the crash is the rollout's doing, and so no reason to fail the slots that it has not reached."""
    rollout, exits, limit = job.deployment.rollout, job.exits[slot], job.spec.max_restarts
    if rollout is None or slot in rollout.behind:
        return False
    if not rollout.halted and (exits.streak >= limits.CRASHES_TO_HALT or (limit is not None and exits.crashes > limit)):
        times = f"crashed {exits.streak} times in a row, and last " * (exits.streak > 1)
        _halt(update, job, rollout, f"{slot} {times}{describe_exit(exits.last)}")
    return bool(rollout.behind)


def note_early_exit(update: Update, job: Job, slot: Slot) -> Job:
    """A worker has exited 0 before it was ready. Were a rollout to go on like that, it would end a whole service."""
    if (rollout := job.deployment.rollout) and rollout.behind and slot not in rollout.behind and not rollout.halted:
        _halt(update, job, rollout, f"{slot} exited with status 0 before it was ready")
    return update.jobs[slot.job]


def halt_overdue_rollouts(update: Update) -> None:
    for name in [name for name, due in update.operations.rolling.items() if due <= update.clock]:
        schedule = schedule_for_step(update)
        if rollout := (job := update.jobs[name]).deployment.rollout:
            late = first_unavailable(update, schedule, job)
            _halt(update, job, rollout, f"{late} was not ready after {format_duration(job.spec.ready_timeout)}")
