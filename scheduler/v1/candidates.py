"""Which waiting jobs to try, and in what order. One failure rules out all that would fail the same way."""

from collections.abc import Iterator

import numpy as np

from ..admitting.bounds import might_use, no_smaller
from ..admitting.grounds import askers
from ..admitting.limits import eligible, has_headroom
from ..admitting.order import QueueOrder
from ..admitting.set_aside import renew_set_aside
from ..base.arrays import Ints, Mask, everything, ints, nothing, where, zeros
from ..draft import waiting_table
from ..draft.draft import Draft
from ..draft.job import DraftJob
from ..draft.quotas import Quotas, covers
from ..draft.running_table import HELD, LOW, NO_GIVE
from ..model.demand import Demand, JobScheduler
from ..model.lanes import Need
from ..model.machine import PEERS
from ..model.queues import AMOUNTS, LEAF
from ..model.schedule import Column
from ..placing.place import Lack


def candidates(draft: Draft) -> "Candidates":
    return Candidates(draft) if draft.quotas is None else _OfQueues(draft, draft.quotas)


class Candidates:
    """By priority and then submission."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._table, self._row = draft, waiting_table.NO_WAITING, 0
        self._hopeful = everything(0)
        """The rows of the waiting table that are still to be tried."""

    def __iter__(self) -> Iterator[DraftJob]:
        draft = self._draft
        if draft.job_scheduler is not JobScheduler.PERCENTAGE and draft.changed.freed == set():
            yield from map(draft.job, draft.changed.newcomers)
        elif (table := draft.waiting.table).size:
            self._table = table
            self._hopeful = self._worth_a_try(eligible(draft))
            while self._hopeful[row := int(self._hopeful.argmax())]:
                yield self._take(row)

    def _take(self, row: int) -> DraftJob:
        self._row, self._hopeful[row] = row, False
        return self._draft.job(self._draft.numbered[self._table.item(waiting_table.JOB, row)])

    def _worth_a_try(self, allowed: Mask) -> Mask:
        draft = self._draft
        if draft.job_scheduler is JobScheduler.PERCENTAGE or draft.changed.freed is None:
            return allowed
        new = np.isin(self._table[waiting_table.JOB], [draft.jobs[job].number for job in draft.changed.newcomers])
        return allowed & (new | might_use(draft, ints(sorted(draft.changed.freed))))

    @property
    def may_preempt(self) -> bool:
        """Whether the latest one may."""
        return False

    def rule_out(self, demand: Demand, lack: Lack) -> None:
        """The latest one has failed, so skip those that would too."""
        self._hopeful &= ~no_smaller(self._draft, self._table, demand, lack)


class _OfQueues(Candidates):
    """In the order of the queues, with those that may preempt."""

    def __init__(self, draft: Draft, quotas: Quotas) -> None:
        super().__init__(draft)
        self._quotas, self._table = quotas, draft.waiting.table
        self._leaves: Ints = self._table[waiting_table.TRAITS + LEAF]
        self._amounts = self._table[waiting_table.TRAITS + AMOUNTS :]
        self._asking, self._asks = everything(0), False
        """The rows that are still to try preempting, and whether the latest one does."""

    def __iter__(self) -> Iterator[DraftJob]:
        draft, quotas, allowed = self._draft, self._quotas, eligible(self._draft)
        self._asking = allowed & askers(draft, quotas)
        allowed &= has_headroom(draft, quotas)
        renew_set_aside(draft, quotas, allowed)
        self._hopeful = self._worth_a_try(allowed)
        headroom = quotas.headroom(np.maximum(quotas.usage, quotas.peak)).take(self._leaves, axis=1)
        was_capped = (self._amounts > headroom).any(axis=0)
        self._hopeful |= allowed & was_capped & self._under_changed_limits().take(self._leaves)
        order = QueueOrder(draft, quotas, self._table)
        while len(rows := where(self._hopeful | self._asking)):
            row = order.first(rows)
            self._asks, self._asking[row] = self._asking.item(row), False
            yield (job := self._take(row))
            if quotas.set_aside and quotas.set_aside.job == job.demand.job and job.rank is not None:
                renew_set_aside(draft, quotas, eligible(draft) & has_headroom(draft, quotas))

    def _under_changed_limits(self) -> Mask:
        """The queues under whose limit root some job has changed, so that a max may have room that it lacked."""
        tree = self._quotas.tree
        changed = nothing(len(tree.queues))
        changed[tree.limit_roots.take(sorted(self._quotas.changed_leaves))] = True
        return changed.take(tree.limit_roots)

    @property
    def may_preempt(self) -> bool:
        return self._asks

    def rule_out(self, demand: Demand, lack: Lack) -> None:
        table, others = self._table, ~self._has_set_aside()
        same_queue: Mask = self._leaves == self._leaves[self._row]
        if self._asks:
            no_higher_priority = table[waiting_table.ORDER] >= -demand.priority
            same_shape = table[waiting_table.SHAPE] == demand.shape
            self._asking[same_queue & others & no_higher_priority & same_shape] = False
        no_more_donors = same_queue
        if lack.cap is None and not self._was_denied_own_extras():
            no_more_donors = same_queue | ~self._has_private_donors()
            if lack.shortage is None and len(demand.lanes) == 1 and not lack.need.floats:
                self._rule_out_beyond(lack, others)
        self._hopeful[no_more_donors & others & no_smaller(self._draft, self._table, demand, lack)] = False

    def _givers(self) -> Ints:
        """The leaf of each running lane that has extras."""
        running = self._draft.running
        return running.leaves[running.gives != NO_GIVE]

    def _was_denied_own_extras(self) -> bool:
        """Under the greedy scheduler, the extras of the failed job's queue yield to every other but that one."""
        return self._draft.job_scheduler is JobScheduler.GREEDY and self._leaves[self._row] in self._givers()

    def _has_private_donors(self) -> Mask:
        """The waiting jobs under whose limit root there are extras that a guarantee may keep from other queues."""
        tree, givers = self._quotas.tree, self._givers()
        guarded_roots = tree.limit_roots.take(givers[tree.is_guarded.take(givers)])
        guarded_lanes = np.bincount(guarded_roots, minlength=len(tree.limit_roots))
        return guarded_lanes[tree.limit_roots[self._leaves]] > 0

    def _rule_out_beyond(self, lack: Lack, others: Mask) -> None:
        """This spares the queues with private donors from failing one by one."""
        draft, table = self._draft, self._table
        same_need = table[waiting_table.NEED] == lack.need.key
        larger = self._hopeful & others & same_need & (table[waiting_table.UNITS] > lack.have)
        if draft.elastic_units.table.size and larger.any():
            most = lack.have + _private_room(draft, self._quotas, lack.need).take(self._leaves)
            self._hopeful[larger & (table[waiting_table.UNITS] > most)] = False

    def _has_set_aside(self) -> Mask:
        """The one job for which nodes are set aside. Another's failure says nothing of it."""
        set_aside = self._quotas.set_aside
        return self._table[waiting_table.JOB] == (self._draft.jobs[set_aside.job].number if set_aside else -1)


