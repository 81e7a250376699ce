"""A promised start for the job that holds, and the room that others may use without delaying it.

Running jobs are taken to end at their time limits, which they can't pass. Wherever the future is in doubt, the room is
taken to stay in use: a promise may be later than it need be, and should never be too early.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from ..base.arrays import HIGHEST, Ints, Mask, sealed, sums_before, sums_by, where, zeros
from ..draft import gpu_table
from ..draft.draft import Draft
from ..draft.job import Asks
from ..draft.offer import COUNT, NODE
from ..draft.quotas import Quotas
from ..draft.running_table import LOW, NEED, SIZING, UNIT
from ..model.demand import Demand, JobScheduler
from ..model.lanes import floating
from ..model.machine import GPU, WHOLE
from ..model.queues import AMOUNTS, UNSET, ends_in
from ..model.schedule import Column, Fleet, Promise
from ..model.task import Sizing
from ..placing.acquire import Donors, acquire
from ..placing.place import Lack, try_in

AT_ONCE = 0


def promise_for(draft: Draft, quotas: Quotas, holder: Demand) -> Promise | None:
    """The earliest start that the holder can be promised. None if a job that is in the way has no time limit."""
    if not (ends_in(draft.running.traits)[draft.running.held > 0] < UNSET).any():
        return None
    future = _Future(draft, quotas, holder)
    if not (times := future.hopeful_times()):
        return None
    start, booked = times[0], future.book_at(times[0])
    if booked is None:
        index = bisect_left(times, True, lo=1, key=lambda time: future.book_at(time) is not None)
        if index == len(times) or (booked := future.book_at(start := times[index])) is None:
            return None
    nodes = {draft.room.hosts[spot.row].machine.name for _, _, spot in booked.journal if spot}
    return Promise(job=holder.job, nodes=tuple(sorted(nodes)), start=start)


def acquire_in_spare_room(
    promise: Promise, quotas: Quotas, draft: Draft, asks: Asks, tiers: Sequence[Donors]
) -> Lack | None:
    """`acquire` for a job that may outlast the promise, so that the holder still fits then."""
    holder, checkpoint = draft.jobs[promise.job].demand, draft.checkpoint()
    if booked := _Future(draft, quotas, holder).book_at(promise.start):
        with draft.room.limited_to(booked.room):
            if lack := acquire(draft, asks, tiers):
                return lack
        # That limit knows nothing of floating workers, or of what several lanes take together.
        if _Future(draft, quotas, holder).book_at(promise.start):
            return None
    draft.roll_back(checkpoint)
    lane, units = asks[0]
    return Lack(lane.need, want=units, have=units - 1)


class _Future:
    """When the room that is in use comes free for the holder. What a waiting job has just booked never does."""

    def __init__(self, draft: Draft, quotas: Quotas, holder: Demand) -> None:
        self._draft, self._tree, self._holder = draft, quotas.tree, holder
        running = draft.running
        is_array, units = running.table[SIZING] == Sizing.ITEMS, running.held // running.table[UNIT]
        self._amounts = running.traits[AMOUNTS:]
        # Each lane has two shares, its minimum and the rest, which may leave at different times.
        self._minimums = np.minimum(units, np.where(is_array, 1, running.table[LOW] // running.table[UNIT]))
        self._rests = units - self._minimums
        self._ends = ends_in(running.traits)
        # No item says how long it takes. Were they to end with their job, the holder would wait for the whole array.
        self._rest_ends = np.where(is_array, HIGHEST, self._ends * self._keep_their_extras())

    def _keep_their_extras(self) -> Ints:
        """1 for the lanes with extras that may not give way to the holder, and otherwise 0."""
        tree, leaves = self._tree, self._draft.running.leaves
        leaf = tree.leaf(self._holder.terms)
        has_other_guarantor = tree.nearest_guarantors.take(leaves) != tree.nearest_guarantors[leaf]
        guaranteed = tree.is_guarded.take(leaves) & has_other_guarantor
        come_first = (leaves == leaf) & (self._draft.job_scheduler is JobScheduler.GREEDY)
        return (guaranteed | come_first).astype(np.int64)

    def hopeful_times(self) -> list[int]:
        """The times at which room comes free, from the first at which the whole cluster has enough of everything."""
        times, units = np.concatenate([self._ends, self._rest_ends]), np.concatenate([self._minimums, self._rests])
        shares = where((units > 0) & (times < UNSET))
        shares = shares.take(times.take(shares).argsort(kind="stable"))
        freed = np.tile(self._amounts, 2).take(shares, axis=1) * units.take(shares)
        free = [[self._draft.room.unbooked(name)] for name in self._tree.resources]
        wanted = [[amount] for amount in self._tree.vector(self._holder.request)]
        is_enough = (np.hstack([free, freed]).cumsum(axis=1) >= wanted).all(axis=0)
        return np.unique(np.concatenate([[AT_ONCE], times.take(shares)])[is_enough]).tolist()

    def book_at(self, time: int) -> Draft | None:
        """A draft of the room at that time with the holder in it, if it fits."""
        booked = try_in(self._fleet_at(time), type(self._draft), self._holder)
        return None if isinstance(booked, Lack) else booked

    def _fleet_at(self, time: int) -> Fleet:
        room, needs = self._draft.room, self._draft.running.table[NEED]
        gone = self._minimums * (self._ends <= time) + self._rests * (self._rest_ends <= time)
        floating_booked = {
            tags: staying
            for tags, count in room.floating_booked.items()
            if (staying := count - int(gone[needs == floating(tags).key].sum()))
        }
        units = self._draft.all_units
        lanes, nodes, counts = units.rows_in(self._draft.running), units.table[NODE], units.table[COUNT]
        leaving = self._leaving_by(time, lanes=lanes, nodes=nodes, counts=counts, minimums=self._minimums)
        peers, *freed = (sums_by(nodes, amounts.take(lanes) * leaving, room.size) for amounts in self._amounts)
        free = {
            name: sealed(room.free[name] + more) for name, more in zip(self._tree.resources[1:], freed, strict=True)
        }
        empty, open_peers = room.emptied(), sealed(room.columns[Column.OPEN] + peers)
        columns = {**empty.columns, Column.OPEN: open_peers, Column.IDLE: open_peers}
        if GPU in free:
            columns[Column.DEVICES] = self._devices_at(time, empty)
        return evolve(empty, columns=columns, free=free, floating_booked=floating_booked)

    def _leaving_by(self, time: int, *, lanes: Ints, nodes: Ints, counts: Ints, minimums: Ints) -> Ints:
        """How much of each count has left by then. A count is of one lane on one node, and `minimums` is by lane."""
        # A lane gives up its newest nodes first, so its minimum is on the oldest.
        positions: Ints = self._draft.room.columns[Column.POSITION].take(nodes)
        order = np.lexsort((positions, lanes))
        on_older_nodes = zeros(len(counts))
        on_older_nodes[order] = sums_before(counts.take(order), lanes.searchsorted(lanes))
        of_minimum = (minimums.take(lanes) - on_older_nodes).clip(0, counts)
        minimum_has_left, rest_has_left = self._ends.take(lanes) <= time, self._rest_ends.take(lanes) <= time
        return of_minimum * minimum_has_left + (counts - of_minimum) * rest_has_left

    def _devices_at(self, time: int, empty: Fleet) -> Ints:
        """What is free on each GPU."""
        draft, table = self._draft, self._draft.gpus.table
        lanes, nodes, devices = draft.gpus.rows_in(draft.running), table[gpu_table.NODE], table[gpu_table.DEVICE]
        requests: Ints = self._amounts[self._tree.resources.index(GPU)]
        is_open = empty.columns[Column.DEVICES] > 0

        def free_without(leaving: Ints | Mask) -> Ints:
            free = draft.room.columns[Column.DEVICES].copy()
            np.add.at(free, (nodes, devices), leaving * np.minimum(requests, WHOLE).take(lanes))
            return free * is_open

        # On one node a lane gives up the emptiest GPU first, and a closed one last, as in `stop_one_on`.
        free = free_without((np.maximum(self._ends, self._rest_ends) <= time).take(lanes))
        kept_first = np.lexsort((-devices, free[nodes, devices], is_open[nodes, devices], lanes))
        minimums, leaving = self._minimums * np.maximum(requests // WHOLE, 1), zeros(len(lanes))
        leaving[kept_first] = self._leaving_by(
            time, lanes=lanes, nodes=nodes.take(kept_first), counts=np.ones_like(lanes), minimums=minimums
        )
        return sealed(free_without(leaving))
