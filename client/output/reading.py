"""Reading a job's output from wherever it is kept."""

from collections.abc import Iterator

from ...log.protocol import LogError, Unavailable
from ...replica.job_state import Job
from ...replica.state import Replica
from ..connection import Connection
from ..errors import NoOutput
from ..lookup import find_job, find_task
from . import from_files, from_store
from .request import Request


def read(connection: Connection, request: Request) -> Iterator[bytes]:
    """The output that is asked for. If it is of several slots or items, each line has a label."""
    replica = connection.replica()
    request = request._replace(follow=request.follow and not request.previous)
    if request.token is not None:
        yield from from_store.read(connection, request)
    elif job := replica.jobs.get(request.job):
        _check(replica, job, request)
        spec = job.spec_of(request.slot) if request.slot else job.spec
        yield from (from_store if spec.shares_output else from_files).read(connection, request)
    else:
        yield from _of_a_forgotten_job(connection, request)


def _check(replica: Replica, job: Job, request: Request) -> None:
    if job.spec.schedule:
        raise NoOutput(f"job {request.job} is a schedule; name one of its runs, which `peerfold jobs` lists")
    tasks = [task for task in job.spec.tasks if request.task in (None, task.name)]
    if tasks and all(task.embedded for task in tasks):
        raise NoOutput(f"{request} is embedded in a program, whose output peerfold does not see")
    has_run = (slot := request.slot) is not None and (slot in job.last_runs or slot in replica.claims)
    if tasks and slot and slot.number >= tasks[0].high and not has_run:
        raise NoOutput(f"{slot.job}/{slot.task} has no slot {slot.number}: its slots are 0 to {tasks[0].high - 1}")
    if request.previous and not request.is_for_one_worker(job):
        raise NoOutput(f"{request} has run many items; `peerfold logs {request.job} --item N` prints the runs of one")
    if request.task is not None and request.item is None and (request.slot is None or job.spec.shares_output):
        find_task(job, request.task)


def _of_a_forgotten_job(connection: Connection, request: Request) -> Iterator[bytes]:
    """The replica keeps only so many ended jobs, and the store may have the output of more."""
    try:
        yield from from_store.read(connection, request)
    except Unavailable:
        raise
    except (NoOutput, LogError):
        find_job(connection.replica(), request.job)
        raise
