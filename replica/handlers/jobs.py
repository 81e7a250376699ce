"""Handlers for ending a job on request, and finding the job that a command names."""

from ..job_state import Job, JobState
from ..language.commands import Complete, Kill
from ..language.schema import suggestion
from ..lifecycle import end
from ..update import Rejected, Update


def kill(update: Update, command: Kill) -> None:
    end(update, live(update, command.job), JobState.KILLED, _on_request("killed", command))


def complete(update: Update, command: Complete) -> None:
    end(update, live(update, command.job), JobState.COMPLETED, _on_request("completed", command))


def _on_request(what: str, command: Kill | Complete) -> str:
    return f"{what} on request" + (f": {command.reason}" if command.reason else "")


def live(update: Update, name: str) -> Job:
    if (job := update.jobs.get(name)) is None:
        known = update.before.schedule.jobs
        raise Rejected(f"there is no job {name}" + (f"; {suggestion(name, known)}" if 0 < len(known) <= 1000 else ""))
    if job.state.has_ended:
        raise Rejected(f"job {name} has ended already: it is {job.state}")
    return job


def check_version(job: Job, version: int | None, offset: int) -> None:
    if version == 0 and job.deployment.revision:
        raise Rejected(
            f"there is a job {job.spec.id} already, which is {job.state} at revision {job.deployment.revision}"
        )
    if version is not None and not job.deployment.revision <= version < offset:
        raise Rejected(f"job {job.spec.id} is at revision {job.deployment.revision}, not {version}")
