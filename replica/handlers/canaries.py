"""The slots that try a new revision before the others."""

from collections.abc import Collection

from ...scheduler.base.bits import lowest
from ...scheduler.model.parts import held
from ...scheduler.model.schedule import Schedule
from ..budget import is_available
from ..language.job_spec import JobSpec
from ..slot import Slot
from ..state import Job
from ..update import Update


def needs_canaries(spec: JobSpec, earlier: Job) -> bool:
    """For new workers, or for a rollout that takes over from one that has not been promoted. A scale needs none."""
    if not spec.canary or earlier.spec.stops_all:
        return False
    unfinished = earlier.deployment.rollout
    is_new = spec.changed_since(earlier.spec, sizes=False) or _places(spec) != _places(earlier.spec)
    return bool(is_new or (unfinished and unfinished.canaries))


def _places(spec: JobSpec) -> list[tuple[object, ...]]:
    return [(task.tags, task.node) for task in spec.tasks]


def choose_canaries(schedule: Schedule, job: Job, tasks: Collection[str]) -> tuple[Slot, ...]:
    """The lowest placed slots of these tasks, and of those that have had canaries. So a fix goes to the same ones."""
    name, unfinished = job.spec.id, job.deployment.rollout
    tasks = {*tasks, *(slot.task for slot in (unfinished.canaries if unfinished else ()))}
    return tuple(
        Slot(name, task.name, number)
        for index, task in enumerate(job.spec.tasks)
        if task.name in tasks
        for number in lowest(held(schedule.jobs[name], index), job.spec.canary or 0).tolist()
    )


def unready_canary(update: Update, schedule: Schedule, job: Job) -> Slot | None:
    """One that has lost its peer for good is not waited for."""
    canaries = job.deployment.rollout.canaries if job.deployment.rollout else ()
    return next(
        (slot for slot in canaries if job.peer_of(schedule, slot) and not is_available(update, job, slot)), None
    )
