"""A job in a draft: how many units each of its lanes has, and their keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints, Mask, counting_up, ints, where
from ..model.demand import MAX_TASKS
from ..model.lanes import Lane, Need
from ..model.machine import Devices
from ..model.schedule import GAP, PEER_BITS, ScheduledJob
from ..model.task import Sizing
from ..nodes.room import Room
from .job_order import JobOrder
from .running_table import NO_GIVE, NO_WANT, RunningTable
from .task_order import TaskOrder, task_keys

NEW = -1
"""The slot of a unit that is booked, and not yet seated."""
_FEW_COMPARISONS = 128
"""Up to so many, comparing workers with each of a job's lanes is faster than sorting all of its workers."""


class Spot(NamedTuple):
    """Where one unit of a fixed lane stands."""

    row: int
    devices: Devices
    slot: int = NEW


class DraftJob:
    """One job, while a draft is working on it."""

    __slots__ = (
        "_job_order",
        "age",
        "backlog",
        "counts",
        "demand",
        "kept",
        "lanes",
        "number",
        "rank",
        "row",
        "seats",
        "survivors",
    )

    def __init__(self, scheduled: ScheduledJob, job_order: JobOrder, row: int | None) -> None:
        self.demand, self.number, self.rank = scheduled.demand, scheduled.number, scheduled.rank
        self.age, self.backlog, self.row = scheduled.age, scheduled.backlog, row
        """The job's first row in the running table, while it runs."""
        self.seats, self.counts = list(scheduled.seats), list(scheduled.counts)
        """What is seated. The lanes say what is granted, and seating closes the gap."""
        self.kept, self.survivors = scheduled.counts, sum(scheduled.counts)
        """The workers that ties favour: by task, and in all."""
        self._job_order = job_order
        self.lanes = [DraftLane(self, lane) for lane in self.demand.lanes]

    def favour(self, counts: tuple[int, ...]) -> None:
        """From now on, ties favour so many workers of each task."""
        self.kept, self.survivors = counts, sum(counts)
        for lane in self.lanes:
            lane.forget_task_keys()

    def granted(self) -> tuple[int, ...]:
        """By task."""
        if len(self.lanes) == 1:
            return tuple(self.lanes[0].task_counts())
        counts = self.counts.copy()
        for lane in self.lanes:
            for task, count in zip(lane.tasks, lane.task_counts(), strict=True):
                counts[task] = count
        return tuple(counts)

    @property
    def is_short(self) -> bool:
        return any(lane.units < lane.low for lane in self.lanes)

    @property
    def has_lost_immovable_worker(self) -> bool:
        return any(lane.dropped and self.demand.tasks[task].immovable for lane in self.lanes for task in lane.tasks)

    def missing(self) -> list[tuple[DraftLane, int]]:
        """The asks that would bring it to its minimum."""
        return [(lane, lane.low - lane.units) for lane in self.lanes if lane.units < lane.low]

    def key(self, lane: DraftLane, unit: int) -> int:
        """The key of a lane's `unit`-th unit, which is above its minimum."""
        position = unit * lane.need.peers
        if len(self.lanes) > 1:
            position += self._others_before(lane, lane.task_order.edges(unit)[1], self._edges())
        return self.key_at(position, lane.need.peers)

    def key_at(self, position: int, peers: int = 1) -> int:
        """The key of a unit that has so many of the job's workers before it."""
        return self._job_order.extra_key(self.demand.percentage, self.rank or 0, position, peers, self.survivors)

    def extras_in_order(self) -> tuple[Ints, Ints]:
        """The lane and the task key of each of its extras, from the first to the last."""
        runs = [
            (index, task, weight, low, count - low, self.kept[task])
            for index, lane in enumerate(self.lanes)
            if lane.extras
            for (task, low, _, weight), count in zip(lane.bounds, lane.task_counts(), strict=False)
        ]
        table = ints(runs).reshape(-1, 6).T
        lanes, tasks, weights, lows, _, kept = table.repeat(table[4], axis=1)
        ordinals = lows + counting_up(table[4])
        keys = task_keys(tasks, weights, ordinals, ordinals >= kept)
        order = keys.argsort(kind="stable")
        return lanes.take(order), keys.take(order)

    def keys_of_extras(self, lanes: Ints, behind: Ints) -> Ints:
        """By the index of each one's lane, and the number of that lane's extras that come after it."""
        pairs, pair_of = np.unique(behind * MAX_TASKS + lanes, return_inverse=True)
        if len(pairs) * len(self.lanes) <= _FEW_COMPARISONS:
            units = ((self.lanes[pair % MAX_TASKS], pair // MAX_TASKS) for pair in map(int, pairs))
            return ints([self.key(lane, lane.units - 1 - later) for lane, later in units]).take(pair_of)
        owners, peers = self.extras_in_order()[0], self.lanes[0].need.peers
        by_lane = owners.argsort(kind="stable")
        places = by_lane.take(owners.take(by_lane).searchsorted(lanes, "right") - 1 - behind)
        percentage, rank, unit, kept = np.full(
            (len(lanes), 4), (self.demand.percentage, self.rank or 0, peers, self.survivors)
        ).T
        return self._job_order.extra_key(percentage, rank, self.within_minimum + places * peers, unit, kept)

    @property
    def within_minimum(self) -> int:
        """How many of its workers are no extras."""
        return sum([(lane.units - lane.extras) * lane.need.peers for lane in self.lanes])

    def post(self, running: RunningTable) -> bool:
        """Bring the job's rows in the running table up to date. Returns whether it is below its minimum."""
        short = False
        for lane in self.lanes:
            short |= lane.units < lane.low
        positions = self._positions() if len(self.lanes) > 1 else None
        key, percentage, rank, survivors = (
            self._job_order.extra_key,
            self.demand.percentage,
            self.rank or 0,
            self.survivors,
        )
        for index, lane in enumerate(self.lanes):
            lane.posted, lane.moved, peers = lane.units, False, lane.need.peers
            held, want, give = lane.units * peers, NO_WANT, NO_GIVE
            last, following = positions[index] if positions else (held - peers, held)
            if lane.units < lane.high and lane.can_grow and not short:
                want = key(percentage, rank, following, peers, survivors)
            if lane.units > lane.low and lane.can_have_extras:
                give = key(percentage, rank, last, peers, survivors)
            running.post((self.row or 0) + index, held, want, give)
        return short

    def _positions(self) -> Sequence[Sequence[int]]:
        """For each lane, how many of the job's workers come before its last extra, and before its next one."""
        edges = self._edges()
        if 2 * len(self.lanes) ** 2 > _FEW_COMPARISONS:
            return (self.within_minimum + self.extras_in_order()[1].searchsorted(ints(edges))).tolist()
        return [
            (
                lane.units - 1 + self._others_before(lane, last, edges) if last >= 0 else 0,
                lane.units + self._others_before(lane, following, edges) if lane.low <= lane.units < lane.high else 0,
            )
            for lane, (last, following) in zip(self.lanes, edges, strict=True)
        ]

    def _edges(self) -> list[tuple[int, int]]:
        return [lane.edges() for lane in self.lanes]

    def _others_before(self, lane: DraftLane, task_key: int, edges: list[tuple[int, int]]) -> int:
        """How many workers of the job's other lanes come before a task key."""
        count = 0
        for other, (last, _) in zip(self.lanes, edges, strict=True):
            if other is not lane:
                count += other.units if last < task_key else other.task_order.served_before(task_key)
        return count

    def need_of(self, task: int) -> Need:
        return self.lanes[self.demand.lane_of[task]].need

    def slots(self, task: int) -> Ints:
        """A task's seated slots, highest first."""
        return where(self.seats[task] != GAP)[::-1]

    def rows(self, task: int) -> Ints:
        """The row of each of a task's seated workers, by slot."""
        seats = self.seats[task]
        return (seats if len(seats) == self.counts[task] else seats[seats != GAP]) >> PEER_BITS

    def commit(self) -> ScheduledJob:
        return ScheduledJob(
            demand=self.demand,
            number=self.number,
            rank=self.rank,
            seats=tuple(self.seats),
            counts=tuple(self.counts),
            age=self.age,
            backlog=self.backlog,
        )


class DraftLane:
    __slots__ = (
        "_task_order",
        "added",
        "bounds",
        "can_grow",
        "can_have_extras",
        "dropped",
        "high",
        "job",
        "low",
        "moved",
        "need",
        "posted",
        "reached",
        "regrowths",
        "sizing",
        "streak",
        "tasks",
        "units",
    )

    def __init__(self, job: DraftJob, lane: Lane) -> None:
        self.job, self.bounds = job, lane.bounds
        self.need, self.tasks, self.low, self.high = lane.need, lane.tasks, lane.low, lane.high
        self.sizing, self.can_grow, self.can_have_extras = lane.sizing, lane.can_grow, lane.can_have_extras
        peers = job.survivors if len(lane.tasks) == len(job.kept) else sum([job.kept[i] for i in lane.tasks])
        self.units = self.posted = peers // lane.need.peers
        """What it is granted, and what the running table knows of."""
        self.moved = False
        """Whether a fixed unit has come or gone since the tables were told."""
        self._task_order: TaskOrder | None = None
        self.added: list[Spot] = []
        """Of a fixed lane, the units booked but not yet seated."""
        self.dropped: dict[int, Spot] = {}
        """Of a fixed lane, the units given up but still seated, by slot."""
        self.streak = 0
        """How often the lane has grown lately, from which its next stride follows."""
        self.reached, self.regrowths = 0, 0
        """Its units when it last grew, and how often it has grown again after shrinking."""

    @property
    def extras(self) -> int:
        return max(0, self.units - self.low) if self.can_have_extras else 0

    @property
    def desired(self) -> int:
        """How many of the units that it holds are above its minimum, and no extras."""
        return 0 if self.sizing is Sizing.ELASTIC else max(0, self.units - self.low)

    def unplaced(self, room: Room) -> int:
        """How many more units a lane with desired ones lacks."""
        missing = 0 if self.sizing is Sizing.ITEMS else self.high - self.units
        return min(missing, room.open_to(self.need).bit_count()) if self.sizing is Sizing.PER_NODE else missing

    @property
    def task_order(self) -> TaskOrder:
        if self._task_order is None:
            self._task_order = TaskOrder(self.bounds, self.job.kept)
        return self._task_order

    @property
    def row(self) -> int:
        """In the running table, while its job runs."""
        return (self.job.row or 0) + self.job.lanes.index(self)

    def edges(self) -> tuple[int, int]:
        """The task keys of its last extra worker and of its next one, or -1 where it has none."""
        if self.units < self.low or not self.can_grow:
            return -1, -1
        last, following = self.task_order.edges(self.units)
        return last if self.can_have_extras else -1, following

    def forget_task_keys(self) -> None:
        self._task_order = None

    def task_counts(self) -> Sequence[int]:
        return self.task_order.counts(self.units) if len(self.bounds) > 1 else (self.units,) * len(self.tasks)

    def spot(self, room: Room, slot: int) -> Spot:
        """Where a seated unit stands. The workers of a colocated set have equal slots."""
        row, devices = 0, set[int]()
        for task in self.tasks:
            row, peer = divmod(self.job.seats[task].item(slot), 1 << PEER_BITS)
            worker = room.workers(row)[peer] if self.need.gpu else None
            devices.update(worker.devices if worker else ())
        return Spot(row, tuple(sorted(devices)), slot)

    def spots(self, room: Room, nodes: Mask | None = None) -> Iterator[Spot]:
        """A fixed lane's units on `nodes`, the cheapest to give up first: new ones, then high slots."""
        yield from (spot for spot in self.added[::-1] if nodes is None or nodes[spot.row])
        slots = self.job.slots(self.tasks[0])
        if nodes is not None:
            slots = slots[nodes[self.job.seats[self.tasks[0]][slots] >> PEER_BITS]]
        yield from (self.spot(room, slot) for slot in map(int, slots) if slot not in self.dropped)

    def spot_on(self, room: Room, row: int) -> Spot | None:
        """The first of `spots` on one node."""
        return next(self.spots_on(room, row), None)

    def spots_on(self, room: Room, row: int) -> Iterator[Spot]:
        yield from (spot for spot in reversed(self.added) if spot.row == row)
        job, task = self.job.demand.job, self.tasks[0]
        slots = [worker.slot for worker in room.workers(row) if worker and worker.task == task and worker.job == job]
        yield from (self.spot(room, slot) for slot in sorted(slots, reverse=True) if slot not in self.dropped)

    def rows(self) -> Ints:
        """The row of each unit that a fixed lane holds."""
        seats = self.job.seats[self.tasks[0]]
        kept = seats != GAP
        if self.dropped:
            kept[list(self.dropped)] = False
        seated: Ints = seats[kept] >> PEER_BITS
        return np.concatenate([seated, ints([spot.row for spot in self.added])]) if self.added else seated


Asks = Sequence[tuple[DraftLane, int]]
"""Lanes of one job, each with a number of units."""
