"""A promised start for the job that holds, and the room that others may use without delaying it.

Running jobs are taken to end at their time limits, which they can't pass. Wherever the future is in doubt, the room is
taken to stay in use: a promise may be later than it need be, and should never be too early.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from ..base.arrays import HIGHEST, Ints, sealed, sums_before, sums_by, where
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
        nodes, lanes, leaving, staying = self._fixed_units_at(time)
        peers, *freed = (sums_by(nodes, amounts.take(lanes) * leaving, room.size) for amounts in self._amounts)
        free = {
            name: sealed(room.free[name] + more) for name, more in zip(self._tree.resources[1:], freed, strict=True)
        }
        empty, open_peers = room.emptied(), sealed(room.columns[Column.OPEN] + peers)
        columns = {**empty.columns, Column.OPEN: open_peers, Column.IDLE: open_peers}
        if GPU in free:
            gpus: Ints = self._amounts[self._tree.resources.index(GPU)].take(lanes)
            left, kept = (sums_by(nodes, gpus // WHOLE * units, room.size) for units in (leaving, staying))
            columns[Column.DEVICES] = self._devices(empty, free[GPU], left=left, kept=kept)
        return evolve(empty, columns=columns, free=free, floating_booked=floating_booked)

    def _fixed_units_at(self, time: int) -> tuple[Ints, Ints, Ints, Ints]:
        """For each lane on each node: the node, the lane, and how many units have left by then and how many stay."""
        draft, table = self._draft, self._draft.all_units.table
        lanes = draft.all_units.rows_in(draft.running)
        # A lane gives up its newest nodes first, so its minimum is on the oldest.
        positions: Ints = draft.room.columns[Column.POSITION][table[NODE]]
        order = np.lexsort((positions, lanes))
        nodes, counts = table[NODE].take(order), table[COUNT].take(order)
        of_minimum = (self._minimums.take(lanes) - sums_before(counts, lanes.searchsorted(lanes))).clip(0, counts)
        minimum_has_left, rest_has_left = self._ends.take(lanes) <= time, self._rest_ends.take(lanes) <= time
        leaving = of_minimum * minimum_has_left + (counts - of_minimum) * rest_has_left
        return nodes, lanes, leaving, counts - leaving

    def _devices(self, empty: Fleet, free: Ints, *, left: Ints, kept: Ints) -> Ints:
        """What is free on each GPU, once so many whole ones have been `left` and `kept` on each node.

        No table says which GPUs those are, and it doesn't matter. Nor does any say who shares which GPU, so the shared
        ones stay as they are until all their users have gone.
        """
        now, usable = self._draft.room.columns[Column.DEVICES], empty.columns[Column.DEVICES] > 0
        is_full = usable & (now == 0)
        while_shared = np.where(is_full & (is_full.cumsum(axis=1) <= left[:, None]), WHOLE, now)
        afterwards = WHOLE * (usable & (usable.cumsum(axis=1) > kept[:, None]))
        is_still_shared = empty.total[GPU] - free > kept * WHOLE
        return sealed(np.where(is_still_shared[:, None], while_shared, afterwards))
