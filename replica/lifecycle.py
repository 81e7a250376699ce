"""Ending a job, and restarting one whole. Handlers and the stages both do these."""

from attrs import evolve

from ..scheduler.base.bits import members
from ..scheduler.base.maps import Map
from ..scheduler.model.edits import DropJob, Outcome, Rerun
from ..scheduler.model.parts import slots_left
from ..scheduler.model.schedule import Cause, Schedule, ScheduledJob
from . import limits
from .changes import JobRestarted, JobStateChanged
from .job_state import Job, JobState
from .slot import Slot
from .update import Update

LOST_IMMOVABLE_WORKER = "it lost a worker of a task whose flux is kill"
ALL_FINISHED = "all its workers exited 0"


def end(update: Update, job: Job, state: JobState, why: str, *, crashed: bool = False) -> None:
    """A job that has failed, or whose worker has `crashed`, may have its last update to blame."""
    _record_end(update, job, state, why, revertible=crashed or state is JobState.FAILED)
    update.edit(DropJob(job.spec.id))


def end_jobs_killed_by_loss(update: Update, outcome: Outcome) -> None:
    """The engine has dropped them already."""
    for name in outcome.killed_by_loss:
        if not (job := update.jobs[name]).state.has_ended:
            _record_end(update, job, JobState.KILLED, _why_killed(job, outcome))


def _record_end(update: Update, job: Job, state: JobState, why: str, *, revertible: bool = False) -> None:
    name, operations = job.spec.id, update.operations
    deployment = evolve(job.deployment, rollout=None, strikes=Map())
    if not (revertible and update.gates.rolls_back_failed_jobs):
        deployment = evolve(deployment, previous=None, revisions=deployment.revisions[-1:])
    update.retime(job, update.put(evolve(job, state=state, ending=why, deployment=deployment)))
    if operations.is_busy or operations.avoiding:
        update.operations = operations.without_job(name)
    update.ended = (*update.ended, name)
    update.changes.append(JobStateChanged(name, state))


def _why_killed(job: Job, outcome: Outcome) -> str:
    if job.tenure.preempted_by:
        return f"it was preempted by {job.tenure.preempted_by}, and has a task whose flux is kill"
    if any(move.job == job.spec.id and move.cause is Cause.QUEUE_MAX for move in outcome.moves):
        return "its queue's max left no room for it, and it has a task whose flux is kill"
    return LOST_IMMOVABLE_WORKER


def complete_if_finished(update: Update, schedule: Schedule, job: Job) -> None:
    """End a job once the worker of every slot that it has in the schedule has exited 0."""
    if not job.finished or job.state.has_ended:
        return
    scheduled = schedule.jobs[job.spec.id]
    if job.finished - scheduled.demand.finished < sum(scheduled.counts):
        return
    if update.gates.frees_finished_slots:
        is_done = all(_has_none_left(job, scheduled, task) for task in range(len(job.spec.tasks)))
    else:
        is_done = job.state is JobState.RUNNING and all(map(job.has_finished, job.slots(schedule)))
    if is_done:
        end(update, job, JobState.COMPLETED, ALL_FINISHED)


def _has_none_left(job: Job, scheduled: ScheduledJob, task: int) -> bool:
    """A slot that it has given up for now is left too, once another has finished."""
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


def forget_long_ended(update: Update) -> None:
    for name in update.ended[: -limits.ENDED_JOBS]:
        update.jobs = update.jobs.discard(name)
    update.ended = update.ended[-limits.ENDED_JOBS :]
