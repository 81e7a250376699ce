"""Desired workers: shards above `min_available`, and one worker on each node.

They get room before any extra and any waiting job, and stop no job for it. Once placed they are not extras. They give
way only where their whole job might be stopped, and then no more of them than is needed (`placing/acquire.py`).
"""

from itertools import islice

import numpy as np

from ..admitting.limits import under_the_same_limits
from ..base.arrays import Ints, Mask, where
from ..draft.draft import Draft
from ..draft.job import DraftJob, DraftLane
from ..draft.running_table import NEED, PRIORITY, SIZING, UNPLACED
from ..model.queues import AMOUNTS, ends_in
from ..model.schedule import Promise
from ..model.task import Sizing
from ..placing.acquire import Loan, acquire, rivals
from ..placing.place import Lack
from .draft import OrderedDraft
from .extras import Extras
from .holds import acquire_minding_hold
from .order import Asker
from .turns import Turns


class Desires:
    def __init__(self, draft: OrderedDraft, turns: Turns) -> None:
        self._draft, self._turns = draft, turns

    def first(self) -> DraftLane | None:
        """The lane to serve next: a per-node task, which has no choice of node, then by priority, then the oldest."""
        table = self._draft.running.table
        if not len(rows := table[UNPLACED].nonzero()[0]) or not len(rows := rows[self._turns.in_play().take(rows)]):
            return None
        order = np.lexsort((-table[PRIORITY].take(rows), table[SIZING].take(rows) != Sizing.PER_NODE))
        return self._draft.lane_at(rows.item(order[0]))

    def serve(self, lane: DraftLane) -> bool:
        """Ask for more units, and return whether it got them. If not, it will ask for less, or it sits out."""
        draft = self._draft
        draft.budget.decide(draft, on_nodes=not lane.need.floats)
        units = min(self._turns.stride(lane), lane.unplaced(draft.room), draft.budget.affords(lane))
        asks = [(lane, units)]
        tiers = [Extras(draft, Asker(lane.job, asks, is_minimum=True, is_desired=True))]
        # Shards would not give a held node back. A per-node worker is on every other node as well.
        book = acquire if lane.sizing is Sizing.PER_NODE else acquire_minding_hold
        if book(draft, asks, tiers) is None:
            self._turns.note_success(lane)
            draft.budget.start(lane, units)
            return True
        self._turns.note_failure(lane, units)
        if units == 1:
            self._turns.sit_out(self._no_better_off(lane))
        return False

    def _no_better_off(self, lane: DraftLane) -> Mask:
        """The lanes that would fail too. With the same need and in the same leaf, they have the same donors."""
        running = self._draft.running
        alike: Mask = (running.table[NEED] == lane.need.key) & (running.table[UNPLACED] > 0)
        if self._draft.quotas is None:
            return alike
        alike &= under_the_same_limits(self._draft, [(lane, 1)], running.traits)
        if isinstance(self._draft.quotas.set_aside, Promise):
            alike &= ends_in(running.traits) >= ends_in(running.traits)[lane.row]  # an earlier end may be in time
        return alike & (running.leaves == running.leaves[lane.row])


class OwnShards:
    """A tier of donors for a job that has lost a worker of its minimum: the shards and items that it can spare."""

    def __init__(self, job: DraftJob) -> None:
        self._job, self._most = job, 1

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        """Take twice as many each time, so that the cost follows the lack and not the job's size."""
        most, self._most = self._most, 2 * self._most
        sparing = (lane for lane in self._job.lanes if lane.sizing is not Sizing.PER_NODE and lane.desired)
        return [_take(draft, lane, min(most, lane.desired)) for lane in sparing] or lack


def shed_for_max(draft: OrderedDraft, lack: Lack) -> bool:
    """Bring a queue nearer to its max by the desired units of one lane: of the lowest priority, and then the newest."""
    running, rows = draft.running, rivals(draft, lack)
    rows = rows.take(where(running.table[SIZING].take(rows) != Sizing.ELASTIC))
    priorities: Ints = running.table[PRIORITY].take(rows)
    for row in rows.take(priorities.argsort(kind="stable")).tolist():
        if lack.cap and (lane := draft.lane_at(row)).desired:
            size: int = running.traits.item(AMOUNTS + lack.cap.resource, row)
            _take(draft, lane, min(lane.desired, -(-lack.cap.excess // size)))
            draft.note_over_max(lane.job)
            return True
    return False


def _take(draft: Draft, lane: DraftLane, units: int) -> Loan:
    checkpoint = draft.checkpoint()
    if lane.need.floats:
        draft.give(lane, -units)
    else:
        for spot in list(islice(lane.spots(draft.room), units)):
            draft.take_spot(lane, spot)
    return draft.journal[checkpoint:]
