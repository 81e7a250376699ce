"""The warning that a submit replaces a job of someone else's, which is likely a clash of names."""

from ..replica.changes import JobUpdated
from ..replica.language.commands import Submit
from ..replica.reducer import Step


def takeover(step: Step) -> str | None:
    if not isinstance(command := step.command, Submit):
        return None
    name = command.job.id
    if not any(isinstance(change, JobUpdated) and change.job == name for change in step.changes):
        return None
    # Rules 1 keep no earlier revision, and name only the first submitter.
    job = step.replica.jobs[name]
    replaced = job.revisions[-2].user if len(job.revisions) > 1 else job.tenure.owner
    if replaced == command.user:
        return None
    return f"this replaces {replaced}'s job {name}, which is charged to {command.user} from now on"
