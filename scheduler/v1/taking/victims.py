"""The tiers of donors that stop whole jobs: newer ones after a loss of peers, and the victims of preemption."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from ...base.arrays import Ints, Mask, any_row, everything, highest, ints, sums_before, zeros
from ...draft.draft import Draft
from ...draft.job import DraftJob
from ...draft.quotas import Quotas, would_cover
from ...draft.running_table import JOB, LOW, RANK, TRAITS, RunningTable
from ...draft.unit_table import Offer
from ...model.demand import Demand
from ...model.queues import AMOUNTS, PREEMPTION_TIER, PRIORITY, UNSET, leaves_in
from ...placing.acquire import Loan, in_the_way, rivals, strip
from ...placing.place import Lack
from .extras import Extras

_TIER_SHIFT = 33
"""Past the bits of a priority."""
_BELOW_EXTRAS = -2


class NewerJobs:
    """Whole jobs that started after the asker, the newest first. Each is then repaired like any other.

    Those of other queues give way only from outside a guarantee.
    """

    def __init__(self, asker: DraftJob) -> None:
        self._asker = asker

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        running, rows = draft.running, rivals(draft, lack)
        chosen = (running.table[RANK] > (self._asker.rank or 0)) & (running.held > 0)
        if quotas := draft.quotas:
            leaves, leaf = running.leaves, quotas.tree.leaf(self._asker.demand.terms)
            chosen &= (leaves == leaf) | ~quotas.shelters(running, running.table, quotas.tree.lineages[leaf])
        for job in in_the_way(draft, lack, rows[chosen.take(rows)]):
            loan = strip(draft, job)
            return [loan] if any(spot for _, _, spot in loan) else []
        return lack


class Victims(ABC):
    """Whole jobs that a waiting one may preempt: the preemptible first, then by lowest priority, then the newest."""

    def __init__(self, quotas: Quotas, asker: DraftJob, extras: Extras) -> None:
        self.quotas, self.asker, self._extras = quotas, asker, extras
        self.taken: list[DraftJob] = []
        """Every job that was stripped. Some may have been given back."""
        self.spared: list[int] = []
        """The numbers of the jobs that are to be left alone."""

    @abstractmethod
    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        """Which of these rows of the running table belong to jobs that may be preempted now."""

    @abstractmethod
    def outranks(self, draft: Draft, waiting: Demand) -> bool:
        """Whether a job that waits would be an allowed victim once it ran."""

    def might_suffice(self, draft: Draft) -> bool:
        """False only if the asker can't fit. It spares stripping job after job to find that out."""
        return True

    @staticmethod
    def protection(job: DraftJob) -> tuple[int, int, int]:
        return job.demand.preemption_tier, job.demand.priority, -(job.rank or 0)

    def _while_allowed(self, draft: Draft, offer: Offer) -> Offer:
        """Less the units whose jobs would no longer be allowed once those before them on their node had gone."""
        return offer

    def candidates(self, draft: Draft) -> Mask:
        running = draft.running
        if not len(running.held):
            return everything(0)
        return self.allowed(running, running.table) & (running.held > 0) & ~np.isin(running.table[JOB], self.spared)

    def count(self, draft: Draft) -> int:
        return len(np.unique(draft.running.table[JOB, self.candidates(draft)]))

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        running, allowed = draft.running, self.candidates(draft)
        if not allowed.any():
            return lack
        keys = -(running.traits[PREEMPTION_TIER] << _TIER_SHIFT) - running.traits[PRIORITY]
        if lack.cap is None and lack.shortage is None:
            return self._clear_a_node(draft, lack, allowed, keys) or lack
        rows = rivals(draft, lack)
        rows = rows[allowed.take(rows)]
        least_protected_first = rows[(-keys.take(rows)).argsort(kind="stable")]
        for job in in_the_way(draft, lack, least_protected_first):
            return [self._strip(draft, job)]
        return lack

    def _strip(self, draft: Draft, job: DraftJob) -> Loan:
        self.taken.append(job)
        return strip(draft, job)

    def _clear_a_node(self, draft: Draft, lack: Lack, allowed: Mask, keys: Ints) -> list[Loan]:
        """Extras that were of no use alone may be of use beside victims, and go before them."""
        room, need, nodes = draft.room, lack.need, draft.room.could_hold(lack.need)
        extras = self._extras.offer(draft, need, draft.running.rivals(()), alone=False)
        victims = self._while_allowed(draft, self.quotas.all_units.units(draft.running, allowed, nodes, keys))
        offer = extras.beside(victims._replace(levels=victims.levels + _BELOW_EXTRAS))
        if offer.most_units(room, need, nodes) < lack.want:
            return []
        for node, rows in offer.clearings(room, need):
            start, before, loans = draft.checkpoint(), room.cap_at(node, need), list[Loan]()
            for lane in map(draft.lane_at, rows):
                checkpoint = draft.checkpoint()
                if self._extras.take_from(draft, lane, node):
                    loans.append(draft.journal[checkpoint:])
                elif lane.spot_on(room, node) and self._is_allowed(draft, lane.job):
                    loans.append(self._strip(draft, lane.job))
                if room.cap_at(node, need) > before:
                    return loans
            draft.roll_back(start)
        return []

    def _is_allowed(self, draft: Draft, job: DraftJob) -> bool:
        rows = slice(job.row, (job.row or 0) + len(job.lanes))
        return bool(self.allowed(draft.running, draft.running.table[:, rows]).any())


