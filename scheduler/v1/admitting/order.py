"""Which waiting jobs to try, and in what order. One failure rules out all that would fail the same way."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ...base.arrays import Ints, Mask, any_row, everything, ints, where
from ...draft import waiting_table
from ...draft.draft import Draft
from ...draft.job import DraftJob
from ...draft.quotas import Quotas, is_unfilled, would_cover
from ...draft.running_table import NO_GIVE
from ...model import fair_share
from ...model.demand import Demand, JobScheduler, floating
from ...model.queues import AMOUNTS, LEAF, UNSET
from ...placing.place import Lack
from .admit import eligible, has_headroom
from .preemption import askers
from .set_aside import renew_set_aside
from .shortcuts import might_use, private_room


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
        if draft.job_scheduler is not JobScheduler.PERCENTAGE and draft.changed.opened == set():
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
        if draft.job_scheduler is JobScheduler.PERCENTAGE or draft.changed.opened is None:
            return allowed
        new = np.isin(self._table[waiting_table.JOB], [draft.jobs[job].number for job in draft.changed.newcomers])
        return allowed & (new | might_use(draft, ints(sorted(draft.changed.opened))))

    @property
    def may_preempt(self) -> bool:
        """Whether the latest one may."""
        return False

    def rule_out(self, demand: Demand, lack: Lack) -> None:
        """The latest one has failed, so skip those that would too."""
        self._hopeful &= ~self._no_smaller(demand, lack)

    def _no_smaller(self, demand: Demand, lack: Lack) -> Mask:
        """The waiting jobs that ask for at least what was lacking."""
        table, shortage = self._table, lack.shortage
        failing: Mask = table[waiting_table.SHAPE] == demand.shape
        if shortage is None and lack.cap is None and len(demand.lanes) == 1:
            failing |= (table[waiting_table.NEED] == lack.need.key) & (table[waiting_table.UNITS] > lack.have)
        if shortage is None or not all(lane.need.floats for lane in demand.lanes):
            return failing
        if shortage.nodes == self._draft.room.live:
            failing |= table[waiting_table.MINIMUM] > lack.have
        for tags in shortage.needs:
            failing |= (table[waiting_table.NEED] == floating(tags).key) & (table[waiting_table.UNITS] > lack.have)
        return failing


class _OfQueues(Candidates):
    """First for guarantees, then within each queue's slice of what is free, then by the lowest priority number."""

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
        while len(rows := where(self._hopeful | self._asking)):
            row = self._first(rows)
            self._asks, self._asking[row] = self._asking.item(row), False
            yield (job := self._take(row))
            if quotas.set_aside and quotas.set_aside.job == job.demand.job and job.rank is not None:
                renew_set_aside(draft, quotas, eligible(draft) & has_headroom(draft, quotas))

    def _under_changed_limits(self) -> Mask:
        """The queues under whose limit root some job has changed, so that a max may have room that it lacked."""
        tree = self._quotas.tree
        changed = ~everything(len(tree.queues))
        changed[tree.limit_roots.take(sorted(self._quotas.changed_leaves))] = True
        return changed.take(tree.limit_roots)

    @property
    def may_preempt(self) -> bool:
        return self._asks

    def _first(self, rows: Ints) -> int:
        """The row to try next: of the most deserving, the earliest in the queue with the lowest priority number."""
        quotas, leaves = self._quotas, self._leaves.take(rows)
        if (leaves == leaves[0]).all():
            return rows.item(0)
        deserving = self._most_deserving(rows, leaves)
        if deserving.any():
            rows, leaves = rows[deserving], leaves[deserving]
        queues, firsts = np.unique(leaves, return_index=True)
        numbers = [quotas.priority(leaf, self._draft.clock) for leaf in queues.tolist()]
        _, _, row = min(zip(numbers, quotas.loads(queues).tolist(), rows.take(firsts).tolist(), strict=True))
        return row

    def _most_deserving(self, rows: Ints, leaves: Ints) -> Mask:
        quotas = self._quotas
        slack, amounts = quotas.slack().take(leaves, axis=1), self._amounts.take(rows, axis=1)
        if (within_guarantee := would_cover(slack, amounts)).any():
            return within_guarantee
        if (partly_guaranteed := is_unfilled(slack, amounts)).any():
            return partly_guaranteed
        usage_after = amounts + quotas.usage.take(leaves, axis=1)
        return ~any_row(usage_after > self._slices.take(leaves, axis=1))

    @cached_property
    def _slices(self) -> Ints:
        """The usage up to which each queue stays within its slice. They are cut once, after the guarantees."""
        quotas, room, clock = self._quotas, self._draft.room, self._draft.clock
        free, limits = [room.unbooked(name) for name in quotas.tree.resources], quotas.usage.copy()
        leaves: list[int] = np.unique(self._leaves).tolist()
        usages = map(quotas.worth, limits[:, leaves].T.tolist())
        queues = {leaf: (quotas.priority(leaf, clock), usage) for leaf, usage in zip(leaves, usages, strict=True)}
        parts = fair_share.slices(quotas.worth(free), queues)
        # A third of three must come to one, though the fraction was rounded down.
        cut = [
            [min((amount * part + (1 << 32)) // fair_share.ONE, UNSET) for part in parts.values()] for amount in free
        ]
        limits[:, leaves] += ints(cut)
        return limits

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
        self._hopeful[no_more_donors & others & self._no_smaller(demand, lack)] = False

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
            most = lack.have + private_room(draft, self._quotas, lack.need).take(self._leaves)
            self._hopeful[larger & (table[waiting_table.UNITS] > most)] = False

    def _has_set_aside(self) -> Mask:
        """The one job for which nodes are set aside. Another's failure says nothing of it."""
        set_aside = self._quotas.set_aside
        return self._table[waiting_table.JOB] == (self._draft.jobs[set_aside.job].number if set_aside else -1)
