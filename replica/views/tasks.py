"""How many slots each of a job's tasks wants, and has."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...scheduler.nodes.room import Room
from ..job_state import Job, JobState
from ..state import Replica


class TaskCounts(NamedTuple):
    """The first three leave out the slots that have finished."""

    task: str
    wanted: int
    placed: int
    ready: int
    finished: int
    restarts: int


def count_slots(replica: Replica, job: Job) -> Iterator[TaskCounts]:
    """The counts for each task of a job that runs or waits."""
    slots = [slot for slot in job.slots(replica.schedule) if not job.has_finished(slot)]
    placed = Counter(slot.task for slot in slots)
    ready = Counter(slot.task for slot in slots if (holder := replica.claims.get(slot)) and holder.ready)
    finished, restarts = Counter[str](), Counter[str]()
    for slot, exits in job.exits.items():
        finished[slot.task] += exits.last == 0
        restarts[slot.task] += exits.crashes
    for name, array in job.arrays.items():
        finished[name] = array.succeeded
    for index, task in enumerate(job.spec.tasks):
        name, lacking = task.name, _lacking(replica, job, index) if task.per_node else 0
        yield TaskCounts(
            task=name,
            wanted=max(task.low - finished[name], placed[name] + lacking),
            placed=placed[name],
            ready=ready[name],
            finished=finished[name],
            restarts=restarts[name],
        )


def count_nodes_without_worker(replica: Replica, job: Job) -> int:
    """How many nodes lack a worker of a running job's per-node task. Of several such tasks, the worst counts."""
    tasks = (index for index, task in enumerate(job.spec.tasks) if task.per_node and job.state is JobState.RUNNING)
    return max((_lacking(replica, job, task) for task in tasks), default=0)


def _lacking(replica: Replica, job: Job, task: int) -> int:
    """How many nodes are open to a worker of a per-node task, and have none."""
    scheduled = replica.schedule.jobs[job.spec.id]
    lane = scheduled.demand.lanes[scheduled.demand.lane_of[task]]
    return min(Room(replica.schedule.fleet).open_to(lane.need).bit_count(), lane.high - scheduled.counts[task])
