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
from .crashes import TimeAt, crashing_slots
from .errors import UnknownJob
from .outlook import next_run


def find_job(replica: Replica, job: str) -> Job:
    if (found := replica.jobs.get(job)) is None:
        if job in replica.schedule.fleet.rows:
            raise UnknownJob(f"there is no job {job}, but a node; `peerfold events --node {job}` has its history")
        raise UnknownJob(f"there is no job {job}" + (f"; {suggestion(job, replica.jobs)}" if replica.jobs else ""))
    return found


def about_job(replica: Replica, job: str, time_at: TimeAt | None = None) -> dict[str, Any]:
    found = {"id": job, **describe_job(replica, find_job(replica, job), reasons_of(replica))}
    if replica.jobs[job].waits_for_room and replica.has_work_left:
        found["reason"] = f"the cluster is not at rest, and may yet start it; so far: {found['reason']}"
    return found | {
        "at_rest": replica.at_rest,
        "next_run": next_run(replica, replica.jobs[job]),
        "crashing": crashing_slots(replica, replica.jobs[job], time_at),
    }


def about_prospects(replica: Replica, job: str, time_at: TimeAt | None = None) -> dict[str, Any]:
    """As `about_job`, with its `hold` and its `estimated_start`, which is too costly to add after every command."""
    found, hold = about_job(replica, job, time_at), describe_hold(replica)
    found["estimated_start"] = estimated_starts(replica).get(job) if found["state"] == "waiting" else None
    return found | {"hold": hold if hold and hold["job"] == job else None}


def find_task(job: Job, task: str) -> TaskSpec:
    tasks = {each.name: each for each in job.spec.tasks}
    if task not in tasks:
        raise Invalid(f"job {job.spec.id} has no task {task}; {suggestion(task, tasks)}")
    return tasks[task]


def only_task(replica: Replica, job: str) -> str:
    names = [task.name for task in find_job(replica, job).spec.tasks]
    if len(names) > 1:
        raise Invalid(f"job {job} has {len(names)} tasks; name one, as in {job}/{names[0]}")
    return names[0]


def about_slots(replica: Replica, job: str, time_at: TimeAt | None = None) -> dict[str, Any]:
    return about_prospects(replica, job, time_at) | {"slots": describe_slots(replica, find_job(replica, job))}


def about_revisions(replica: Replica, job: str) -> dict[str, Any]:
    return {"id": job, "revisions": describe_revisions(find_job(replica, job))}


def as_deployed(replica: Replica, job: str, revision: int | None = None) -> dict[str, Any]:
    """The job in the form that `submit` takes."""
    found = find_job(replica, job)
    return as_submitted(replica, found.spec if revision is None else spec_at(found.revisions, revision))


def about_node(replica: Replica, node: str) -> dict[str, Any]:
    return {"name": node, **describe_service(replica, node), "cordoned_gpus": list(replica.operations.gpus_out(node))}
