"""Ending a job, and restarting one whole. Handlers and the stages both do these."""

from collections.abc import Iterable

from attrs import evolve

from ..scheduler.base.bits import members
from ..scheduler.base.maps import Map
from ..scheduler.model.edits import DropJob, Outcome, Rerun
from ..scheduler.model.parts import count_without_items, slots_left
from ..scheduler.model.quantities import counted
from ..scheduler.model.schedule import Cause, Schedule, ScheduledJob
from . import limits
from .changes import JobRestarted, JobStateChanged
from .items import Array
from .job_state import Job, JobState
from .language.item_ranges import format_ranges
from .slot import Slot
from .update import Update

LOST_IMMOVABLE_WORKER = "it lost a worker of a task whose flux is kill"
_ALL_FINISHED = "all its workers exited 0"
_RANGES_NAMED = 20


def end(update: Update, job: Job, state: JobState, why: str, *, crashed: bool = False) -> None:
    """A job that has failed or `crashed` keeps its earlier revisions, since its last update may be to blame."""
    _record_end(update, job, state, why, revertible=crashed or state is JobState.FAILED)
    update.edit(DropJob(job.spec.id))


def end_jobs_killed_by_loss(update: Update, outcome: Outcome) -> None:
    """Record the end of the jobs that the engine has dropped for losing a worker of a task whose flux is kill."""
    for name in outcome.killed_by_loss:
        if not (job := update.jobs[name]).state.has_ended:
            _record_end(update, job, JobState.KILLED, _why_killed(job, outcome))


def _record_end(update: Update, job: Job, state: JobState, why: str, *, revertible: bool = False) -> None:
    name, operations = job.spec.id, update.operations
    deployment = evolve(job.deployment, rollout=None, strikes=Map())
    if not (revertible and update.gates.rolls_back_failed_jobs):
        deployment = evolve(deployment, previous=None, revisions=deployment.revisions[-1:])
    tenure = job.tenure._replace(ended_at=update.time) if update.gates.keeps_times else job.tenure
    ended = update.put(evolve(job, state=state, ending=why, deployment=deployment, tenure=tenure, waits_for=()))
    update.retime(job, ended)
    if operations.is_busy or operations.avoiding or job.spec.schedule:
        update.operations = operations.without_job(name)
    if job.waits_for:
        update.operations = update.operations.without_dependent(name, job.waits_for)
    if name in operations.dependents:
        update.operations = update.operations.with_ended_dependency(name, state.value, update.offset)
    update.ended = (*update.ended, name)
    update.changes.append(JobStateChanged(name, state))


def _why_killed(job: Job, outcome: Outcome) -> str:
    if job.tenure.preempted_by:
        return f"it was preempted by {job.tenure.preempted_by}, and has a task whose flux is kill"
    if any(move.job == job.spec.id and move.cause is Cause.QUEUE_MAX for move in outcome.moves):
        return "its queue's max left no room for it, and it has a task whose flux is kill"
    return LOST_IMMOVABLE_WORKER


def complete_if_finished(update: Update, schedule: Schedule, job: Job) -> None:
    """End a job once the worker of every slot that it has in the schedule has exited 0, and no item is left."""
    if not (job.finished or job.arrays) or job.state.has_ended or any(array.left for array in job.arrays.values()):
        return
    scheduled = schedule.jobs[job.spec.id]
    if job.finished - scheduled.demand.finished < count_without_items(scheduled):
        return
    if update.gates.frees_finished_slots:
        tasks = (index for index, task in enumerate(job.spec.tasks) if not task.items)
        is_done = all(_has_none_left(job, scheduled, task) for task in tasks)
    else:
        is_done = job.state is JobState.RUNNING and all(map(job.has_finished, job.slots(schedule)))
    if is_done:
        end_with_no_work_left(update, job)


def end_with_no_work_left(update: Update, job: Job) -> None:
    if failures := [_failed_items(task, array) for task, array in job.arrays.items() if array.failed]:
        end(update, job, JobState.FAILED, "; ".join(failures[:_RANGES_NAMED]))
    else:
        end(update, job, JobState.COMPLETED, _ALL_FINISHED)


def _failed_items(task: str, array: Array) -> str:
    ranges = array.failed_items()
    named = format_ranges(ranges[:_RANGES_NAMED]) + " and more" * (len(ranges) > _RANGES_NAMED)
    return f"{array.failed} of the {counted(array.total, 'item')} of {task} failed: {named}"


def _has_none_left(job: Job, scheduled: ScheduledJob, task: int) -> bool:
    """Whether all of a task's slots have finished. Once one has, those that the job has given up for now count too."""
    left, name = slots_left(scheduled, task), job.spec.tasks[task].name
    return left is not None and all(job.has_finished(Slot(job.spec.id, name, int(each))) for each in members(left))


def restarted(update: Update, schedule: Schedule, job: Job) -> Job:
    """Outdate all of a job's claims, so that every slot starts again, even one that had finished."""
    update.changes.append(JobRestarted(job.spec.id))
    update.withdraw_all(job.spec.id, job.slots(schedule))
    if job.finished and update.gates.frees_finished_slots:
        update.edit(Rerun(job.spec.id))
    crashes = Map((slot, exits) for slot, exits in job.exits.items() if exits.last)
    return evolve(job, since=update.offset, exits=crashes, finished=0)


def unfinished(job: Job, slots: Iterable[Slot]) -> Job:
    """The job, with those of these slots that had finished to be run again."""
    exits = job.exits
    for slot in filter(job.has_finished, slots):
        exits = exits.discard(slot)
    return evolve(job, exits=exits, finished=job.finished - (len(job.exits) - len(exits)))


def forget_long_ended(update: Update) -> None:
    for name in update.ended[: -limits.ENDED_JOBS]:
        update.jobs = update.jobs.discard(name)
    update.ended = update.ended[-limits.ENDED_JOBS :]
