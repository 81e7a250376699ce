"""Serving one want of a running lane: how many units it asks for, and whom it may take them from."""

import numpy as np

from ..draft.draft import Draft
from ..draft.job import Asks, DraftLane
from ..draft.keys import key_of
from ..model.schedule import Column
from ..placing.acquire import Donors, acquire
from ..placing.place import Lack
from .extras import Extras
from .growth_order import GrowthOrder
from .preemption import NewerJobs
from .rerun import Pass
from .rights import AcrossQueues, AtGuaranteeEdge, WithinQueue

_MOST_REGROWTHS = 64
"""Exchanges between queues run out, and so do those within one, but each kind can undo the other."""
_STEADY_STRIDES = 5


def grow(draft: Pass, order: GrowthOrder, lane: DraftLane, want: int) -> Lack | None:
    """Get a lane at least one more unit. A stride that goes too far is taken back by whoever it passed."""
    lane.regrowths += lane.units < lane.reached
    eager = 1 << max(0, lane.streak - _STEADY_STRIDES)
    units = min(lane.high - lane.units, order.stride(_free_units(draft, lane), eager))
    while True:
        key = want if units == 1 else key_of(lane, lane.units + units - 1)
        asks: Asks = [(lane, units)]
        lack = acquire(draft, asks, _donors_of_extras(draft, asks, key))
        if lack and _exchange_at_edge(draft, asks, key):
            lack = None
        lane.streak = lane.streak + 1 if lack is None else max(0, lane.streak - 2)
        if lack is None or units == 1:
            lane.reached = lane.units
            return lack
        units //= 2


def _exchange_at_edge(draft: Draft, asks: Asks, key: int) -> bool:
    """Take the place of workers inside a full guarantee, and of enough of them to end up inside it too."""
    if not (quotas := draft.quotas) or not (rights := AtGuaranteeEdge(quotas, asks)).applies:
        return False
    rank, checkpoint = asks[0][0].job.rank or 0, draft.checkpoint()
    if acquire(draft, asks, [Extras((key, rank), rights)]):
        return False
    with quotas.limited_to_guarantee(asks):
        # The bar is one rank later, so that the units just taken are not among those that go.
        overdrawn = Extras((key, rank + 1), rights).shed(draft)
    if overdrawn:
        draft.roll_back(checkpoint)
    return not overdrawn


def _donors_of_extras(draft: Pass, asks: Asks, key: int) -> list[Donors]:
    lane, quotas = asks[0][0], draft.quotas
    rank = lane.job.rank or 0
    tiers: list[Donors] = [Extras((key, rank), quotas and WithinQueue(quotas, asks))]
    if quotas and lane.regrowths < _MOST_REGROWTHS and lane.job.demand.job not in draft.own_queue_only:
        tiers.insert(0, Extras((key, rank), AcrossQueues(quotas, asks)))
    # Beside other queues, the newer job would take its minimum back by way of theirs, and so for ever.
    before_newer_minimums = key < draft.job_order.minimum_key(rank + 1)
    if draft.changed.peers_lost and before_newer_minimums and (not quotas or quotas.is_alone(quotas.leaf(lane))):
        tiers.append(NewerJobs(lane.job))
    return tiers


def _free_units(draft: Draft, lane: DraftLane) -> int:
    room, need = draft.room, lane.need
    if need.floats:
        return room.matching.spare_for(need.tags)
    return int(room.caps(need, np.maximum(room.columns[Column.IDLE], 0)).sum())
