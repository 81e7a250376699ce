"""How much one entry may decide. It is counted, not timed, so that every node stops at the same place.

The unit is the cheapest decision: a try or a want, in a cluster where any peer with the right tags will do.
"""

import numpy as np

from ..base.arrays import Ints
from ..draft.draft import Draft
from ..draft.job import DraftLane
from ..draft.running_table import HELD, LOW, NEED
from ..model.task import Placement

BUDGET = 4096
_SEARCH = 8
"""A decision that has to choose among nodes or queues counts for so many."""
_EXTRAS_TO_A_DECISION = 1024
_SHARED_EXTRAS_TO_A_DECISION = 256
"""Such a decision counts for one more for every so many extras to choose from: without queues, and with them."""
_FLOATING_TO_A_DECISION = 8
"""So many floating workers that start count for one. A fixed worker counts for one by itself."""


class Budget:
    def __init__(self) -> None:
        self.spent = 0
        self._batch_is_paid = False
        self._search: int | None = None

    @property
    def left(self) -> int:
        return max(0, BUDGET - self.spent)

    def decide(self, draft: Draft, *, on_nodes: bool) -> None:
        """Pay for a try or a want, and for its first batch of donors."""
        self._pay(draft, on_nodes)
        self._batch_is_paid = True

    def take(self, draft: Draft, *, on_nodes: bool) -> None:
        """Pay for a batch of donors."""
        if not self._batch_is_paid:
            self._pay(draft, on_nodes)
        self._batch_is_paid = False

    def _pay(self, draft: Draft, on_nodes: bool) -> None:
        if not on_nodes and draft.quotas is None:
            self.spent += 1
            return
        if self._search is None:
            table = draft.running.table
            extras: Ints = np.maximum(table[HELD] - table[LOW], 0)
            if draft.quotas:
                self._search = _SEARCH + int(extras.sum()) // _SHARED_EXTRAS_TO_A_DECISION
            else:
                self._search = _SEARCH + int(extras[table[NEED] < 0].sum()) // _EXTRAS_TO_A_DECISION
        self.spent += self._search

    def start(self, lane: DraftLane, units: int) -> None:
        """Pay for starting so many units."""
        self.spent += units // _FLOATING_TO_A_DECISION if lane.need.floats else units * _of_a_fixed_unit(lane)

    def affords(self, lane: DraftLane) -> int:
        """How many units the lane may start. One is always allowed, since the decision to serve it has been taken."""
        return max(1, self.left * _FLOATING_TO_A_DECISION if lane.need.floats else self.left // _of_a_fixed_unit(lane))


def _of_a_fixed_unit(lane: DraftLane) -> int:
    """The cost of starting one. `least-stranding` weighs the nodes and their GPUs anew for nearly every unit."""
    return _SEARCH if lane.job.demand.placement is Placement.LEAST_STRANDING else lane.need.peers
