"""The keys of a running job's units.

A key is found in two steps. The task scheduler (`task_order.py`) puts all the job's workers in order, which gives a
unit its *position*: the number of the job's workers that come before it. The job scheduler (`job_order.py`) then turns
that position into a key, which can be compared with those of other jobs.
"""

from collections.abc import Sequence

import numpy as np

from ..base.arrays import Ints, counting_up, ints
from ..model.demand import MAX_TASKS
from .job import DraftJob, DraftLane
from .running_table import NO_GIVE, NO_WANT, RunningTable
from .task_order import task_keys

_FEW_COMPARISONS = 128
"""Up to so many, comparing workers with each of a job's lanes is faster than sorting all of its workers."""


def key_of(lane: DraftLane, unit: int) -> int:
    """The key of a lane's `unit`-th unit, which is above its minimum."""
    position = unit * lane.need.peers
    if len(lane.job.lanes) > 1:
        position += _others_before(lane, lane.task_order.edges(unit)[1], _edges(lane.job))
    return key_at(lane.job, position, lane.need.peers)


def key_at(job: DraftJob, position: int, peers: int = 1) -> int:
    """The key of a unit that has so many of the job's workers before it."""
    return job.job_order.extra_key(job.demand.percentage, job.rank or 0, position, peers, job.survivors)


def keys_of_extras(job: DraftJob, lanes: Ints, behind: Ints) -> Ints:
    """The keys of many extras, each given by its lane's index and by how many of that lane's extras come after it."""
    pairs, pair_of = np.unique(behind * MAX_TASKS + lanes, return_inverse=True)
    if len(pairs) * len(job.lanes) <= _FEW_COMPARISONS:
        units = ((job.lanes[pair % MAX_TASKS], pair // MAX_TASKS) for pair in map(int, pairs))
        return ints([key_of(lane, lane.units - 1 - later) for lane, later in units]).take(pair_of)
    owners, peers = _extras_in_order(job)[0], job.lanes[0].need.peers
    by_lane = owners.argsort(kind="stable")
    last_of_lane = owners.take(by_lane).searchsorted(lanes, "right") - 1
    positions = _without_extras(job) + by_lane.take(last_of_lane - behind) * peers
    same_for_all = job.demand.percentage, job.rank or 0, peers, job.survivors
    percentage, rank, unit, kept = np.full((len(lanes), len(same_for_all)), same_for_all).T
    return job.job_order.extra_key(percentage, rank, positions, unit, kept)


def post_keys(job: DraftJob, running: RunningTable) -> bool:
    """Write what each lane holds, its want and its give to the running table.

    Returns whether the job is below its minimum, in which case it wants no extras.
    """
    short = False
    for lane in job.lanes:
        short |= lane.units < lane.low
    positions = _positions(job) if len(job.lanes) > 1 else None
    key, percentage, rank, survivors = job.job_order.extra_key, job.demand.percentage, job.rank or 0, job.survivors
    for index, lane in enumerate(job.lanes):
        lane.posted, lane.moved, peers = lane.units, False, lane.need.peers
        held, want, give = lane.units * peers, NO_WANT, NO_GIVE
        last, following = positions[index] if positions else (held - peers, held)
        if lane.units < lane.high and lane.can_grow and not short:
            want = key(percentage, rank, following, peers, survivors)
        if lane.units > lane.low and lane.can_have_extras:
            give = key(percentage, rank, last, peers, survivors)
        running.post((job.row or 0) + index, held, want, give)
    return short


def _positions(job: DraftJob) -> Sequence[Sequence[int]]:
    """For each lane, the position of its last extra and that of its next one."""
    edges = _edges(job)
    if 2 * len(job.lanes) ** 2 > _FEW_COMPARISONS:
        return (_without_extras(job) + _extras_in_order(job)[1].searchsorted(ints(edges))).tolist()
    return [
        (
            lane.units - 1 + _others_before(lane, last, edges) if last >= 0 else 0,
            lane.units + _others_before(lane, following, edges) if lane.low <= lane.units < lane.high else 0,
        )
        for lane, (last, following) in zip(job.lanes, edges, strict=True)
    ]


def _edges(job: DraftJob) -> list[tuple[int, int]]:
    return [lane.edges() for lane in job.lanes]


def _others_before(lane: DraftLane, task_key: int, edges: list[tuple[int, int]]) -> int:
    """How many workers of the job's other lanes come before a task key."""
    count = 0
    for other, (last, _) in zip(lane.job.lanes, edges, strict=True):
        if other is not lane:
            count += other.units if last < task_key else other.task_order.served_before(task_key)
    return count


def _without_extras(job: DraftJob) -> int:
    """How many of the job's workers are not extras. They come before all that are."""
    return sum([(lane.units - lane.extras) * lane.need.peers for lane in job.lanes])


def _extras_in_order(job: DraftJob) -> tuple[Ints, Ints]:
    """The lane and the task key of each of the job's extras, from the first to the last."""
    by_task = [
        (count - low, index, task, weight, low, job.kept[task])
        for index, lane in enumerate(job.lanes)
        if lane.extras
        for (task, low, _, weight), count in zip(lane.bounds, lane.task_counts(), strict=False)
    ]
    table = ints(by_task).reshape(-1, 6).T
    extras: Ints = table[0]
    lanes, tasks, weights, lows, kept = table[1:].repeat(extras, axis=1)
    ordinals = lows + counting_up(extras)
    keys = task_keys(tasks, weights, ordinals, ordinals >= kept)
    order = keys.argsort(kind="stable")
    return lanes.take(order), keys.take(order)
