"""When waiting jobs would start, if every job ran for its whole time limit and no other came.

The engine itself is run forward, so an estimate follows the same holds, promises and queues as the real start does.
"""

from collections.abc import Iterator
from contextlib import suppress
from heapq import heapify, heappop, heappush

from ...scheduler.base.arrays import HIGHEST
from ...scheduler.model.edits import DropJob, Edit, Wake
from ...scheduler.model.schedule import Promise
from ..event import Event
from ..job_state import Job, JobState
from ..rules import engine_of
from ..state import Replica

_MOST_CYCLES = 100
"""Each costs a call of the engine, and `status` is waiting."""


def as_timestamp(now: Replica | Event, clock: int) -> int:
    """The timestamp at which the replica's clock will have this reading."""
    return now.time + max(0, clock - now.clock)


def estimated_starts(replica: Replica) -> dict[str, int]:
    """Timestamps, for those jobs that have one. A job behind one without a time limit has none."""
    jobs = [replica.jobs[name] for name in replica.schedule.jobs]
    waiting = {job.spec.id for job in jobs if job.waits_for_room}
    running = (job for job in jobs if job.state is JobState.RUNNING and job.spec.time_limit)
    ends = [(_end(job, job.tenure.entered), job.spec.id) for job in running]
    if not waiting or not ends or replica.schedule.unsettled is not None:
        return {}
    starts: dict[str, int] = {}
    with suppress(Exception):  # a bug that only the future would meet must not hide the present
        starts.update(_run_forward(replica, waiting, ends))
    if isinstance(promise := replica.schedule.set_aside, Promise):
        starts.setdefault(promise.job, promise.start)
    return {name: as_timestamp(replica, clock) for name, clock in starts.items()}


def _end(job: Job, started: int) -> int:
    return started + (job.spec.time_limit or 0) - job.tenure.ran


def _run_forward(replica: Replica, waiting: set[str], ends: list[tuple[int, str]]) -> Iterator[tuple[str, int]]:
    """The jobs as they start, each with its clock."""
    engine, schedule, clock = engine_of(replica), replica.schedule, replica.clock
    heapify(ends)
    for _ in range(_MOST_CYCLES):
        due = min(ends[0][0] if ends else HIGHEST, engine.wake_at(schedule))
        if not waiting or due == HIGHEST:
            break
        clock = max(clock, due)
        outcome = engine.reschedule(schedule, clock, _ended_by(clock, ends) or [Wake()])
        schedule = outcome.schedule
        for name in dict.fromkeys(move.job for move in outcome.moves if move.started and move.job in waiting):
            waiting.remove(name)
            if replica.jobs[name].spec.time_limit:
                heappush(ends, (_end(replica.jobs[name], clock), name))
            yield name, clock


def _ended_by(clock: int, ends: list[tuple[int, str]]) -> list[Edit]:
    edits: list[Edit] = []
    while ends and ends[0][0] <= clock:
        edits.append(DropJob(heappop(ends)[1]))
    return edits
