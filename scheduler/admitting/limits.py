"""The limits that decide which jobs may run at all."""

import numpy as np

from ..base.arrays import Ints, Mask, any_row, everything, nothing, where, zeros
from ..draft import running_table, waiting_table
from ..draft.draft import Draft
from ..draft.job import Asks, DraftJob
from ..draft.quotas import Quotas
from ..draft.user_limits import would_pass_a_limit
from ..model.demand import JobScheduler
from ..model.queues import AMOUNTS, USER, leaves_in, user_of
from ..model.schedule import Column
from ..placing.place import never_fits


def has_headroom(draft: Draft, quotas: Quotas) -> Mask:
    """The waiting jobs that would fit under every max on their path, if all extras gave way."""
    traits = draft.waiting.table[waiting_table.TRAITS :]
    headroom = quotas.headroom(quotas.minimums(draft.running)).take(leaves_in(traits), axis=1)
    minimums = draft.running.table[running_table.LOW]
    return ~any_row(traits[AMOUNTS:] > headroom) & _within_max_per_user(draft, quotas, minimums)


def _within_max_per_user(draft: Draft, quotas: Quotas, peers: Ints) -> Mask:
    """The waiting jobs that would be within every max per user, if the running lanes had so many peers."""
    running, waiting = draft.running, draft.waiting.table[waiting_table.TRAITS :]
    if not quotas.tree.limits_users:
        return everything(waiting.shape[1])
    return ~would_pass_a_limit(quotas.tree, running.traits, peers // running.table[running_table.UNIT], waiting)


def under_the_same_limits(draft: Draft, failed: Asks, traits: Ints) -> Mask:
    """Which of these lanes or jobs a failed ask can rule out. If a max was in its way, only those of its user."""
    if (quotas := draft.quotas) is None or not quotas.tree.limits_users or quotas.cap(failed) is None:
        return everything(traits.shape[1])
    return traits[USER] == user_of(failed[0][0].job.demand.terms)


def past_a_max(draft: Draft) -> list[DraftJob]:
    """The running jobs whose minimums a max has no place for, after those that started before them."""
    if (quotas := draft.quotas) is None or quotas.excess() is None:
        return []
    tree = quotas.tree
    over = (quotas.minimums(draft.running) > tree.max).any(axis=0).take(tree.paths).any(axis=0)
    rows: list[int] = where(over.take(draft.running.leaves) & (draft.running.held > 0)).tolist()
    left, surplus = tree.max.copy(), list[DraftJob]()
    for job in dict.fromkeys(draft.lane_at(row).job for row in rows):
        lineage, request = tree.lineages[tree.leaf(job.demand.terms)], np.array([tree.vector(job.demand.request)]).T
        if (request > left[:, lineage]).any():
            surplus.append(job)
        else:
            left[:, lineage] -= request
    return surplus


def queues_of(draft: Draft, traits: Ints) -> Ints:
    """A number for the queue of each running lane or waiting job."""
    return leaves_in(traits) if draft.quotas else zeros(traits.shape[1])


def percents_taken(draft: Draft) -> Ints:
    """The sum of the percentages of each queue's running jobs."""
    taken = zeros(len(draft.quotas.tree.queues) if draft.quotas else 1)
    np.add.at(taken, queues_of(draft, draft.running.traits), draft.running.table[running_table.PERCENT])
    return taken


def past_hundred_percent(draft: Draft) -> list[DraftJob]:
    """The running jobs for which their queue's percentages have no place, as after a change of job scheduler."""
    if draft.job_scheduler is not JobScheduler.PERCENTAGE or (taken := percents_taken(draft)).max() <= 100:
        return []
    queues, left = queues_of(draft, draft.running.traits), np.full(len(taken), 100)
    surplus: list[DraftJob] = []
    for row in where(taken.take(queues) > 100).tolist():
        if (percent := draft.running.table[running_table.PERCENT, row]) > left[queues[row]]:
            surplus.append(draft.lane_at(row).job)
        else:
            left[queues[row]] -= percent
    return surplus


def eligible(draft: Draft) -> Mask:
    """Under percentages, the waiting jobs that could ever fit and have a place after all before them in their queue."""
    table = draft.waiting.table
    if draft.job_scheduler is not JobScheduler.PERCENTAGE:
        return everything(table.shape[1])
    queues, left = queues_of(draft, table[waiting_table.TRAITS :]), 100 - percents_taken(draft)
    chosen = nothing(table.shape[1])
    unseen: Mask = table[waiting_table.MINIMUM] <= draft.room.columns[Column.PEERS].sum()
    if quotas := draft.quotas:
        maxes = quotas.headroom(np.zeros_like(quotas.usage)).take(queues, axis=1)
        unseen &= ~any_row(table[waiting_table.TRAITS + AMOUNTS :] > maxes)
        unseen &= _within_max_per_user(draft, quotas, zeros(len(draft.running.held)))
    fitting: set[int] = set()
    while (unseen := unseen & (table[waiting_table.PERCENT] <= left.take(queues))).any():
        row = int(unseen.argmax())
        demand = draft.jobs[draft.numbered[table.item(waiting_table.JOB, row)]].demand
        if demand.shape in fitting or not never_fits(draft, demand):
            fitting.add(demand.shape)
            chosen[row], unseen[row] = True, False
            left[queues[row]] -= demand.percentage
        else:
            unseen &= table[waiting_table.SHAPE] != demand.shape
    return chosen
