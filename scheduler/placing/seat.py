"""Turning a draft's bookings into slots on peers, while moving as few workers as can be."""

from collections import Counter
from collections.abc import Hashable, Sequence
from operator import sub

import numpy as np

from ..base.arrays import Ints, where
from ..draft.draft import Draft
from ..draft.job import DraftJob, DraftLane
from ..draft.slots import seat, vacate
from ..model.lanes import Need
from ..model.machine import WHOLE, Devices, Tags
from ..model.schedule import PEER_BITS, Cause, Column, Worker
from ..model.task import UNBOUNDED
from ..nodes.min_cost_flow import Edge, Network
from ..nodes.strategies import Batch
from ..nodes.tag_matching import Matching, Pools, Shortage
from .place import allot, strategy_for

Task = tuple[DraftJob, int]
"""A job, and the index of one of its tasks."""


def _need_of(task: Task) -> Need:
    job, index = task
    return job.lane_of(index).need


def seat_everyone(draft: Draft) -> None:
    """Stop and start workers until what is seated is what is booked. Fixed units go first, having no choice."""
    floaters = _Floaters(draft)
    fixed = [lane for job in draft.touched.values() for lane in job.lanes if lane.added or lane.dropped]
    for lane in fixed:
        slots, cause = sorted(lane.dropped, reverse=True), draft.why_dropped(lane)
        for task in lane.tasks:
            draft.decided.moves += vacate(draft.room, lane.job, task, slots, cause)
        lane.dropped.clear()
    if fixed:
        floaters.leave_overfull_nodes()
    for lane in fixed:
        _seat_fixed(draft, lane)
    floaters.settle()