class Borrowers(Victims):
    """For a job within its guarantee: jobs of no higher priority, in other queues that are over theirs."""

    def __init__(self, quotas: Quotas, asker: DraftJob, extras: Extras) -> None:
        super().__init__(quotas, asker, extras)
        tree = quotas.tree
        self._leaf, self._wants = tree.leaf(asker.demand.terms), quotas.amounts(asker.missing()) > 0
        # A guarantee of the asker's own counts against those that it shares with a victim.
        self._ignored = tree.lineages[self._leaf] if tree.has_guarantee[self._leaf] else []

    def _excess(self, leaves: Ints) -> Ints:
        """How far each leaf is over its guarantees in what the asker wants: without end if it has none in those."""
        slack = self.quotas.slack_at(self.quotas.usage, self._ignored, whole_path=True).take(leaves, axis=1)
        counted = self._wants & (slack != UNSET)
        return np.where(counted.any(axis=0), np.where(counted, -slack, 0), UNSET)

    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        leaves, lower = leaves_in(lanes[TRAITS:]), lanes[TRAITS + PRIORITY] <= self.asker.demand.priority
        over = any_row(self._excess(leaves) > 0)
        return lower & (leaves != self._leaf) & over & ~self.quotas.shelters(running, lanes, self._ignored)

    def might_suffice(self, draft: Draft) -> bool:
        """A queue that is over in one resource gives no more of it than its excess and one job."""
        running, tree, allowed = draft.running, self.quotas.tree, self.candidates(draft)
        excess, wanted = self._excess(np.arange(len(tree.queues))), tree.vector(self.asker.demand.request)
        peers_per_unit = np.maximum(running.traits[AMOUNTS], 1)
        units, extra_units = (
            running.held // peers_per_unit,
            (running.held - running.table[LOW]).clip(0) // peers_per_unit,
        )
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

    def outranks(self, draft: Draft, waiting: Demand) -> bool:
        tree, slack = self.quotas.tree, self.quotas.slack_at(self.quotas.minimums(draft.running), self._ignored)
        leaf = tree.leaf(waiting.terms)
        entitled = would_cover(slack[:, [leaf]], ints([tree.vector(waiting.request)]).T).item()
        return waiting.priority <= self.asker.demand.priority and leaf != self._leaf and not entitled

    def _while_allowed(self, draft: Draft, offer: Offer) -> Offer:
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


class Neighbours(Victims):
    """For a job that is pinned to nodes: jobs of strictly lower priority with a worker on one of those."""

    def __init__(self, quotas: Quotas, asker: DraftJob, extras: Extras, draft: Draft) -> None:
        super().__init__(quotas, asker, extras)
        room = draft.room
        by_node = (room.workers(room.rows[node]) for node in asker.demand.pins if node in room.rows)
        self._jobs = [draft.jobs[worker.job].number for workers in by_node for worker in workers if worker]

    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        return (lanes[TRAITS + PRIORITY] < self.asker.demand.priority) & np.isin(lanes[JOB], self._jobs)

    def outranks(self, draft: Draft, waiting: Demand) -> bool:
        return waiting.priority < self.asker.demand.priority

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        return lack if lack.cap or lack.need.node is None else super().relieve(draft, lack)
