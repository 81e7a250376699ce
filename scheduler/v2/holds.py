"""Which waiting job holds nodes, and which others may start on them all the same."""

from collections.abc import Sequence

from ..admitting.grounds import entitled
from ..admitting.set_aside import acquire_beside, oldest
from ..base.arrays import Ints, Mask, everything, highest, ints, zeros
from ..draft.job import Asks
from ..draft.waiting_table import JOB, ORDER, TRAITS, column_of
from ..model.queues import leaves_in
from ..placing.acquire import Donors, acquire
from ..placing.place import Lack
from .draft import OrderedDraft


def holder_among(draft: OrderedDraft, jobs: Ints) -> int:
    """The number of the one with the highest priority, then the oldest, of these columns of the waiting table."""
    groups = leaves_in(jobs[TRAITS:]) if draft.priorities_are_local else zeros(jobs.shape[1])
    priorities: Ints = -jobs[ORDER]
    return oldest(jobs[:, priorities == highest(groups, priorities, int(groups.max()) + 1).take(groups)])


def kept_off_hold(draft: OrderedDraft, jobs: Ints) -> Mask:
    """All but the holder, those of a higher priority, and those that would stand within their guarantee."""
    if (quotas := draft.quotas) is None or quotas.set_aside is None:
        return ~everything(jobs.shape[1])
    holder = draft.jobs[quotas.set_aside.job]
    higher: Mask = -jobs[ORDER] > holder.demand.priority
    if draft.priorities_are_local:
        higher &= leaves_in(jobs[TRAITS:]) == quotas.tree.leaf(holder.demand.terms)
    return ~(higher | (jobs[JOB] == holder.number) | entitled(draft, quotas, jobs[TRAITS:]))


def acquire_minding_hold(draft: OrderedDraft, asks: Asks, tiers: Sequence[Donors]) -> Lack | None:
    """For a waiting job's minimum, or for a running job's shards, which are judged as one of them would be."""
    if (quotas := draft.quotas) and quotas.set_aside:
        lane, _ = asks[0]
        demand, number, age = lane.job.demand, lane.job.number, lane.job.age
        amounts = demand.request if lane.job.rank is None else lane.need.amounts
        column = column_of(demand, number, age) + quotas.tree.traits(demand, age, amounts)
        if kept_off_hold(draft, ints(column)[:, None]).item():
            return acquire_beside(quotas.set_aside, draft, asks, tiers)
    return acquire(draft, asks, tiers)
