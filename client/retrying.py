"""A job that has ended, as one that runs only what is left of it."""

from typing import Any

from ..replica import limits
from ..replica.job_state import JobState
from ..replica.state import Replica
from .errors import CommandRejected
from .lookup import about_job, as_deployed, find_job

Table = dict[str, Any]


def job_to_retry(replica: Replica, name: str) -> Table:
    """The job to submit. An array whose items have all succeeded is left out, and any other task runs again."""
    job = find_job(replica, name)
    if job.spec.schedule:
        raise CommandRejected(f"job {name} is a schedule; retry one of its runs, which `peerfold jobs` lists")
    if not job.state.has_ended:
        raise CommandRejected(f"job {name} is still {job.state}; wait for its end, or kill it")
    if job.state is JobState.COMPLETED and not job.spec.arrays:
        raise CommandRejected(f"job {name} has completed; to run it again, submit what `peerfold inspect` prints")
    view, written = about_job(replica, name), as_deployed(replica, name)
    unfinished = {task: items["unfinished_items"] for task, items in view["items"].items()}
    _check_lists(name, unfinished)
    done = {task for task, items in unfinished.items() if not items}
    tasks = [task for task in written["tasks"] if task["name"] not in done]
    for task in tasks:
        task["only_items"] = unfinished.get(task["name"])
        task["after"] = [other for other in task.get("after", ()) if other not in done]
    # If it has started, those that it depended on have completed, and may since have been forgotten or run again.
    depends_on = written.get("depends_on") if view["started"] is None else None
    return written | {"tasks": tasks, "depends_on": depends_on}


def _check_lists(name: str, unfinished: dict[str, str]) -> None:
    if unfinished and not any(unfinished.values()):
        raise CommandRejected(f"job {name} has nothing to retry: all its items have succeeded")
    if any(len(items) > limits.TEXT_LENGTH for items in unfinished.values() if items):
        raise CommandRejected(
            f"the list of job {name}'s unfinished items is over {limits.TEXT_LENGTH:,} characters long, which is too "
            f"long for one job; submit parts of it as only_items, from `peerfold status {name} --json`"
        )


def failed_with(replica: Replica, name: str) -> list[str]:
    """The jobs that depend on this one, and have failed without starting."""
    return [
        job.spec.id
        for job in replica.jobs.values()
        if name in job.spec.depends_on and job.state is JobState.FAILED and job.tenure.started_at is None
    ]
