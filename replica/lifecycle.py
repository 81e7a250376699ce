"""Ending a job, and restarting one whole. Handlers and the stages both do these."""

from attrs import evolve

from ..scheduler.base.maps import Map
from ..scheduler.model.edits import DropJob, Outcome
from ..scheduler.model.schedule import Cause, Schedule
from . import limits
from .changes import JobRestarted, JobStateChanged
from .state import Job, JobState
from .update import Update

LOST_IMMOVABLE_WORKER = "it lost a worker of a task whose flux is kill"


def end(update: Update, job: Job, state: JobState, why: str) -> None:
    _record_end(update, job, state, why)
    update.edit(DropJob(job.spec.id))


def end_jobs_killed_by_loss(update: Update, outcome: Outcome) -> None:
    """The engine has dropped them already."""
    for name in outcome.killed_by_loss:
        if not (job := update.jobs[name]).state.has_ended:
            _record_end(update, job, JobState.KILLED, _why_killed(job, outcome))


def _record_end(update: Update, job: Job, state: JobState, why: str) -> None:
    name, operations = job.spec.id, update.operations
    deployment = evolve(job.deployment, previous=None, rollout=None, strikes=Map())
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
    """End a running job once the worker of every slot that it has in the schedule has exited 0."""
    if not job.finished or job.state is not JobState.RUNNING:
        return
    enough = job.finished >= sum(schedule.jobs[job.spec.id].counts)
    if enough and all(map(job.has_finished, job.slots(schedule))):
        end(update, job, JobState.COMPLETED, "all its workers exited 0")


def restarted(update: Update, schedule: Schedule, job: Job) -> Job:
    """Outdate all of a job's claims, so that every slot starts again, even one that had finished."""
    update.changes.append(JobRestarted(job.spec.id))
    for slot in job.slots(schedule):
        update.withdraw(slot)
    crashes = Map((slot, exits) for slot, exits in job.exits.items() if exits.last)
    return evolve(job, since=update.offset, exits=crashes, finished=0)


def forget_long_ended(update: Update) -> None:
    for name in update.ended[: -limits.ENDED_JOBS]:
        update.jobs = update.jobs.discard(name)
    update.ended = update.ended[-limits.ENDED_JOBS :]
