"""How many slots each of a job's tasks wants, and has."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...scheduler.model.schedule import ScheduledJob
from ...scheduler.nodes.room import Room
from ..state import Job, Replica


class TaskCounts(NamedTuple):
    """The first three leave out the slots that have finished."""

    task: str
    wanted: int
    placed: int
    ready: int
    finished: int
    restarts: int


def count_slots(replica: Replica, job: Job) -> Iterator[TaskCounts]:
    """Of a job that runs or waits."""
    slots = [slot for slot in job.slots(replica.schedule) if not job.has_finished(slot)]
    placed = Counter(slot.task for slot in slots)
    ready = Counter(slot.task for slot in slots if (holder := replica.claims.get(slot)) and holder.ready)
    finished, restarts = Counter[str](), Counter[str]()
    for slot, exits in job.exits.items():
        finished[slot.task] += exits.last == 0
        restarts[slot.task] += exits.crashes
    for index, task in enumerate(job.spec.tasks):
        name, scheduled = task.name, replica.schedule.jobs[job.spec.id]
        asked = _suitable_nodes(replica, scheduled, index, placed[name]) if task.per_node else task.low - finished[name]
        yield TaskCounts(
            task=name,
            wanted=max(asked, placed[name]),
            placed=placed[name],
            ready=ready[name],
            finished=finished[name],
            restarts=restarts[name],
        )


def _suitable_nodes(replica: Replica, job: ScheduledJob, task: int, placed: int) -> int:
    """For a per-node task: those that have its worker, and those that are open to one."""
    lane = job.demand.lanes[job.demand.lane_of[task]]
    lacking = Room(replica.schedule.fleet).open_to(lane.need).bit_count()
    return max(lane.low, placed + min(lacking, lane.high - job.counts[task]))
