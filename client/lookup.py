"""Finding one job or node in a replica, and its part of the view."""

from typing import Any

from ..replica.language.schema import suggestion
from ..replica.state import Job, Replica
from ..replica.views.cluster import describe_job
from ..replica.views.operations import describe_service
from ..scheduler.explain import Reasons
from .errors import UnknownJob


def find_job(replica: Replica, job: str) -> Job:
    if (found := replica.jobs.get(job)) is None:
        raise UnknownJob(f"there is no job {job}" + (f"; {suggestion(job, replica.jobs)}" if replica.jobs else ""))
    return found


def about_job(replica: Replica, job: str) -> dict[str, Any]:
    return {"id": job, **describe_job(replica, find_job(replica, job), Reasons(replica.schedule))}


def about_node(replica: Replica, node: str) -> dict[str, Any]:
    return {"name": node, **describe_service(replica, node)}
