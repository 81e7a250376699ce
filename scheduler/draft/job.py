"""A job in a draft: how many units each of its lanes is granted, and where those stand.

What is granted changes with every booking. What is seated changes only when workers really stop or start.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints, Mask, ints, where
from ..model.lanes import Lane
from ..model.machine import Devices
from ..model.schedule import GAP, PEER_BITS, ScheduledJob
from ..model.task import Sizing
from ..nodes.room import Room
from .job_order import JobOrder
from .task_order import TaskOrder

NEW = -1
"""The slot of a unit that is booked, and not yet seated."""


class Spot(NamedTuple):
    """Where one unit of a fixed lane stands."""

    row: int
    devices: Devices
    slot: int = NEW


class DraftJob:
    """One job, while a draft is working on it."""

    __slots__ = (
        "age",
        "backlog",
        "counts",
        "demand",
        "job_order",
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
        self.age, self.backlog = scheduled.age, scheduled.backlog
        self.row = row
        """The job's first row in the running table, while it runs."""
        self.seats, self.counts = list(scheduled.seats), list(scheduled.counts)
        """What is seated. The lanes say what is granted, and seating closes the gap."""
        self.kept, self.survivors = scheduled.counts, sum(scheduled.counts)
        """The workers that ties favour: by task, and in all."""
        self.job_order = job_order
        self.lanes = [DraftLane(self, lane) for lane in self.demand.lanes]

    def favour(self, counts: tuple[int, ...]) -> None:
        """From now on, ties favour so many workers of each task."""
        self.kept, self.survivors = counts, sum(counts)
        for lane in self.lanes:
            lane.forget_task_keys()

    def granted(self) -> tuple[int, ...]:
        """How many workers each task is granted."""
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

    def lane_of(self, task: int) -> DraftLane:
        return self.lanes[self.demand.lane_of[task]]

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
    """One lane of a `DraftJob`."""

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
        """The units of a fixed lane that are booked but not yet seated."""
        self.dropped: dict[int, Spot] = {}
        """The units of a fixed lane that are given up but still seated, by slot."""
        self.streak = 0
        """Only for rules 1: how often the lane has grown lately, from which its next stride follows."""
        self.reached, self.regrowths = 0, 0
        """Only for rules 1: its units when it last grew, and how often it has grown again after shrinking."""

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
        """Its row in the running table, while its job runs."""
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
