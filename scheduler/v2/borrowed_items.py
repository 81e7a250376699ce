"""A tier of donors for a want inside its guarantee: the running items of other queues, outside theirs.

Items yield to no other want, so without this an array of long ones could keep a queue from its guarantee for hours.
"""

import numpy as np

from ..admitting.grounds import Ground, compares_priorities
from ..admitting.victims import Victims
from ..base.arrays import Ints, Mask, nothing, sums_by, zeros
from ..draft.draft import Draft
from ..draft.job import DraftJob, DraftLane
from ..draft.quotas import Quotas, covers
from ..draft.running_table import HELD, LOW, PRIORITY, SIZING, TRAITS, UNIT, RunningTable
from ..model.queues import AMOUNTS, UNSET, leaves_in
from ..model.task import Sizing
from ..placing.acquire import Loan, rivals
from ..placing.place import Lack
from .deal import UNGUARANTEED
from .draft import OrderedDraft
from .extras import Extras, order_of
from .many_queues import ManyQueues


def may_stop_items(draft: OrderedDraft) -> Mask:
    """The running lanes whose next unit is inside a guarantee, if any array has an item to spare."""
    table = draft.running.table
    if draft.quotas and _has_spare_items(table).any() and isinstance(order := order_of(draft), ManyQueues):
        return np.less(order.deal.wants, UNGUARANTEED)
    return nothing(len(draft.running.held))


def _has_spare_items(lanes: Ints) -> Mask:
    """Which lanes are arrays with more than one item running. The last is their minimum."""
    is_array: Mask = lanes[SIZING] == Sizing.ITEMS
    return is_array & np.greater(lanes[HELD], lanes[UNIT])


class _BorrowingArrays(Ground):
    """Arrays of no higher priority, outside their own guarantee and the asker's. Guarantees count as in the deal."""

    def __init__(self, quotas: Quotas, asker: DraftJob) -> None:
        super().__init__(asker)
        self._quotas = quotas

    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        tree, leaves = self._quotas.tree, leaves_in(lanes[TRAITS:])
        guarantors = tree.nearest_guarantors.take(leaves)
        is_foreign = guarantors != tree.nearest_guarantors[tree.leaf(self.asker.demand.terms)]
        is_covered = covers(self._left_of_guarantees(running).take(guarantors, axis=1), lanes[TRAITS + AMOUNTS :])
        compares = compares_priorities(self._quotas, self.asker, leaves)
        is_higher = compares & (lanes[PRIORITY] > self.asker.demand.priority)
        return _has_spare_items(lanes) & is_foreign & ~is_covered & ~is_higher

    def _left_of_guarantees(self, running: RunningTable) -> Ints:
        """What is left of each guarantee after the minimums and items of the leaves that draw on it."""
        tree, table = self._quotas.tree, running.table
        guarantors = tree.nearest_guarantors.take(running.leaves)
        units = np.minimum(table[LOW], table[HELD]) // table[UNIT]
        by_lane = running.traits[AMOUNTS:] * units
        used = np.stack([sums_by(guarantors, amounts, len(tree.queues)) for amounts in by_lane])
        return np.where(tree.own_guarantees == UNSET, UNSET, tree.own_guarantees - used)


class BorrowedItems(Victims):
    """The newest array's items go first. No job is stopped whole."""

    def __init__(self, quotas: Quotas, asker: DraftJob, extras: Extras) -> None:
        super().__init__(_BorrowingArrays(quotas, asker), extras)

    def keys(self, draft: Draft) -> Ints:
        return zeros(len(draft.running.held))

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        if lack.cap is None and lack.shortage is None:
            return super().relieve(draft, lack)
        rows, nodes = rivals(draft, lack), draft.room.mask(lack.shortage.nodes) if lack.shortage else None
        for lane in map(draft.lane_at, rows[self.candidates(draft).take(rows)].tolist()):
            if spot := next(lane.spots(draft.room, nodes), None):
                return [self._shed(draft, lane, spot)]
        return lack

    def may_take(self, draft: Draft, lane: DraftLane) -> bool:
        return self.candidates(draft).item(lane.row)
