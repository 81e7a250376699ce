"""Finding one job or node in a replica, and its part of the view."""

from typing import Any

from ..replica.job_state import Job
from ..replica.language.schema import Invalid, suggestion
from ..replica.language.task_spec import TaskSpec
from ..replica.revisions import spec_at
from ..replica.rules import reasons_of
from ..replica.state import Replica
from ..replica.views.cluster import describe_hold, describe_job
from ..replica.views.forecast import estimated_starts
from ..replica.views.operations import describe_service
from ..replica.views.revisions import as_submitted, describe_revisions
from ..replica.views.slots import describe_slots
from ..scheduler.model.quantities import counted
from .errors import UnknownJob
from .outlook import next_run


def find_job(replica: Replica, job: str) -> Job:
    if (found := replica.jobs.get(job)) is None:
        raise UnknownJob(f"there is no job {job}" + (f"; {suggestion(job, replica.jobs)}" if replica.jobs else ""))
    return found


def about_job(replica: Replica, job: str) -> dict[str, Any]:
    found = {"id": job, **describe_job(replica, find_job(replica, job), reasons_of(replica))}
    if found["state"] == "waiting" and not found["waits_for"] and replica.has_work_left:
        found["reason"] = f"the cluster is not at rest, and may yet start it; so far: {found['reason']}"
    return found | {"at_rest": replica.at_rest, "next_run": next_run(replica, replica.jobs[job])}


def about_prospects(replica: Replica, job: str) -> dict[str, Any]:
    """With its `estimated_start`, which costs too much to work out after every command, and its `hold`, if any."""
    found, hold = about_job(replica, job), describe_hold(replica)
    found["estimated_start"] = estimated_starts(replica).get(job) if found["state"] == "waiting" else None
    return found | {"hold": hold if hold and hold["job"] == job else None}


def find_task(job: Job, task: str) -> TaskSpec:
    tasks = {each.name: each for each in job.spec.tasks}
    if task not in tasks:
        raise Invalid(f"job {job.spec.id} has no task {task}; {suggestion(task, tasks)}")
    return tasks[task]


def about_slots(replica: Replica, job: str) -> dict[str, Any]:
    return about_prospects(replica, job) | {"slots": describe_slots(replica, find_job(replica, job))}


def about_revisions(replica: Replica, job: str) -> dict[str, Any]:
    return {"id": job, "revisions": describe_revisions(find_job(replica, job))}


def as_deployed(replica: Replica, job: str, revision: int | None = None) -> dict[str, Any]:
    """As `submit` takes it."""
    found = find_job(replica, job)
    return as_submitted(replica, found.spec if revision is None else spec_at(found.revisions, revision))


def crashing(job: dict[str, Any]) -> str | None:
    """A word on the slots that have crashed, while some are not ready."""
    if not job["unavailable"] or not (crashed := [each for each in job["exits"] if each["crashes"]]):
        return None
    worst = max(crashed, key=lambda each: each["crashes"])
    return f"{counted(len(crashed), 'slot')} crashed: see `peerfold logs {job['id']}/{worst['task']}/{worst['slot']}`"


def about_node(replica: Replica, node: str) -> dict[str, Any]:
    return {"name": node, **describe_service(replica, node), "cordoned_gpus": list(replica.operations.gpus_out(node))}
