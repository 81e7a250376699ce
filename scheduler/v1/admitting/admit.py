"""Trying a waiting job, and the limits that decide which jobs may run at all."""

import numpy as np

from ...base.arrays import Ints, Mask, any_row, everything, where, zeros
from ...model.demand import JobScheduler
from ...model.queues import AMOUNTS, leaves_in
from ...model.schedule import Column
from ..draft import running_table as line
from ..draft import waiting_table as waiting
from ..draft.draft import Draft
from ..draft.job import Share
from ..draft.quotas import Quotas
from ..placing.place import Lack, try_when_empty
from ..taking.acquire import Donors, acquire
from ..taking.extras import Extras
from .set_aside import acquire_beside


def try_minimum(draft: Draft, share: Share, *victims: Donors, despite_hold: bool = False) -> Lack | None:
    """Book a waiting job's minimum, at the cost of extras and of these victims only."""
    asks, hold = share.missing(), draft.quotas and draft.quotas.hold
    tiers = [Extras.for_minimum(draft, asks, draft.starts), *victims]
    if hold and hold.job != share.demand.job and not despite_hold:
        return acquire_beside(hold, draft, asks, tiers)
    return acquire(draft, asks, tiers)


def has_headroom(draft: Draft, quotas: Quotas) -> Mask:
    """The waiting jobs that would fit under every max on their path, if all extras gave way."""
    traits = draft.waiting.table[waiting.TRAITS :]
    headroom = quotas.headroom(quotas.minimums(draft.line)).take(leaves_in(traits), axis=1)
    return ~any_row(traits[AMOUNTS:] > headroom)


def past_a_max(draft: Draft) -> list[Share]:
    """The running jobs whose minimums a max has no place for, after those that started before them."""
    if (quotas := draft.quotas) is None or quotas.excess() is None:
        return []
    tree = quotas.tree
    over = (quotas.minimums(draft.line) > tree.max).any(axis=0).take(tree.paths).any(axis=0)
    rows: list[int] = where(over.take(draft.line.leaves) & (draft.line.held > 0)).tolist()
    left, surplus = tree.max.copy(), list[Share]()
    for share in dict.fromkeys(draft.lane_at(row).share for row in rows):
        lineage, request = tree.lineages[tree.leaf(share.demand.terms)], np.array([tree.vector(share.demand.request)]).T
        if (request > left[:, lineage]).any():
            surplus.append(share)
        else:
            left[:, lineage] -= request
    return surplus


def queues_of(draft: Draft, traits: Ints) -> Ints:
    """A number for the queue of each running lane or waiting job."""
    return leaves_in(traits) if draft.quotas else zeros(traits.shape[1])


def percents_taken(draft: Draft) -> Ints:
    """By the running jobs of each queue."""
    taken = zeros(len(draft.quotas.tree.queues) if draft.quotas else 1)
    np.add.at(taken, queues_of(draft, draft.line.traits), draft.line.table[line.PERCENT])
    return taken


def past_hundred_percent(draft: Draft) -> list[Share]:
    """The running jobs for which their queue's percentages have no place, as after a change of job scheduler."""
    if draft.job_scheduler is not JobScheduler.PERCENTAGE or (taken := percents_taken(draft)).max() <= 100:
        return []
    queues, left = queues_of(draft, draft.line.traits), np.full(len(taken), 100)
    surplus: list[Share] = []
    for row in where(taken.take(queues) > 100).tolist():
        if (percent := draft.line.table[line.PERCENT, row]) > left[queues[row]]:
            surplus.append(draft.lane_at(row).share)
        else:
            left[queues[row]] -= percent
    return surplus


def eligible(draft: Draft) -> Mask:
    """Under percentages, the waiting jobs that could ever fit and have a place after all before them in their queue."""
    table = draft.waiting.table
    if draft.job_scheduler is not JobScheduler.PERCENTAGE:
        return everything(table.shape[1])
    queues, left = queues_of(draft, table[waiting.TRAITS :]), 100 - percents_taken(draft)
    chosen = np.zeros(table.shape[1], np.bool_)
    unseen: Mask = table[waiting.MINIMUM] <= draft.room.columns[Column.PEERS].sum()
    if quotas := draft.quotas:
        unseen &= ~any_row(table[waiting.TRAITS + AMOUNTS :] > quotas.headroom(0 * quotas.usage).take(queues, axis=1))
    fitting: set[int] = set()
    while (unseen := unseen & (table[waiting.PERCENT] <= left.take(queues))).any():
        row = int(unseen.argmax())
        demand = draft.tenants[draft.numbered[table.item(waiting.JOB, row)]].demand
        if demand.shape in fitting or not isinstance(try_when_empty(draft.room, demand), Lack):
            fitting.add(demand.shape)
            chosen[row], unseen[row] = True, False
            left[queues[row]] -= demand.percentage
        else:
            unseen &= table[waiting.SHAPE] != demand.shape
    return chosen