def _private_room(draft: Draft, quotas: Quotas, need: Need) -> Ints:
    """For each queue, at most how many more units of a fixed need it could make room for than any other queue could.

    The extras that a guarantee covers are there for their own queue. If the guarantee is an ancestor's, they are there
    for all the queues under their limit root.
    """
    room, running, tree = draft.room, draft.running, quotas.tree
    queues = len(tree.queues)
    offer = draft.elastic_units.extras(running, running.gives != NO_GIVE, room.could_hold(need), draft.job_order)
    offer = offer.sufficient(room, need)
    if not len(offer.lanes):
        return zeros(queues)
    # These three have a value for each running lane.
    extras: Ints = (running.table[HELD] - running.table[LOW]) // np.maximum(running.traits[AMOUNTS], 1)
    private = np.minimum(np.bincount(offer.lanes, minlength=len(extras)), extras) * tree.is_guarded.take(running.leaves)
    has_own_guarantee = tree.has_guarantee.take(running.leaves)
    # And these for each unit on offer.
    is_public = ~covers(quotas.slack().take(running.leaves, axis=1), running.traits[AMOUNTS:]).take(offer.lanes)
    is_private = private.take(offer.lanes) > 0

    bounds: list[Ints] = []
    for name, amount in need.amounts:
        per_unit: Ints = running.traits[AMOUNTS + tree.resources.index(name)]
        public_by_node = (room.columns[Column.OPEN] if name == PEERS else room.free[name]).copy()
        np.add.at(public_by_node, offer.nodes, per_unit.take(offer.lanes) * is_public)
        # A private unit that goes also makes useful what anyone could have had on its node.
        gains = private * per_unit
        np.add.at(gains, offer.lanes, public_by_node.take(offer.nodes) * is_private)
        by_leaf, by_limit_root = zeros(queues), zeros(queues)
        np.add.at(by_leaf, running.leaves, gains * has_own_guarantee)
        np.add.at(by_limit_root, tree.limit_roots.take(running.leaves), gains * ~has_own_guarantee)
        bounds.append((by_leaf + by_limit_root.take(tree.limit_roots)) // amount)
    return ints(bounds).min(axis=0)
