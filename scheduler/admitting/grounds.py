"""The grounds on which a job may stop whole running jobs, and whom each allows it to stop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from ..base.arrays import Ints, Mask, any_row, everything, highest, sums_before, zeros
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.job import DraftJob
from ..draft.offer import Offer
from ..draft.quotas import Quotas, would_cover
from ..draft.running_table import JOB, LOW, PRIORITY, RANK, TRAITS, RunningTable
from ..model.queues import AMOUNTS, ASKS_FROM, PINNED, UNSET, PriorityScope, leaves_in
from ..placing.place import Lack


class Ground(ABC):
    """One job's right to stop certain others."""

    def __init__(self, asker: DraftJob) -> None:
        self.asker = asker

    @abstractmethod
    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        """Which of these columns of the running table belong to jobs that may be stopped now."""

    def candidates(self, draft: Draft) -> Mask:
        """The rows of the running table that are allowed, and still hold something."""
        running = draft.running
        return self.allowed(running, running.table) & (running.held > 0) if len(running.held) else everything(0)

    def may_end(self, lack: Lack) -> bool:
        """Whether it gives a right to stop anyone for this kind of lack."""
        return True

    def might_suffice(self, draft: Draft) -> bool:
        """False only if the asker can't fit. It spares stripping job after job to find that out."""
        return True

    def while_allowed(self, draft: Draft, offer: Offer) -> Offer:
        """The offer without the units whose jobs would not be allowed once those before them on their node had gone."""
        return offer

    def limits(self) -> AbstractContextManager[None]:
        """Inside this block, the asker has to fit the ground's own limits as well as the maxes."""
        return nullcontext()


def entitled(draft: Draft, quotas: Quotas, traits: Ints) -> Mask:
    """Which of these waiting jobs could stand within a guarantee, if their queues' extras gave way."""
    slack = quotas.slack_at(quotas.minimums(draft.running))
    return would_cover(slack.take(leaves_in(traits), axis=1), traits[AMOUNTS:])


def askers(draft: Draft, quotas: Quotas) -> Mask:
    """The waiting jobs that have waited long enough to preempt, and have a ground to do it on."""
    traits, tree = draft.waiting.table[waiting_table.TRAITS :], quotas.tree
    due = traits[ASKS_FROM] <= draft.clock - tree.sharing.preemption_delay
    if not due.any():
        return due
    pinned = (traits[PINNED] > 0) & tree.sharing.pins_preempt
    return due & (entitled(draft, quotas, traits) | pinned | tree.preempts_within.take(leaves_in(traits)))


def grounds(draft: Draft, quotas: Quotas, job: DraftJob) -> Iterator[Ground]:
    """The grounds on which a waiting job may preempt: a guarantee, a pin, or its priority in its queue."""
    if entitled(draft, quotas, draft.waiting.column(job.demand, job.number)[waiting_table.TRAITS :]).item():
        yield Borrowers(quotas, job)
    if job.demand.pins and quotas.tree.sharing.pins_preempt:
        yield Neighbours(quotas, job, draft)
    if quotas.tree.preempts_within[quotas.tree.leaf(job.demand.terms)]:
        yield LowerInQueue(quotas, job)


def compares_priorities(quotas: Quotas | None, job: DraftJob, leaves: Ints) -> Mask:
    """Whether a job's priority counts against those of jobs in each of these leaves."""
    if quotas is None or quotas.tree.sharing.priority_scope is PriorityScope.CLUSTER:
        return everything(len(leaves))
    return leaves == quotas.tree.leaf(job.demand.terms)


