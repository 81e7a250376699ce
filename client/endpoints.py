"""Finding a job's workers, once or as they come and go."""

from collections import deque
from collections.abc import Callable, Iterator
from operator import is_
from typing import Any

from ..replica.state import Replica
from ..replica.views.slots import describe_endpoints
from .follower import Follower
from .lookup import find_job, find_task

Table = dict[str, Any]


def endpoints_of(replica: Replica, job: str, task: str | None = None) -> Table:
    found = find_job(replica, job)
    if task is not None:
        find_task(found, task)
    return _listed(replica, job, task)


def follow_endpoints(
    follower: Follower, job: str, task: str | None, goes_on: Callable[[], bool] = lambda: True
) -> Iterator[Table]:
    """Yield a job's endpoints now, and again whenever they change. It goes on with the next job of that id."""
    yield (told := endpoints_of(follower.replica, job, task))
    while goes_on():
        before = _records(follower.replica, job)
        deque(follower.poll_patiently(), maxlen=0)
        if all(map(is_, before, _records(follower.replica, job))):
            continue
        if (present := _listed(follower.replica, job, task)) != told:
            yield (told := present)


def _records(replica: Replica, job: str) -> tuple[object, ...]:
    """One of these is replaced whenever an endpoint changes, so other jobs' entries cost nothing."""
    return replica.jobs.get(job), replica.tallies.get(job), replica.schedule.jobs.get(job)


def _listed(replica: Replica, job: str, task: str | None) -> Table:
    endpoints = describe_endpoints(replica, replica.jobs[job]) if job in replica.jobs else []
    return {"endpoints": [each for each in endpoints if task in (None, each["task"])]}
