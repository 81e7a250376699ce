"""Booking units in the room that is free: all that a job asks for, or nothing and a `Lack`."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints, Mask, everything, zeros
from ..draft.cap import Cap
from ..draft.draft import Draft
from ..draft.job import Asks, DraftJob, DraftLane, Spot
from ..model.demand import Age, Demand
from ..model.lanes import Need
from ..model.schedule import Column, Fleet, Schedule, ScheduledJob
from ..model.task import Placement, Sizing
from ..nodes.efficiency import FULLEST, efficiency
from ..nodes.strategies import Batch, Strategy
from ..nodes.tag_matching import Matching, Shortage

_ORDERS_TRIED = 4
_DRIVER_TRIES = 32
"""With one batch of executors on whole GPUs, the first node that passes the filter always works."""


class Lack(NamedTuple):
    """Why units could not be booked: they ask for `want`, and there is room for `have`.

    With a `shortage`, those are peers, for which floating workers compete. Without one, they are units of
    the fixed `need`, for which the nodes have no more room. With a `cap`, the nodes were not even looked at.
    """

    need: Need
    want: int
    have: int
    shortage: Shortage | None = None
    cap: Cap | None = None


def place(draft: Draft, asks: Asks) -> Lack | None:
    """Check the queue's limits, count the floating units, and then find nodes for the fixed ones."""
    if draft.quotas and (cap := draft.quotas.cap(asks)):
        lane, units = asks[0]
        return Lack(lane.need, want=units, have=0, cap=cap)
    checkpoint = draft.checkpoint()
    fixed: list[tuple[DraftLane, int]] = []
    for lane, units in asks:
        if lane.need.floats:
            draft.give(lane, units)
        else:
            fixed.append((lane, units))
    if len(fixed) < len(asks) and (shortage := draft.room.shortage()):
        short = [ask for ask in asks if ask[0].need.floats and ask[0].need.tags in shortage.needs]
        want = sum([units for _, units in short])
        lack = Lack(short[0][0].need, want=want, have=want - shortage.peers, shortage=shortage)
    else:
        lack = _book_fixed(draft, fixed) if fixed else None
    if lack is not None:
        draft.roll_back(checkpoint)
    return lack


def try_when_empty(draft: Draft, demand: Demand, rows: Ints | None = None) -> Draft | Lack:
    """Book a job's minimum as if nothing else ran, and there were no queues, and no other nodes than these."""
    return try_in(draft.room.emptied(rows), type(draft), demand)


def never_fits(draft: Draft, demand: Demand) -> bool:
    """Whether a job's minimum would not fit even the empty cluster."""
    return isinstance(try_when_empty(draft, demand), Lack)


def try_in(fleet: Fleet, kind: type[Draft], demand: Demand) -> Draft | Lack:
    """Book a job's minimum in a new draft that has this room, and no jobs or queues."""
    trial = kind(Schedule(fleet=fleet))
    job = DraftJob(ScheduledJob.waiting(demand, number=0, age=Age(0, 0)), trial.job_order, row=None)
    return place(trial, job.missing()) or trial


def _book_fixed(draft: Draft, asks: Asks) -> Lack | None:
    asks = [(lane, units - _retake_dropped(draft, lane, units)) for lane, units in asks]
    asks = [ask for ask in asks if ask[1]]
    lack = None
    for staying in _staying(draft) if asks else ():
        if (lack := _Packer(draft, asks, staying).pack()) is None:
            break
    return lack


def _retake_dropped(draft: Draft, lane: DraftLane, units: int) -> int:
    """Take back spots given up earlier in this draft, whose workers then never stop."""
    before, spots = lane.units, [spot for _, spot in sorted(lane.dropped.items())]
    for spot in _open_to_new_workers(draft, lane, spots) if spots and lane.sizing is Sizing.ITEMS else spots:
        if lane.units - before < units:
            retake(draft, lane, spot)
    return lane.units - before


def _open_to_new_workers(draft: Draft, lane: DraftLane, spots: list[Spot]) -> list[Spot]:
    """An array's next item is a new worker, even in the slot of the last."""
    nodes, closed_gpus = draft.room.could_hold(lane.need), draft.room.closed_gpus
    return [spot for spot in spots if nodes[spot.row] and not {*spot.devices} & {*closed_gpus.get(spot.row, ())}]