class Borrowers(Ground):
    """For a job within its guarantee: jobs of no higher priority, in other queues that are over theirs."""

    def __init__(self, quotas: Quotas, asker: DraftJob) -> None:
        super().__init__(asker)
        self.quotas, tree = quotas, quotas.tree
        self._leaf, self._wants = tree.leaf(asker.demand.terms), quotas.amounts(asker.missing()) > 0
        # A guarantee of the asker's own counts against those that it shares with a victim.
        self.ignored = tree.lineages[self._leaf] if tree.has_guarantee[self._leaf] else []

    def _excess(self, leaves: Ints) -> Ints:
        """How far each leaf is over its guarantees in what the asker wants: without end if it has none in those."""
        slack = self.quotas.slack_at(self.quotas.usage, self.ignored, whole_path=True).take(leaves, axis=1)
        counted = self._wants & (slack != UNSET)
        return np.where(counted.any(axis=0), np.where(counted, -slack, 0), UNSET)

    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        leaves = leaves_in(lanes[TRAITS:])
        lower = (lanes[PRIORITY] <= self.asker.demand.priority) | ~compares_priorities(self.quotas, self.asker, leaves)
        over = any_row(self._excess(leaves) > 0)
        return lower & (leaves != self._leaf) & over & ~self.quotas.shelters(running, lanes, self.ignored)

    def limits(self) -> AbstractContextManager[None]:
        return self.quotas.limited_to_guarantee(self.asker.missing())

    def might_suffice(self, draft: Draft) -> bool:
        """A queue that is over in one resource gives no more of it than its excess and one job."""
        running, tree, allowed = draft.running, self.quotas.tree, self.candidates(draft)
        excess, wanted = self._excess(np.arange(len(tree.queues))), tree.vector(self.asker.demand.request)
        peers_per_unit = np.maximum(running.traits[AMOUNTS], 1)
        units = running.held // peers_per_unit
        extra_units = (running.held - running.table[LOW]).clip(0) // peers_per_unit
        first_row_of_job = running.table[RANK].searchsorted(running.table[RANK])
        over_in_one_resource = (excess > 0).sum(axis=0) == 1
        for resource, name in enumerate(tree.resources):
            per_unit: Ints = running.traits[AMOUNTS + resource]
            held, by_job, by_leaf = per_unit * units * allowed, zeros(len(per_unit)), zeros(len(tree.queues))
            np.add.at(by_job, first_row_of_job, held)
            np.add.at(by_leaf, running.leaves, held)
            largest_job = highest(running.leaves, by_job, len(by_leaf)).clip(0)
            over_in_this_alone = (excess[resource] > 0) & over_in_one_resource
            from_victims = np.where(over_in_this_alone, by_leaf.clip(max=excess[resource] + largest_job), by_leaf).sum()
            if draft.room.unbooked(name) + per_unit @ extra_units + from_victims < wanted[resource]:
                return False
        return True

    def while_allowed(self, draft: Draft, offer: Offer) -> Offer:
        running, leaves = draft.running, draft.running.leaves

        def node_and_queue(units: Offer) -> Ints:
            return units.nodes * len(self.quotas.tree.queues) + leaves.take(units.lanes)

        offer = offer.in_order(node_and_queue(offer))
        groups, indexes = node_and_queue(offer), np.arange(len(offer.lanes))
        group_starts = groups.searchsorted(groups)
        gone_before = np.stack(
            [sums_before(amounts.take(offer.lanes), group_starts) for amounts in running.traits[AMOUNTS:]]
        )
        # A job goes whole, so what counts for all its units is what had gone before its first.
        begins_job = (np.diff(running.table[JOB].take(offer.lanes), prepend=-2) != 0) | (group_starts == indexes)
        job_starts = np.maximum.accumulate(indexes * begins_job)
        still_over = gone_before.take(job_starts, axis=1) < self._excess(leaves.take(offer.lanes))
        return offer.only(any_row(still_over))


class Neighbours(Ground):
    """For a job that is pinned to nodes: jobs of strictly lower priority with a worker on one of those."""

    def __init__(self, quotas: Quotas, asker: DraftJob, draft: Draft) -> None:
        super().__init__(asker)
        self._quotas, room = quotas, draft.room
        by_node = (room.workers(room.rows[node]) for node in asker.demand.pins if node in room.rows)
        self._jobs = [draft.jobs[worker.job].number for workers in by_node for worker in workers if worker]

    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        compared = compares_priorities(self._quotas, self.asker, leaves_in(lanes[TRAITS:]))
        return compared & (lanes[PRIORITY] < self.asker.demand.priority) & np.isin(lanes[JOB], self._jobs)

    def may_end(self, lack: Lack) -> bool:
        return lack.cap is None and lack.need.node is not None


class LowerInQueue(Ground):
    """In a queue with `preempt_within`: its jobs of strictly lower priority."""

    def __init__(self, quotas: Quotas, asker: DraftJob) -> None:
        super().__init__(asker)
        self._leaf = quotas.tree.leaf(asker.demand.terms)

    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        return (leaves_in(lanes[TRAITS:]) == self._leaf) & (lanes[PRIORITY] < self.asker.demand.priority)
