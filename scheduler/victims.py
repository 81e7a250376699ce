"""The tiers of donors that stop whole jobs: newer ones after a loss of peers, and the victims of preemption."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from .arrays import Ints, Mask, any_row, everything, sums_before
from .donors import Loan, in_the_way, rivals, strip
from .draft import Draft
from .extras import Extras
from .holdings import Offer
from .line import JOB, RANK, TRAITS
from .model import Demand, Need
from .placement import Lack
from .queues import AMOUNTS, FIRMNESS, PRIORITY, UNSET
from .quotas import Quotas, within
from .share import Share


def _used_by_job(lanes: Ints) -> Ints:
    """For each of these rows of the line, which resources its job uses."""
    first = np.diff(lanes[JOB], prepend=-2) != 0
    uses = np.maximum.reduceat(lanes[TRAITS + AMOUNTS :], first.nonzero()[0], axis=1)
    return uses.take(first.cumsum() - 1, axis=1)


class NewerJobs:
    """Whole jobs that started after the asker, the newest first. Each gets its own turn to come back.

    Those of other queues give way only to a minimum, and not from inside a guarantee.
    """

    def __init__(self, asker: Share, *, for_minimum: bool) -> None:
        self._asker, self._for_minimum = asker, for_minimum

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        line, rows = draft.line, rivals(draft, lack)
        chosen = (line.table[RANK] > (self._asker.rank or 0)) & (line.held > 0)
        if quotas := draft.quotas:
            leaves, leaf = line.leaves, quotas.tree.leaf(self._asker.demand.terms)
            slack = quotas.slack(quotas.tree.lineages[leaf]).take(leaves, axis=1)
            chosen &= (leaves == leaf) | (~within(slack, _used_by_job(line.table), 0) & self._for_minimum)
        for share in in_the_way(draft, lack, rows[chosen.take(rows)]):
            loan = strip(draft, share)
            return [loan] if any(spot for _, _, spot in loan) else []
        return lack


class Victims(ABC):
    """Whole jobs that a waiting one may preempt: the preemptible first, then by lowest priority, then the newest."""

    def __init__(self, quotas: Quotas, asker: Share, extras: Extras) -> None:
        self.quotas, self.asker, self._extras = quotas, asker, extras
        self.taken: dict[Share, None] = {}
        """Every job that was stripped. Some may have been given back."""

    @abstractmethod
    def lawful(self, lanes: Ints, leaves: Ints) -> Mask:
        """Which of these rows of the line belong to jobs that may be preempted now."""

    @abstractmethod
    def outranks(self, waiting: Demand) -> bool:
        """Whether a job that waits would be a lawful victim once it ran."""

    def _while_lawful(self, draft: Draft, offer: Offer) -> Offer:
        """Less the units whose jobs would no longer be lawful once those before them on their node had gone."""
        return offer

    def candidates(self, draft: Draft) -> Mask:
        line = draft.line
        return self.lawful(line.table, line.leaves) & (line.held > 0) if len(line.held) else everything(0)

    def count(self, draft: Draft) -> int:
        return len(np.unique(draft.line.table[JOB, self.candidates(draft)]))

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        line, lawful = draft.line, self.candidates(draft)
        if not lawful.any():
            return lack
        keys = -(line.traits[FIRMNESS] << 33) - line.traits[PRIORITY]
        if lack.cap is None and lack.shortage is None:
            return self._clear_a_node(draft, lack.need, lawful, keys) or lack
        rows = rivals(draft, lack)
        for share in in_the_way(
            draft, lack, (rows := rows[lawful.take(rows)])[(-keys.take(rows)).argsort(kind="stable")]
        ):
            return [self._strip(draft, share)]
        return lack

    def _strip(self, draft: Draft, share: Share) -> Loan:
        self.taken[share] = None
        return strip(draft, share)

    def _clear_a_node(self, draft: Draft, need: Need, lawful: Mask, keys: Ints) -> list[Loan]:
        """Extras that were of no use alone may be of use beside victims, and go before them."""
        room, nodes = draft.room, draft.room.could_hold(need)
        extras = self._extras.offer(draft, need, draft.line.rivals(()), alone=False)
        victims = self._while_lawful(draft, self.quotas.footholds.units(draft.line, lawful, nodes, keys))
        offer = extras.beside(victims._replace(levels=victims.levels - 2))
        for node, rows in offer.clearings(room, need):
            start, before, loans = draft.checkpoint(), room.cap_at(node, need), list[Loan]()
            for lane in map(draft.lane_at, rows):
                checkpoint = draft.checkpoint()
                if self._extras.take_from(draft, lane, node):
                    loans.append(draft.journal[checkpoint:])
                elif lane.spot_on(room, node) and self._is_lawful(draft, lane.share):
                    loans.append(self._strip(draft, lane.share))
                if room.cap_at(node, need) > before:
                    return loans
            draft.roll_back(start)
        return []

    def _is_lawful(self, draft: Draft, share: Share) -> bool:
        rows = slice(share.row, (share.row or 0) + len(share.lanes))
        return bool(self.lawful(draft.line.table[:, rows], draft.line.leaves[rows]).any())


class Borrowers(Victims):
    """For a job within its guarantee: jobs of no higher priority, in other queues that are over theirs."""

    def __init__(self, quotas: Quotas, asker: Share, extras: Extras) -> None:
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

    def lawful(self, lanes: Ints, leaves: Ints) -> Mask:
        # Without this shield, two queues whose guarantees the cluster cannot meet would evict each other for ever.
        shielded = within(self.quotas.slack(self._ignored).take(leaves, axis=1), _used_by_job(lanes), 0)
        lower = lanes[TRAITS + PRIORITY] <= self.asker.demand.priority
        return lower & (leaves != self._leaf) & ~shielded & (self._excess(leaves) > 0).any(axis=0)

    def outranks(self, waiting: Demand) -> bool:
        tree = self.quotas.tree
        leaf, amounts = tree.leaf(waiting.terms), np.array([tree.vector(waiting.request)]).T
        entitled = within(self.quotas.slack(self._ignored)[:, [leaf]], amounts, amounts).item()
        return waiting.priority <= self.asker.demand.priority and leaf != self._leaf and not entitled

    def _while_lawful(self, draft: Draft, offer: Offer) -> Offer:
        line, leaves = draft.line, draft.line.leaves
        offer = offer.in_turn(offer.nodes * len(self.quotas.tree.queues) + leaves.take(offer.lanes))
        groups = offer.nodes * len(self.quotas.tree.queues) + leaves.take(offer.lanes)
        firsts, jobs = groups.searchsorted(groups), line.table[JOB].take(offer.lanes)
        gone = np.stack([sums_before(amounts.take(offer.lanes), firsts) for amounts in line.traits[AMOUNTS:]])
        # A job goes whole, so what counts for all its units is what had gone before its first.
        indexes = np.arange(len(jobs))
        leading = np.maximum.accumulate(indexes * ((np.diff(jobs, prepend=-2) != 0) | (firsts == indexes)))
        return offer.only(any_row(gone.take(leading, axis=1) < self._excess(leaves.take(offer.lanes))))


class Neighbours(Victims):
    """For a job that is pinned to nodes: jobs of strictly lower priority with a worker on one of those."""

    def __init__(self, quotas: Quotas, asker: Share, extras: Extras, draft: Draft) -> None:
        super().__init__(quotas, asker, extras)
        room = draft.room
        rosters = (room.roster(room.rows[node])[1] for node in asker.demand.pins if node in room.rows)
        self._jobs = [draft.tenants[worker.job].number for workers in rosters for worker in workers if worker]

    def lawful(self, lanes: Ints, leaves: Ints) -> Mask:
        return (lanes[TRAITS + PRIORITY] < self.asker.demand.priority) & np.isin(lanes[JOB], self._jobs)

    def outranks(self, waiting: Demand) -> bool:
        return waiting.priority < self.asker.demand.priority

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        return lack if lack.cap or lack.need.node is None else super().relieve(draft, lack)
