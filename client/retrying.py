"""An ended array as a job that runs only what is left of it."""

from typing import Any

from ..replica import limits
from ..replica.state import Replica
from .errors import CommandRejected
from .lookup import about_job, as_deployed, find_job

Table = dict[str, Any]


def job_to_retry(replica: Replica, name: str) -> Table:
    """The job to submit. An array whose items have all succeeded is left out, and any other task runs again."""
    job = find_job(replica, name)
    if job.spec.schedule:
        raise CommandRejected(f"job {name} is a schedule; retry one of its runs, which `peerfold jobs` lists")
    if not job.spec.arrays:
        raise CommandRejected(f"job {name} has no items; to run it again, submit what `peerfold inspect` prints")
    if not job.state.has_ended:
        raise CommandRejected(f"job {name} is still {job.state}; wait for its end, or kill it")
    view = about_job(replica, name)
    unfinished = {task: items["unfinished_items"] for task, items in view["items"].items()}
    done = {task for task, items in unfinished.items() if not items}
    if done == unfinished.keys():
        raise CommandRejected(f"job {name} has nothing to retry: all its items have succeeded")
    if any(len(items) > limits.TEXT_LENGTH for items in unfinished.values() if items):
        raise CommandRejected(
            f"the list of job {name}'s unfinished items is over {limits.TEXT_LENGTH:,} characters long, which is too "
            f"long for one job; submit parts of it as only_items, from `peerfold status {name} --json`"
        )

    written = as_deployed(replica, name)
    tasks = [task for task in written["tasks"] if task["name"] not in done]
    for task in tasks:
        task["only_items"] = unfinished.get(task["name"])
        task["after"] = [other for other in task.get("after", ()) if other not in done]
    # If it has started, those that it depended on have completed, and may since have been forgotten or run again.
    depends_on = written.get("depends_on") if view["started"] is None else None
    return written | {"tasks": tasks, "depends_on": depends_on}
