"""Handlers for ending a job on request."""

from ..language.commands import Complete, Kill
from ..language.schema import suggestion
from ..lifecycle import end
from ..state import Job, JobState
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