def retake(draft: Draft, lane: DraftLane, spot: Spot) -> bool:
    """Book exactly this spot, if it is still free."""
    if not draft.room.has_room(spot.row, lane.need, spot.devices) or (draft.quotas and draft.quotas.cap([(lane, 1)])):
        return False
    checkpoint = draft.checkpoint()
    draft.give_spot(lane, spot)
    if draft.room.shortage() is None:
        return True
    draft.roll_back(checkpoint)
    return False


def _staying(draft: Draft) -> Iterator[Ints]:
    """How many floating workers each try leaves on each node: all, then those of lanes not shrinking, then none."""
    room = draft.room
    seated = room.columns[Column.OPEN] - room.columns[Column.IDLE]
    yield seated
    if not seated.any():
        return
    leaving = [
        job.rows(task)
        for job in draft.touched.values()
        for lane in job.lanes
        if lane.need.floats and lane.units < sum(job.counts[task] for task in lane.tasks)
        for task in lane.tasks
    ]
    if leaving:
        yield seated - np.bincount(np.concatenate(leaving), minlength=room.size)
    yield zeros(room.size)


class _Packer:
    """Books the fixed lanes of one job by its placement: the zone, then the driver, then each batch.

    A *batch* is the units of one ask. If the job has a driver (`Demand.has_driver`), its other tasks are *executors*.
    """

    def __init__(self, draft: Draft, asks: Asks, staying: Ints) -> None:
        self.draft, self.room, self.asks, self.staying = draft, draft.room, asks, staying
        self.job = asks[0][0].job
        self.placement = self.job.demand.placement

    def pack(self) -> Lack | None:
        if self.placement.prefers_one_zone:
            lack = self._in_best_zone()
            if lack is None or self.placement.needs_one_zone:
                return lack
        return self._within(None)

    def _in_best_zone(self) -> Lack | None:
        """In the zone that the job is in already, or else in the one whose nodes it would fill best."""
        zone_of = self.room.columns[Column.ZONE]
        if len(self.room.zones) < 2:
            return self._within(None)
        own_zones = np.unique(zone_of[np.concatenate([lane.rows() for lane in self.job.lanes])])
        if len(own_zones) > 1:
            return self._within(None)
        zones: list[int] = own_zones.tolist() or self.room.zones_in_join_order()
        best: tuple[Fraction, int] | None = None
        lacks: list[Lack] = []
        for zone in zones:
            checkpoint = self.draft.checkpoint()
            if lack := self._within(self.room.in_zone(zone)):
                lacks.append(lack)
                continue
            rows = Counter(spot.row for _, _, spot in self.draft.journal[checkpoint:] if spot)
            score = sum((units * self._fullness(row) for row, units in rows.items()), Fraction())
            self.draft.roll_back(checkpoint)
            if best is None or score > best[0]:
                best = score, zone
        if best is None:
            return min(lacks, key=lambda lack: (lack.shortage is None, lack.want - lack.have))
        return self._within(self.room.in_zone(best[1]))

    def _fullness(self, row: int) -> Fraction:
        return efficiency(self.room.hosts[row].machine, row, self.room.free)[FULLEST]

    def _within(self, nodes: Mask | None) -> Lack | None:
        """On these nodes, or with None on any. A driver takes the first node that leaves room for the executors."""
        (first, _), *executors = self.asks
        if not self.job.demand.has_driver or first.tasks != (0,):
            return self._batches(self.asks, nodes)
        caps = self._caps(first.need, nodes)
        order = self.room.order[caps[self.room.order] > 0]
        roomy = order[self._leaves_room(first.need, executors, nodes)[order]]
        lack = Lack(first.need, want=1, have=0)
        # Where no node leaves room, one is tried all the same, to learn what the executors lack.
        for row in islice(roomy if len(roomy) else order[:1], _DRIVER_TRIES):
            checkpoint = self.draft.checkpoint()
            elsewhere = self._batch(first, 1, caps * (self.room.columns[Column.POSITION] >= self._position(row)))
            if (lack := elsewhere or self._batches(executors, nodes)) is None:
                break
            self.draft.roll_back(checkpoint)
        return lack

    def _position(self, row: int) -> int:
        return self.room.columns[Column.POSITION].item(row)

    def _leaves_room(self, driver: Need, executors: Asks, nodes: Mask | None) -> Mask:
        """The nodes on which a driver might leave room for each batch of executors."""
        roomy = everything(self.room.size)
        taken = dict(driver.resources)
        for lane, units in executors:
            caps = self._caps(lane.need, nodes)
            beside = np.minimum(caps, self.room.columns[Column.OPEN] - self.staying - 1)
            for name, amount in lane.need.resources:
                if name in self.room.free:
                    beside = np.minimum(beside, (self.room.free[name] - taken.get(name, 0)) // amount)
            roomy &= caps.sum() - caps + beside >= units
        return roomy

    def _caps(self, need: Need, nodes: Mask | None) -> Ints:
        caps = self.room.caps(need, np.maximum(self.room.columns[Column.OPEN] - self.staying, 0))
        return caps if nodes is None else caps * nodes

    def _batches(self, asks: Asks, nodes: Mask | None) -> Lack | None:
        """Book the asks in order. One that fails is moved to the front, since another may have taken its only room."""
        order, lacks = list(asks), list[Lack]()
        while (failure := self._in_order(order, nodes)) is not None:
            index, lack = failure
            lacks.append(lack)
            if index == 0 or len(lacks) == min(len(order), _ORDERS_TRIED):
                return lacks[0]
            order.insert(0, order.pop(index))
        return None

    def _in_order(self, asks: Asks, nodes: Mask | None) -> tuple[int, Lack] | None:
        checkpoint = self.draft.checkpoint()
        for index, (lane, units) in enumerate(asks):
            if lack := self._batch(lane, units, self._caps(lane.need, nodes)):
                self.draft.roll_back(checkpoint)
                return index, lack
        return None

    def _batch(self, lane: DraftLane, units: int, caps: Ints) -> Lack | None:
        """Book one ask within `caps`, so that every floating worker still has a peer somewhere."""
        need, have = lane.need, int(caps.sum())
        if have < units:
            return Lack(need, want=units, have=have)
        checkpoint = self.draft.checkpoint()
        self._book(lane, units, caps)
        if self.room.shortage() is None:
            return None
        self.draft.roll_back(checkpoint)
        allotted = allot(self.room.matching, caps, units, need.peers)
        if isinstance(allotted, Shortage):
            peers = units * need.peers
            return Lack(need, want=peers, have=peers - allotted.peers, shortage=allotted)
        for pool_caps, pool_units in allotted:
            self._book(lane, pool_units, pool_caps)
        return None

    def _book(self, lane: DraftLane, units: int, caps: Ints) -> None:
        strategy = strategy_for(self.draft, self.job, lane.tasks[0])
        held = np.bincount(lane.rows(), minlength=self.room.size)
        batch, gpu = Batch(self.room, lane.need, held, self.draft.gpu_requests), lane.need.gpu
        for row in strategy.rows(batch, caps, units):
            self.draft.give_spot(lane, Spot(row, strategy.devices(batch, row) if gpu else ()))


def strategy_for(draft: Draft, job: DraftJob, task: int) -> Strategy:
    """A driver takes the first node that will do."""
    return draft.strategies[Placement.TIGHTLY_PACK if task == 0 and job.demand.has_driver else job.demand.placement]


def allot(matching: Matching, caps: Ints, units: int, peers: int) -> list[tuple[Ints, int]] | Shortage:
    """Split a batch over the pools so that the matching's workers still fit: each pool's caps and units."""
    pools = matching.pools
    granted: dict[int, int] = {}
    spared = 0
    for pool, cap in enumerate(pools.sums(caps)):
        if most := min(cap, units - sum(granted.values())):
            room = matching.room_in(pool, most * peers)
            granted[pool], spared = room // peers, spared + room
            matching.resize(pool, -granted[pool] * peers)
    shortage = None
    if sum(granted.values()) < units:
        matching.shortage()
        shortage = matching.obstacle(granted, max(1, units * peers - spared))
    for pool, count in granted.items():
        matching.resize(pool, count * peers)
    return shortage or [(caps * (pools.of_row == pool), count) for pool, count in granted.items() if count]
