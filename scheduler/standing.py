"""What an ask may take from the extra workers of other queues."""

from __future__ import annotations

import numpy as np

from .arrays import HIGHEST, LOWEST, Ints, Mask, ints
from .queues import UNSET
from .quotas import Quotas, within
from .share import Asks


class Standing:
    """No worker inside a guarantee is taken, but for a guarantee that the two queues share."""

    def __init__(self, quotas: Quotas, asks: Asks, floor: int | None) -> None:
        self.quotas, self.leaf = quotas, quotas.leaf(asks[0][0])
        self._shared = quotas.tree.lineages[self.leaf]
        amounts = quotas.amounts(asks)
        self.load: int = quotas.loads(ints([self.leaf]), amounts).item()
        """The queue's, once the ask is granted."""
        self.is_guaranteed = bool(within(quotas.slack()[:, [self.leaf]], amounts, amounts).item())
        self._floors = np.full(len(quotas.tree.queues), self.load if floor is None else floor, np.int64)
        """The load that each queue must be left with."""
        if self.is_guaranteed and floor is None:
            guaranteed = ((quotas.tree.guaranteed != UNSET) & (amounts > 0)).any(axis=0)
            guarantor = next(queue for queue in self._shared if guaranteed[queue])
            self._floors[~quotas.tree.under(guarantor)] = LOWEST
        self._floors[self.leaf] = HIGHEST

    @classmethod
    def of_minimum(cls, quotas: Quotas, asks: Asks) -> Standing:
        return cls(quotas, asks, LOWEST)

    @classmethod
    def of_extras(cls, quotas: Quotas, asks: Asks) -> Standing:
        """Unless a guarantee covers them, the giver's load must afterwards be at least the taker's.

        So each move raises the lower of two loads, and moves run out.
        """
        return cls(quotas, asks, None)

    @classmethod
    def at_home(cls, quotas: Quotas, asks: Asks) -> Standing:
        return cls(quotas, asks, HIGHEST)

    def may_take(self, leaves: Ints, amounts: Ints, units: Ints | int = 1) -> Mask:
        """For each column, whether so many units of these amounts may be taken from that leaf."""
        slack = self.quotas.slack(self._shared).take(leaves, axis=1)
        fair = self.quotas.loads(leaves, -amounts * units) >= self._floors.take(leaves)
        return fair & ~within(slack, amounts, amounts * (1 - units))

    def levels(self, leaves: Ints) -> Ints:
        """The higher gives first: by load, and of equals one that has just gained, whose workers don't run yet."""
        quotas = self.quotas
        gained = (quotas.usage[0] > quotas.before[0]).take(leaves)
        own = -1 if self.is_guaranteed else 2 * self.load + 1
        return np.where(leaves == self.leaf, own, 2 * quotas.loads(leaves) + gained)