def _seat_fixed(draft: Draft, lane: DraftLane) -> None:
    rows, skipped = [spot.row for spot in lane.added], 0
    for task in lane.tasks if rows else ():
        # The workers of a colocated set share its one GPU, or deal its whole ones out in order.
        gpu = lane.job.demand.tasks[task].gpu
        count = -(-gpu // WHOLE)
        _seat(draft, lane.job, task, rows, [spot.devices[skipped : skipped + count] for spot in lane.added])
        skipped += gpu // WHOLE
    lane.added.clear()


def _seat(draft: Draft, job: DraftJob, task: int, rows: Sequence[int], devices: Sequence[Devices] = ()) -> None:
    cause = Cause.ADMITTED if job.demand.job in draft.decided.started else Cause.SHARE
    draft.decided.moves += seat(draft.room, job, task, rows, devices, cause)


class _Floaters:
    """Stops and starts floating workers until every task has what its lane was granted."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.room = draft, draft.room
        self.gains: dict[Task, int] = {}
        """How many workers each task is to gain, or if negative to lose."""
        for job in draft.touched.values():
            for task, gain in enumerate(map(sub, job.kept, job.counts)):
                if gain and job.lane_of(task).need.floats:
                    self.gains[job, task] = gain

    def leave_overfull_nodes(self) -> None:
        """Make way for new fixed units. The workers of shrinking tasks go first, and then the highest slots."""
        for row in self.room.overfull():
            workers = [(self._task(worker), worker.slot) for worker, _ in self._on(row)]
            while self.room.columns[Column.IDLE][row] < 0:
                task, slot = max(workers, key=lambda worker: (self.gains.get(worker[0], 0) < 0, worker[1]))
                workers.remove((task, slot))
                self._stop(task, [slot])

    def settle(self) -> None:
        """Stop the workers that tasks are to lose, and then start those that they are to gain."""
        if not self.gains:
            return
        pools = self.room.matching.pools
        stops = {task: self._highest(task, -gain) for task, gain in self.gains.items() if gain < 0}
        # Where every node suits every need, any stop helps, and no choice of node can shut anyone out.
        matching = self._matching(pools, stops) if len(pools.members) > 1 else None
        if matching is not None and matching.shortage():
            self._make_way(pools)
            stops = {task: self._highest(task, -gain) for task, gain in self.gains.items() if gain < 0}
            matching = self._matching(pools, stops)
        for task, slots in stops.items():
            self._stop(task, slots)
        growing = [task for task, gain in self.gains.items() if gain > 0]
        for task in sorted(growing, key=lambda task: (task[0].rank, task[1])):
            self._start(task, matching)

    def _highest(self, task: Task, count: int) -> list[int]:
        job, index = task
        seated = job.counts[index]
        if len(job.seats[index]) == seated:
            return list(range(seated - 1, seated - 1 - count, -1))
        return job.slots(index)[:count].tolist()

    def _on(self, row: int) -> list[tuple[Worker, Tags]]:
        """A node's floating workers, with what they need."""
        found: list[tuple[Worker, Tags]] = []
        for worker in filter(None, self.room.edit_workers(row)[1]):
            demand = self.draft.jobs[worker.job].demand
            if (need := demand.need_of(worker.task)).floats:
                found.append((worker, need.tags))
        return found

    def _task(self, worker: Worker) -> Task:
        return self.draft.job(worker.job), worker.task

    def _stop(self, task: Task, slots: list[int]) -> None:
        gain = self.gains.get(task, 0)
        job, index = task
        cause = self.draft.why_dropped(job.lane_of(index)) if gain < 0 else Cause.STEPPED_ASIDE
        self.draft.decided.moves += vacate(self.room, job, index, slots, cause)
        self.gains[task] = gain + len(slots)

    def _growth(self) -> Counter[Tags]:
        growth: Counter[Tags] = Counter()
        for task, gain in self.gains.items():
            growth[_need_of(task).tags] += max(gain, 0)
        return growth

    def _matching(self, pools: Pools, stops: dict[Task, list[int]]) -> Matching:
        """The matching of the workers to start to the peers that are idle after these stops."""
        matching = Matching(pools, self.room.columns[Column.IDLE], self._growth())
        for (job, index), slots in stops.items():
            seats = job.seats[index].data
            _occupy(matching, [seats[slot] >> PEER_BITS for slot in slots], -1)
        return matching

    def _start(self, task: Task, matching: Matching | None) -> None:
        (job, index), need, units = task, _need_of(task), self.gains[task]
        strategy = strategy_for(self.draft, job, index).rows
        batch = Batch(self.room, need, self._held(task), self.draft.gpu_requests)
        caps = self.room.caps(need, self.room.columns[Column.IDLE])
        rows = list(strategy(batch, self._off_set_aside_nodes(job, caps, units), units))
        if matching is not None:
            matching.want(need.tags, -units)
            _occupy(matching, rows, 1)
            if matching.shortage():
                _occupy(matching, rows, -1)
                allotted = allot(matching, caps, units, 1)
                if isinstance(allotted, Shortage):
                    raise AssertionError(f"{job.demand.job} was granted peers that don't exist")
                rows = [row for pool_caps, count in allotted for row in strategy(batch, pool_caps, count)]
                _occupy(matching, rows, 1)
        _seat(self.draft, job, index, rows)

    def _off_set_aside_nodes(self, job: DraftJob, caps: Ints, units: int) -> Ints:
        """A job that starts keeps off nodes that are set aside if it can, to spare itself stepping aside later."""
        set_aside = self.draft.quotas and self.draft.quotas.set_aside
        if not set_aside or job.demand.job not in self.draft.decided.started:
            return caps
        elsewhere = caps * ~self.room.mask(self.room.bits(set_aside.nodes))
        return elsewhere if elsewhere.sum() >= units else caps

    def _held(self, task: Task) -> Ints:
        """How many workers a task has on each node."""
        (job, index), tags = task, _need_of(task).tags
        # A task of a hundred thousand shards is often the only one of its kind, and then has been counted.
        if job.counts[index] and job.counts[index] + self.gains[task] == self.room.floating_booked[tags]:
            return self.room.floating_seated[tags]
        return np.bincount(job.rows(index), minlength=self.room.size)

    def _make_way(self, pools: Pools) -> None:
        """Stop the workers without which others can't start: a flow from starts, through pools, to peers.

        A peer costs nothing if it is idle or among a shrinking task's highest slots, a little if such a
        task must give a lower slot for it, and more than any of that if a worker must step aside.
        """
        network, growth = Network(), self._growth()
        may_step_aside: list[tuple[Edge, Tags, int]] = []
        may_leave: list[tuple[Edge, Edge, Task, Ints]] = []
        for pool, idle in enumerate(pools.sums(self.room.columns[Column.IDLE])):
            network.connect(pool, "peers", idle)
        for tags, serving in pools.serving.items():
            network.connect("starts", tags, growth[tags])
            seated = pools.sums(self.room.floating_seated[tags]) if tags in self.room.floating_seated else None
            for pool in serving:
                network.connect(tags, pool, UNBOUNDED)
                if seated and seated[pool]:
                    seated_here: Hashable = (pool, tags)
                    network.connect(pool, seated_here, seated[pool])
                    may_step_aside.append((network.connect(seated_here, tags, UNBOUNDED, cost=UNBOUNDED), tags, pool))
        for task, gain in self.gains.items():
            if gain < 0:
                network.connect(task, "peers", -gain)
                slots = task[0].slots(task[1])
                pool_of = pools.of_row[task[0].seats[task[1]][slots] >> PEER_BITS]
                highest = Counter[int](pool_of[:-gain].tolist())
                for pool in sorted(set[int](pool_of.tolist())):
                    seated_here = (pool, _need_of(task).tags)
                    here = slots[pool_of == pool]
                    free = network.connect(seated_here, task, highest[pool])
                    lower = network.connect(seated_here, task, len(here) - highest[pool], cost=1)
                    may_leave.append((free, lower, task, here))
        network.saturate("starts", "peers")
        for free, lower, task, slots in may_leave:
            self._stop(task, slots[: free.flow + lower.flow].tolist())
        for edge, tags, pool in may_step_aside:
            if edge.flow:
                self._step_aside(tags, where(self.room.floating_seated[tags] * (pools.of_row == pool)), edge.flow)

    def _step_aside(self, tags: Tags, rows: Ints, count: int) -> None:
        chosen: dict[Task, list[int]] = {}
        for row in map(int, rows):
            here = [worker for worker, needs in self._on(row) if needs == tags][-count:]
            for worker in here:
                chosen.setdefault(self._task(worker), []).append(worker.slot)
            if not (count := count - len(here)):
                break
        for task, slots in chosen.items():
            self._stop(task, slots)


def _occupy(matching: Matching, rows: list[int], change: int) -> None:
    pool_of = matching.pools.of_row.data
    for row in rows:
        matching.resize(pool_of[row], -change)
