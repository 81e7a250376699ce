"""The waiting jobs' turns in a round: who is worth a try, who is next, and whom one failure rules out."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..admitting.bounds import might_use, no_smaller
from ..admitting.grounds import askers
from ..admitting.limits import eligible, has_headroom, under_the_same_limits
from ..admitting.order import QueueOrder
from ..admitting.set_aside import renew_set_aside
from ..base.arrays import HIGHEST, Mask, ints, nothing, where
from ..draft.job import DraftJob
from ..draft.quotas import Quotas
from ..draft.running_table import PRIORITY
from ..draft.waiting_table import AFTER_LOSS, JOB, ORDER, SHAPE, TRAITS, row_of, several_lanes
from ..model.demand import JobScheduler
from ..model.queues import leaves_in
from ..placing.place import Lack
from .backfill import promise_for
from .bounds import fail_in_other_leaves, too_large
from .draft import OrderedDraft
from .holds import holder_among, in_backfill_order, kept_off_hold


class Turn(NamedTuple):
    """A waiting job, and the rights to stop whole jobs that are worth its trying."""

    job: DraftJob
    row: int
    comes_back: bool
    preempts: bool


class Waiting:
    """Each is tried at most once, by priority and then submission, and between queues in their order."""

    def __init__(self, draft: OrderedDraft, tried: Sequence[int] | None = None) -> None:
        """`tried` has the numbers of those that had their turn in an earlier entry, if the round began in one."""
        table, quotas, allowed = draft.waiting.table, draft.quotas, eligible(draft)
        self._draft, self._table, self._order = draft, table, quotas and QueueOrder(draft, quotas, table)
        untried = allowed if tried is None else allowed & ~np.isin(table[JOB], tried)
        self._preempting = untried & askers(draft, quotas) if quotas else nothing(len(untried))
        self._coming_back: Mask = untried & (table[AFTER_LOSS] > 0)
        if self._coming_back.any():
            self._coming_back &= -table[ORDER] > draft.running.table[PRIORITY].min(initial=HIGHEST)
        if quotas:
            allowed = allowed & has_headroom(draft, quotas)
            self._renew_hold(quotas, allowed)
        # What has come free in earlier entries of a round is no longer known.
        if tried is not None:
            draft.reconsider()
        self._hopeful = untried & allowed & self._have_new_chances()
        """Those that might start without stopping a job."""
        if np.count_nonzero(self._hopeful) > 1:
            self._hopeful &= ~too_large(draft, table, self._hopeful, kept_off_hold(draft, table))
        if tried is None:
            draft.changed.freed, draft.changed.newcomers = set(), []

    def _have_new_chances(self) -> Mask:
        """The jobs whose chances may have improved since the last round, in this entry or before."""
        draft, table, freed = self._draft, self._table, self._draft.changed.freed
        # Room under a max, or a place among the percentages, is of use on any node, and not only on the freed ones.
        if freed is None or (freed and draft.quotas) or draft.job_scheduler is JobScheduler.PERCENTAGE:
            return might_use(draft, draft.room.order)
        chances = might_use(draft, ints(sorted(freed)))
        for name in draft.changed.newcomers:
            if name in draft.jobs and (job := draft.job(name)).rank is None:
                chances[row_of(table, job.demand, job.number)] = True
        has_changed = draft.decided.started or draft.decided.moves or draft.changed.capacity
        return chances | several_lanes(table) if has_changed else chances

    def _renew_hold(self, quotas: Quotas, allowed: Mask) -> None:
        renew_set_aside(
            self._draft, quotas, allowed, partial(holder_among, self._draft), partial(promise_for, self._draft, quotas)
        )

    @property
    def _untried(self) -> Mask:
        return self._hopeful | self._preempting | self._coming_back

    @property
    def is_done(self) -> bool:
        return not self._untried.any()

    def tried(self) -> list[int]:
        return self._table[JOB, ~self._untried].tolist()

    def next(self) -> Turn:
        draft, untried = self._draft, self._untried
        if self._order:
            row = self._order.first(in_backfill_order(draft, self._table, where(untried)))
        else:
            row = int(untried.argmax())
        job = draft.job(draft.numbered[self._table.item(JOB, row)])
        turn = Turn(job=job, row=row, comes_back=self._coming_back.item(row), preempts=self._preempting.item(row))
        self._hopeful[row] = self._preempting[row] = self._coming_back[row] = False
        return turn

    def note_start(self, job: DraftJob) -> None:
        draft = self._draft
        if (quotas := draft.quotas) and quotas.set_aside and quotas.set_aside.job == job.demand.job:
            self._renew_hold(quotas, eligible(draft) & has_headroom(draft, quotas))

    def rule_out(self, turn: Turn, lack: Lack) -> None:
        """This job has failed. Those that would fail too lose their turn."""
        if self.is_done:
            return
        draft, table, demand = self._draft, self._table, turn.job.demand
        failing = no_smaller(draft, table, demand, lack)
        no_more_rights: Mask = (table[SHAPE] == demand.shape) & (-table[ORDER] <= demand.priority)
        if quotas := draft.quotas:
            leaves, kept_off = leaves_in(table[TRAITS:]), kept_off_hold(draft, table)
            same_leaf: Mask = leaves == leaves[turn.row]
            same_limits = under_the_same_limits(draft, turn.job.missing(), table[TRAITS:])
            no_more_nodes = (kept_off | ~kept_off[turn.row]) & same_limits
            failing_elsewhere = fail_in_other_leaves(draft, quotas, table, turn.job, lack)
            failing = no_more_nodes & ((failing & same_leaf) | failing_elsewhere)
            no_more_rights &= no_more_nodes & same_leaf
        self._hopeful &= ~failing
        self._coming_back &= ~(no_more_rights & turn.comes_back)
        self._preempting &= ~(no_more_rights & turn.preempts)
