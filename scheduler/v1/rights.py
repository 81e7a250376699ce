"""What an ask may take from the extra workers of each queue."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from ..base.arrays import HIGHEST, LOWEST, Ints, Mask, any_row, highest, ints, where
from ..draft.job import Asks
from ..draft.quotas import Quotas, covers, would_cover
from ..draft.running_table import NO_GIVE, RunningTable
from ..model.queues import AMOUNTS, UNSET


class Rights(ABC):
    """Its properties are worked out only if free room won't do, which is still before anything has been taken."""

    def __init__(self, quotas: Quotas, asks: Asks) -> None:
        self.quotas, self.leaf, self._asks = quotas, quotas.leaf(asks[0][0]), asks

    @abstractmethod
    def may_take(self, leaves: Ints, amounts: Ints, units: Ints | int = 1) -> Mask:
        """For each column, whether so many units of these amounts may be taken from that leaf."""

    def in_order(self, running: RunningTable, rows: Ints) -> Ints:
        """Less the rows that would be giving out of their queue's order, where that matters."""
        return rows

    def levels(self, leaves: Ints) -> Ints:
        """The higher gives first: by load, and of equals one that has just gained, whose workers don't run yet."""
        quotas = self.quotas
        gained = (quotas.usage[0] > quotas.before[0]).take(leaves)
        own = -1 if self._is_covered else 2 * self._load + 1
        return np.where(leaves == self.leaf, own, 2 * quotas.loads(leaves) + gained)

    @cached_property
    def _amounts(self) -> Ints:
        return self.quotas.amounts(self._asks)

    @cached_property
    def _load(self) -> int:
        return self.quotas.loads(ints([self.leaf]), self._amounts).item()

    @cached_property
    def _is_covered(self) -> bool:
        return would_cover(self.quotas.slack()[:, [self.leaf]], self._amounts).item()

    def _exposed(self, leaves: Ints, amounts: Ints, units: Ints | int) -> Mask:
        """Outside every guarantee but those that the two queues share."""
        slack = self.quotas.slack(self.quotas.tree.lineages[self.leaf]).take(leaves, axis=1)
        return ~covers(slack, amounts, units - 1)


class OfMinimum(Rights):
    """Any of its own queue's, and of the others' any that no guarantee covers."""

    def may_take(self, leaves: Ints, amounts: Ints, units: Ints | int = 1) -> Mask:
        return self._exposed(leaves, amounts, units)


class WithinQueue(Rights):
    """An extra worker, towards its own queue.

    Where queues compete, one that the guarantee has no room for takes from none inside it, which would only be taken
    back from another queue, and so without end.
    """

    def may_take(self, leaves: Ints, amounts: Ints, units: Ints | int = 1) -> Mask:
        own: Mask = leaves == self.leaf
        if self._is_outside:
            own &= ~covers(self.quotas.slack()[:, [self.leaf]], amounts, units - 1)
        return own

    @cached_property
    def _is_outside(self) -> bool:
        quotas = self.quotas
        return bool(quotas.tree.is_guarded[self.leaf]) and not self._is_covered and not quotas.is_alone(self.leaf)


class AtGuaranteeEdge(Rights):
    """An extra worker, towards all of its own queue, which is no more than that worker from its guarantee."""

    def may_take(self, leaves: Ints, amounts: Ints, units: Ints | int = 1) -> Mask:
        return leaves == self.leaf

    @property
    def applies(self) -> bool:
        return not self._is_covered and covers(self.quotas.slack()[:, [self.leaf]], self._amounts, 1).item()


class AcrossQueues(Rights):
    """An extra worker, towards other queues.

    Unless a guarantee covers it, the giver's load must afterwards be at least its own. So each move raises the lower
    of two loads, and moves run out.
    """

    def may_take(self, leaves: Ints, amounts: Ints, units: Ints | int = 1) -> Mask:
        fair = self.quotas.loads(leaves, -amounts * units) >= self._floors.take(leaves)
        return fair & self._exposed(leaves, amounts, units)

    def in_order(self, running: RunningTable, rows: Ints) -> Ints:
        """A queue that can't spare its last extra would trade that for what it gave, be lighter, and take it back."""
        leaves, givers, floors = running.leaves, where(running.gives != NO_GIVE), self._floors
        latest = highest(leaves.take(givers), running.gives.take(givers), len(floors))
        last = givers[running.gives.take(givers) == latest.take(leaves.take(givers))]
        left = self.quotas.loads(leaves.take(last), -running.traits[AMOUNTS:].take(last, axis=1))
        return rows[(highest(leaves.take(last), left, len(floors)) >= floors).take(leaves.take(rows))]

    @cached_property
    def _floors(self) -> Ints:
        """The load that each queue must be left with."""
        tree = self.quotas.tree
        floors = np.full(len(tree.queues), self._load, np.int64)
        if self._is_covered:
            guaranteed = any_row((tree.guaranteed != UNSET) & (self._amounts > 0))
            floors[~tree.under(next(queue for queue in tree.lineages[self.leaf] if guaranteed[queue]))] = LOWEST
        floors[self.leaf] = HIGHEST
        return floors
