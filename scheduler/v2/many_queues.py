"""The order while several leaves compete. Its keys come from the deal."""

import numpy as np

from ..base.arrays import LOWEST, Ints, Mask, everything, highest, where, zeros
from ..draft.job import DraftLane
from ..draft.quotas import Quotas
from ..draft.running_table import NO_GIVE, NO_WANT, RANK
from ..placing.place import Lack
from .deal import UNGUARANTEED, Deal
from .draft import OrderedDraft
from .one_queue import bar_of
from .order import Asker, Places, first_task


class ManyQueues:
    def __init__(self, draft: OrderedDraft, quotas: Quotas) -> None:
        self.draft, self.quotas = draft, quotas

    @property
    def deal(self) -> Deal:
        self.draft.deal.catch_up(self.draft, self.quotas)
        return self.draft.deal

    def growth(self, leaves: Ints) -> Ints:
        """1 for a leaf that has gained workers in this entry, -1 for one that has lost some. Ties undo that."""
        return np.sign(self.quotas.usage[0] - self.quotas.before[0]).take(leaves)

    def first_want(self, among: Ints) -> DraftLane:
        keys = np.where(among == NO_WANT, NO_WANT, self.deal.wants)
        among = np.where(keys == keys.min(), among, NO_WANT)
        rows = where(among != NO_WANT)
        if len(rows) > 1:
            leaves = self.draft.running.leaves.take(rows)
            rows = rows.take(np.lexsort((among.take(rows), leaves, self.growth(leaves))))
        return first_task(self.draft.lane_at(rows.item(0)), among)

    def givers(self, asker: Asker | None) -> "_Givers":
        return _Givers(self, asker)

    def no_better_off(self, lane: DraftLane, lack: Lack) -> Mask:
        quotas, tree, leaves = self.quotas, self.quotas.tree, self.draft.running.leaves
        same_leaf: Mask = leaves == leaves[lane.row]
        others = ~self._has_other_donors(lane)
        if lack.cap:
            return same_leaf | (others & tree.under(lack.cap.queue).take(leaves))
        # What gave way for a max might have made room on a node for a want that is under none.
        return same_leaf if quotas.cap([(lane, 1)]) else same_leaf | others

    def _has_other_donors(self, failed: DraftLane) -> Mask:
        """The later wants of other leaves that may stop a worker inside their guarantee, or one with the same key."""
        deal, running, tree = self.deal, self.draft.running, self.quotas.tree
        leaves, wants, queues = running.leaves, deal.wants, len(tree.queues)
        guarantors, givers = tree.nearest_guarantors.take(leaves), where(running.has_extras)
        is_guaranteed = wants < UNGUARANTEED
        latest_of_leaf = np.where(
            is_guaranteed,
            highest(leaves, deal.last_guaranteed, queues).take(leaves),
            highest(leaves.take(givers), deal.keys(givers), queues).take(leaves),
        )
        in_own_leaf = latest_of_leaf >= wants
        latest_of_guarantor = highest(guarantors, deal.last_guaranteed, queues).take(guarantors)
        in_guarantee = is_guaranteed & (in_own_leaf | (latest_of_guarantor > wants))
        return (in_guarantee & (guarantors != guarantors[failed.row])) | (in_own_leaf & (wants == wants[failed.row]))


class _Givers:
    """A want may stop later keys, and a minimum any. Neither may stop a worker inside another's guarantee."""

    def __init__(self, order: ManyQueues, asker: Asker | None) -> None:
        self._order, self._draft, self._asker = order, order.draft, asker
        self._leaf = order.quotas.leaf(asker.asks[0][0]) if asker else 0
        self._loads: dict[int, int] = {}

    def offered(self, rows: Ints) -> Ints:
        rows = rows[self._draft.running.gives.take(rows) != NO_GIVE]
        return rows[self._allowed(rows, self._order.deal.keys(rows))] if len(rows) else rows

    def first_to_give(self, rows: Ints) -> int | None:
        if not len(rows := self.offered(rows)):
            return None
        _, levels, keys = self.places(rows, zeros(len(rows)))
        return rows.item(np.where(levels == levels.max(), keys, LOWEST).argmax())

    def places(self, rows: Ints, behind: Ints) -> Places:
        order, asker, running = self._order, self._asker, self._draft.running
        keys, leaves = order.deal.keys(rows, behind), running.leaves.take(rows)
        allowed = self._allowed(rows, keys)
        if asker is None:
            return Places(allowed, levels=keys, keys=zeros(len(rows)))
        own_leaf = leaves == self._leaf
        # The asker's own leaf counts as it will stand with the ask, and gives first on a tie.
        ties = np.where(own_leaf, 2, 0 if asker.is_minimum else order.growth(leaves))
        if not asker.is_minimum and len(asker.job.lanes) > 1:
            own_job, first = running.table[RANK].take(rows) == asker.job.rank, asker.job.row or 0
            keys[own_job] = np.maximum(keys[own_job], order.deal.turns[first : first + len(asker.job.lanes)].max())
            ties[own_job] = 3
        return Places(allowed, levels=keys + own_leaf * self._load(asker), keys=ties)

    def _load(self, asker: Asker, less: int = 0) -> int:
        """What the ask adds to its leaf's keys, with so many units fewer."""
        if less not in self._loads:
            quotas, asks = self._order.quotas, [(lane, units - less) for lane, units in asker.asks]
            self._loads[less] = quotas.weigh(quotas.amounts(asks)).item() * quotas.tree.factors.item(self._leaf)
        return self._loads[less]

    def _allowed(self, rows: Ints, keys: Ints) -> Mask:
        if (asker := self._asker) is None:
            return everything(len(rows))
        quotas, running, (lane, units) = self._order.quotas, self._draft.running, asker.asks[0]
        leaves, leaf, guarantors = running.leaves.take(rows), self._leaf, quotas.tree.nearest_guarantors
        exposed = (keys >= UNGUARANTEED) | (guarantors.take(leaves) == guarantors[leaf])
        if asker.is_minimum:
            # Under the greedy job scheduler, all of an older job comes before it.
            comes_later = running.reach(running.gives.take(rows), rows, bar_of(self._draft, asker))
            return exposed & ((leaves != leaf) | comes_later)
        bar = self._order.deal.wants.item(lane.row) + (self._load(asker, less=1) if units > 1 else 0)
        # A want adds no load, so the worker that its own leaf dealt next has the same key.
        return exposed & (keys >= bar + (leaves != leaf))
