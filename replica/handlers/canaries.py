"""The slots that try a new revision before the others."""

from collections.abc import Collection, Iterator

from attrs import evolve

from ...scheduler.base.bits import lowest
from ...scheduler.base.maps import Map
from ...scheduler.model.parts import held
from ...scheduler.model.schedule import Schedule
from ..budget import is_available
from ..job_state import Job, Rollout
from ..language.job_spec import JobSpec
from ..slot import Slot
from ..update import Rejected, Update


def needs_canaries(spec: JobSpec, earlier: Job) -> bool:
    """An update needs them if it changes the workers, or takes over from a rollout that has not been promoted."""
    if not spec.canary or earlier.spec.stops_all:
        return False
    unfinished = earlier.deployment.rollout
    return _has_new_workers(spec, earlier.spec) or bool(unfinished and unfinished.canaries)


def _has_new_workers(spec: JobSpec, earlier: JobSpec) -> bool:
    return bool(spec.changed_since(earlier, sizes=False)) or _places(spec) != _places(earlier)


def _places(spec: JobSpec) -> list[tuple[object, ...]]:
    return [(task.tags, task.node) for task in spec.tasks]


def choose_canaries(schedule: Schedule, job: Job, tasks: Collection[str]) -> tuple[Slot, ...]:
    """The lowest placed slots of these tasks, and of those that have had canaries. So a fix goes to the same ones."""
    name, unfinished = job.spec.id, job.deployment.rollout
    tasks = {slot.task for slot in (unfinished.canaries if unfinished else ())}.union(tasks)
    return tuple(
        Slot(name, task.name, number)
        for index, task in enumerate(job.spec.tasks)
        if task.name in tasks
        for number in lowest(held(schedule.jobs[name], index), job.spec.canary or 0).tolist()
    )


def shards_to_hold_back(update: Update, schedule: Schedule, earlier: Job) -> Iterator[Slot]:
    """The shards that are unplaced, or were before this entry, and must not come back as more canaries.

    A shard is placed with the needs of the new revision, so it can keep an old one only if that has the same.
    """
    job, before = update.jobs[earlier.spec.id], update.before.schedule
    were_unplaced, are_unplaced = dict.fromkeys(earlier.unplaced(before)), dict.fromkeys(job.unplaced(schedule))
    for slot in were_unplaced | are_unplaced:
        existed = slot in were_unplaced or earlier.peer_of(before, slot)
        exists = slot in are_unplaced or job.peer_of(schedule, slot)
        if existed and exists and _needs(earlier.spec_of(slot), slot) == _needs(job.spec, slot):
            yield slot


def _needs(spec: JobSpec, slot: Slot) -> list[tuple[object, ...]]:
    return [(task.tags, task.node, task.resources) for task in spec.tasks if task.name == slot.task]


def rollout_to_keep(update: Update, job: Job, spec: JobSpec) -> Rollout | None:
    """The rollout that a waiting job keeps through an update, so that not all its slots start unpromoted."""
    rollout = job.deployment.rollout
    if rollout is None or not rollout.canaries:
        return None
    sizes = {task.name: task.high for task in spec.tasks}
    canaries = tuple(slot for slot in rollout.canaries if slot.number < sizes.get(slot.task, 0))
    if _has_new_workers(spec, job.spec) or update.schedule.jobs[spec.id].demand.former_parts or not canaries:
        raise Rejected(f"job {spec.id} is waiting, with canaries that have not been promoted; use rollback first")
    behind = Map((slot, revision) for slot, revision in rollout.behind.items() if slot.number < sizes[slot.task])
    specs = Map((revision, rollout.specs[revision]) for revision in behind.values())
    return evolve(rollout, behind=behind, specs=specs, canaries=canaries) if behind else None


def unready_canary(update: Update, schedule: Schedule, job: Job) -> Slot | None:
    """A canary that the rollout must still wait for.

    One that has lost its peer counts only if its task has no other, and the canaries have yet to be seen ready.
    """
    if (rollout := job.deployment.rollout) is None:
        return None
    placed = [slot for slot in rollout.canaries if job.peer_of(schedule, slot) or job.has_finished(slot)]
    tried_tasks = {slot.task for slot in (rollout.canaries if rollout.awaits_promotion else placed)}
    untried = [slot for slot in rollout.canaries if slot.task not in tried_tasks]
    return next(iter([slot for slot in placed if not is_available(update, job, slot)] + untried), None)
