"""Finding one job or node in a replica, and its part of the view."""

from typing import Any

from ..reactions.rest import has_work_left
from ..replica.language.schema import suggestion
from ..replica.rules import reasons_of
from ..replica.state import Job, Replica
from ..replica.views.cluster import describe_job
from ..replica.views.operations import describe_service
from ..scheduler.model.quantities import counted
from .errors import UnknownJob


def find_job(replica: Replica, job: str) -> Job:
    if (found := replica.jobs.get(job)) is None:
        raise UnknownJob(f"there is no job {job}" + (f"; {suggestion(job, replica.jobs)}" if replica.jobs else ""))
    return found


def about_job(replica: Replica, job: str) -> dict[str, Any]:
    found = {"id": job, **describe_job(replica, find_job(replica, job), reasons_of(replica))}
    if found["state"] == "waiting" and has_work_left(replica):
        found["reason"] = f"the cluster is not at rest, and may yet start it; so far: {found['reason']}"
    return found | {"at_rest": replica.at_rest}


def crashing(job: dict[str, Any]) -> str | None:
    """A word on the slots that have crashed, while some are not ready."""
    if not job["unavailable"] or not (crashed := [each for each in job["exits"] if each["crashes"]]):
        return None
    worst = max(crashed, key=lambda each: each["crashes"])
    return f"{counted(len(crashed), 'slot')} crashed: see `peerfold logs {job['id']}/{worst['task']}/{worst['slot']}`"


def about_node(replica: Replica, node: str) -> dict[str, Any]:
    return {"name": node, **describe_service(replica, node), "cordoned_gpus": list(replica.operations.gpus_out(node))}
