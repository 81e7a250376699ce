"""Handlers for a job's end, and restarting one whole."""

from attrs import evolve

from ...scheduler.base.maps import Map
from .. import limits
from ..changes import JobRestarted, JobStateChanged
from ..language.commands import Complete, Kill
from ..language.schema import suggestion
from ..state import Job, JobState
from ..update import Rejected, Update

LEFT_A_STREAM = 256
"""Recorded in place of a status of 0, which would mean that the slot has finished."""


def kill(update: Update, command: Kill) -> None:
    end(update, live(update, command.job), JobState.KILLED, _on_request("killed", command))


def complete(update: Update, command: Complete) -> None:
    end(update, live(update, command.job), JobState.COMPLETED, _on_request("completed", command))


def _on_request(what: str, command: Kill | Complete) -> str:
    return f"{what} on request" + (f": {command.reason}" if command.reason else "")


def live(update: Update, name: str) -> Job:
    job, known = update.jobs.get(name), update.schedule.jobs
    if job is None:
        raise Rejected(f"there is no job {name}" + (f"; {suggestion(name, known)}" if 0 < len(known) <= 1000 else ""))
    if job.state.has_ended:
        raise Rejected(f"job {name} has ended already: it is {job.state}")
    return job


def describe_exit(status: int) -> str:
    if status == LEFT_A_STREAM:
        return "exited before its stream had ended"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def complete_if_finished(update: Update, job: Job) -> None:
    """End a running job once the worker of every slot that it has now has exited 0."""
    if not job.finished or job.state is not JobState.RUNNING:
        return
    enough = job.finished >= sum(update.schedule.jobs[job.spec.id].counts)
    if enough and all(map(job.has_finished, job.slots(update.schedule))):
        end(update, job, JobState.COMPLETED, "all its workers exited 0")


def restarted(update: Update, job: Job) -> Job:
    """Outdate all of a job's claims, so that every slot starts again, even one that had finished."""
    update.changes.append(JobRestarted(job.spec.id))
    for slot in job.slots(update.schedule):
        update.withdraw(slot)
    crashes = Map((slot, exits) for slot, exits in job.exits.items() if exits.last)
    return evolve(job, since=update.offset, exits=crashes, finished=0)


def end(update: Update, job: Job, state: JobState, why: str) -> None:
    name, operations = job.spec.id, update.operations
    deployment = evolve(job.deployment, previous=None, rollout=None, strikes=Map())
    update.retime(job, update.put(evolve(job, state=state, ending=why, deployment=deployment)))
    if operations.is_busy or operations.avoiding:
        update.operations = operations.without_job(name)
    update.ended = (*update.ended, name)
    update.changes.append(JobStateChanged(name, state))
    if name in update.schedule.jobs:
        # An earlier edit of this entry may take a rooted worker, and the job with it.
        update.edits.append(lambda draft: name in draft.jobs and draft.drop_job(name))


def forget_long_ended(update: Update) -> None:
    for name in update.ended[: -limits.ENDED_JOBS]:
        update.jobs = update.jobs.discard(name)
    update.ended = update.ended[-limits.ENDED_JOBS :]
