"""Which queue's waiting job is tried next."""

from functools import cached_property

import numpy as np

from ..base.arrays import Ints, Mask, any_row, ints
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.quotas import Quotas, is_unfilled, would_cover
from ..model import fair_share
from ..model.queues import AMOUNTS, LEAF, UNSET


class QueueOrder:
    """First for guarantees, then within each queue's slice of what is free, then by the lowest priority number."""

    def __init__(self, draft: Draft, quotas: Quotas, table: Ints) -> None:
        self._draft, self._quotas = draft, quotas
        self._leaves: Ints = table[waiting_table.TRAITS + LEAF]
        self._amounts = table[waiting_table.TRAITS + AMOUNTS :]

    def first(self, rows: Ints) -> int:
        """The row to try next: of the most deserving, the earliest in the queue with the lowest priority number."""
        quotas, leaves = self._quotas, self._leaves.take(rows)
        if (leaves == leaves[0]).all():
            return rows.item(0)
        deserving = self._most_deserving(rows, leaves)
        if deserving.any():
            rows, leaves = rows[deserving], leaves[deserving]
        queues, firsts = np.unique(leaves, return_index=True)
        numbers = [quotas.priority(leaf, self._draft.clock) for leaf in queues.tolist()]
        _, _, row = min(zip(numbers, quotas.loads(queues).tolist(), rows.take(firsts).tolist(), strict=True))
        return row

    def _most_deserving(self, rows: Ints, leaves: Ints) -> Mask:
        quotas = self._quotas
        slack, amounts = quotas.slack().take(leaves, axis=1), self._amounts.take(rows, axis=1)
        if (within_guarantee := would_cover(slack, amounts)).any():
            return within_guarantee
        if (partly_guaranteed := is_unfilled(slack, amounts)).any():
            return partly_guaranteed
        usage_after = amounts + quotas.usage.take(leaves, axis=1)
        return ~any_row(usage_after > self._slices.take(leaves, axis=1))

    @cached_property
    def _slices(self) -> Ints:
        """The usage up to which each queue stays within its slice. They are cut once, after the guarantees."""
        quotas, room, clock = self._quotas, self._draft.room, self._draft.clock
        free, limits = [room.unbooked(name) for name in quotas.tree.resources], quotas.usage.copy()
        leaves: list[int] = np.unique(self._leaves).tolist()
        usages = map(quotas.worth, limits[:, leaves].T.tolist())
        queues = {leaf: (quotas.priority(leaf, clock), usage) for leaf, usage in zip(leaves, usages, strict=True)}
        parts = fair_share.slices(quotas.worth(free), queues)
        # A third of three must come to one, though the fraction was rounded down.
        cut = [
            [min((amount * part + (1 << 32)) // fair_share.ONE, UNSET) for part in parts.values()] for amount in free
        ]
        limits[:, leaves] += ints(cut)
        return limits
