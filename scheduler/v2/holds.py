"""Which waiting job holds nodes, and which others may start on them all the same."""

from collections.abc import Sequence

import numpy as np

from ..admitting.grounds import entitled
from ..admitting.set_aside import acquire_beside, oldest
from ..base.arrays import Ints, Mask, highest, ints, nothing, zeros
from ..draft.job import Asks, DraftLane
from ..draft.quotas import Quotas
from ..draft.waiting_table import JOB, ORDER, TRAITS, column_of
from ..model.queues import SUBMITTED, TIME_LEFT, ends_in, leaves_in
from ..model.schedule import Hold, Promise
from ..model.task import Sizing
from ..placing.acquire import Donors, acquire
from ..placing.place import Lack
from .backfill import acquire_in_spare_room
from .draft import OrderedDraft


def holder_among(draft: OrderedDraft, jobs: Ints) -> int:
    """The number of the job that gets the hold, in this part of the waiting table: by priority, then the oldest."""
    groups = leaves_in(jobs[TRAITS:]) if draft.priorities_are_local else zeros(jobs.shape[1])
    priorities: Ints = -jobs[ORDER]
    firsts = jobs[:, priorities == highest(groups, priorities, int(groups.max()) + 1).take(groups)]
    # A job that has waited for others counts as submitted when they completed, and so takes nobody's hold.
    submitted: Ints = firsts[TRAITS + SUBMITTED]
    return oldest(firsts[:, submitted == submitted.min()])


def kept_off_hold(draft: OrderedDraft, jobs: Ints) -> Mask:
    """The jobs that must keep off held room: those behind the holder, unless they end by its promised start."""
    behind, hold = _behind_the_holder(draft, jobs), draft.quotas and draft.quotas.set_aside
    return behind & (draft.clock + jobs[TRAITS + TIME_LEFT] > hold.start) if isinstance(hold, Promise) else behind


def in_backfill_order(draft: OrderedDraft, jobs: Ints, columns: Ints) -> Ints:
    """Behind a promise, the shortest time limit is tried first. That lets the most jobs through."""
    if not isinstance(draft.quotas and draft.quotas.set_aside, Promise):
        return columns
    chosen = jobs.take(columns, axis=1)
    limits = np.where(_behind_the_holder(draft, chosen), chosen[TRAITS + TIME_LEFT], -1)
    return columns.take(limits.argsort(kind="stable"))


def _behind_the_holder(draft: OrderedDraft, jobs: Ints) -> Mask:
    """All but the holder, those of a higher priority, and those that would stand within their guarantee."""
    if (quotas := draft.quotas) is None or quotas.set_aside is None:
        return nothing(jobs.shape[1])
    holder = draft.jobs[quotas.set_aside.job]
    higher: Mask = -jobs[ORDER] > holder.demand.priority
    if draft.priorities_are_local:
        higher &= leaves_in(jobs[TRAITS:]) == quotas.tree.leaf(holder.demand.terms)
    return ~(higher | (jobs[JOB] == holder.number) | entitled(draft, quotas, jobs[TRAITS:]))


def acquire_minding_hold(draft: OrderedDraft, asks: Asks, tiers: Sequence[Donors]) -> Lack | None:
    """`acquire`, but off held room if the asker is behind the holder. It is for minimums, shards and items."""
    quotas = draft.quotas
    hold = quotas and quotas.set_aside
    if not (quotas and hold and _still_stands(draft, hold) and _is_kept_off(draft, quotas, asks[0][0])):
        return acquire(draft, asks, tiers)
    if isinstance(hold, Promise):
        return acquire_in_spare_room(hold, quotas, draft, asks, tiers)
    return acquire_beside(hold, draft, asks, tiers)


def _still_stands(draft: OrderedDraft, hold: Hold) -> bool:
    """The hold is renewed only after the repairs, and until then may be for a job or a node that has gone."""
    return hold.job in draft.jobs and all(node in draft.room.rows for node in hold.nodes)


def _is_kept_off(draft: OrderedDraft, quotas: Quotas, lane: DraftLane) -> bool:
    job, hold = lane.job, quotas.set_aside
    amounts = job.demand.request if job.rank is None else lane.need.amounts
    traits = column_of(job.demand, job.number, job.age) + quotas.tree.traits(job.demand, job.age, amounts)
    column = ints(traits)[:, None]
    if job.rank is None:
        return kept_off_hold(draft, column).item()
    ends_in_time = isinstance(hold, Promise) and ends_in(column[TRAITS:]).item() <= hold.start
    return _behind_the_holder(draft, column).item() and (lane.sizing is Sizing.ITEMS or not ends_in_time)
