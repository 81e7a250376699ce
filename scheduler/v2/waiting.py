"""The waiting jobs' turns in a round: who is worth a try, who is next, and whom one failure stands for."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..admitting.bounds import might_use, no_smaller
from ..admitting.grounds import askers
from ..admitting.limits import eligible, has_headroom
from ..admitting.order import QueueOrder
from ..admitting.set_aside import renew_set_aside
from ..base.arrays import HIGHEST, Mask, everything, ints, sums_by, where
from ..draft.job import DraftJob
from ..draft.quotas import Quotas
from ..draft.running_table import PRIORITY
from ..draft.waiting_table import AFTER_LOSS, JOB, NEED, ORDER, SHAPE, TRAITS, UNITS, several_lanes
from ..model.demand import JobScheduler
from ..model.queues import leaves_in
from ..placing.place import Lack
from .bounds import most_gained, too_large
from .draft import OrderedDraft
from .holds import holder_among, kept_off_hold


class Waiting:
    """Each is tried at most once, by priority and then submission, and between queues in their order."""

    def __init__(self, draft: OrderedDraft, tried: Sequence[int] | None = None) -> None:
        """`tried` has the numbers of those that had their turn in an earlier entry, if the round began in one."""
        self._draft, self._table, quotas = draft, draft.waiting.table, draft.quotas
        self._order = quotas and QueueOrder(draft, quotas, self._table)
        self._row = 0
        allowed = eligible(draft)
        self._preempting = allowed & askers(draft, quotas) if quotas else ~everything(len(allowed))
        self._coming_back: Mask = allowed & (self._table[AFTER_LOSS] > 0)
        if self._coming_back.any():
            self._coming_back &= -self._table[ORDER] > draft.running.table[PRIORITY].min(initial=HIGHEST)
        if quotas:
            allowed &= has_headroom(draft, quotas)
            self._renew_hold(quotas, allowed)
        untried = everything(len(allowed)) if tried is None else ~np.isin(self._table[JOB], tried)
        if tried is not None:
            draft.reconsider()
        self._hopeful = untried & allowed & self._have_new_chances()
        """Those that might start without stopping a job."""
        if np.count_nonzero(self._hopeful) > 1:
            self._hopeful &= ~too_large(draft, self._table, self._hopeful, kept_off_hold(draft, self._table))
        self._preempting &= untried
        self._coming_back &= untried
        # What has come free since the round began in an earlier entry is not known.
        draft.changed.opened, draft.changed.newcomers = set() if tried is None else None, []

    def _have_new_chances(self) -> Mask:
        """Since the last round, in this entry or before."""
        draft, table, changed = self._draft, self._table, self._draft.changed
        # Room under a max, or a place among the percentages, may have come free with no node's room.
        if (
            changed.opened is None
            or draft.job_scheduler is JobScheduler.PERCENTAGE
            or (changed.opened and draft.quotas)
        ):
            return might_use(draft, draft.room.order)
        chances = might_use(draft, ints(sorted(changed.opened)))
        if changed.newcomers:
            chances |= np.isin(table[JOB], [draft.jobs[job].number for job in changed.newcomers if job in draft.jobs])
        has_changed = draft.decided.started or draft.decided.moves or changed.capacity
        return chances | several_lanes(table) if has_changed else chances

    def _renew_hold(self, quotas: Quotas, allowed: Mask) -> None:
        renew_set_aside(self._draft, quotas, allowed, partial(holder_among, self._draft))

    @property
    def _untried(self) -> Mask:
        return self._hopeful | self._preempting | self._coming_back

    @property
    def is_done(self) -> bool:
        return not self._untried.any()

    def tried(self) -> list[int]:
        return self._table[JOB, ~self._untried].tolist()

    def next(self) -> tuple[DraftJob, bool, bool]:
        """A job, whether it may come back at the cost of lower priorities, and whether it may preempt."""
        untried = self._untried
        row = self._row = self._order.first(where(untried)) if self._order else int(untried.argmax())
        rights = self._coming_back.item(row), self._preempting.item(row)
        self._hopeful[row] = self._preempting[row] = self._coming_back[row] = False
        return self._draft.job(self._draft.numbered[self._table.item(JOB, row)]), *rights

    def note_start(self, job: DraftJob) -> None:
        draft = self._draft
        if (quotas := draft.quotas) and quotas.set_aside and quotas.set_aside.job == job.demand.job:
            self._renew_hold(quotas, eligible(draft) & has_headroom(draft, quotas))

    def rule_out(self, job: DraftJob, lack: Lack, *, came_back: bool, preempted: bool) -> None:
        """The latest has failed, though it tried those two rights. Those that would fail too lose their turn."""
        if self.is_done:
            return
        draft, table, row = self._draft, self._table, self._row
        failing = no_smaller(draft, table, job.demand, lack)
        alike: Mask = (table[SHAPE] == job.demand.shape) & (table[ORDER] >= table[ORDER, row])
        if quotas := draft.quotas:
            leaves, kept_off = leaves_in(table[TRAITS:]), kept_off_hold(draft, table)
            no_freer = kept_off | ~kept_off[row]
            same_leaf: Mask = leaves == leaves[row]
            failing = no_freer & ((failing & same_leaf) | self._fail_in_other_leaves(quotas, job, lack, failing))
            alike &= no_freer & same_leaf
        self._hopeful &= ~failing
        self._coming_back &= ~(alike & came_back)
        self._preempting &= ~(alike & preempted)

    def _fail_in_other_leaves(self, quotas: Quotas, job: DraftJob, lack: Lack, no_smaller: Mask) -> Mask:
        """They have the same free room and the same donors, and besides them the extras inside their own guarantee."""
        draft, running, table, tree = self._draft, self._draft.running, self._table, quotas.tree
        nobody, giving = ~everything(table.shape[1]), running.leaves[running.has_extras]
        was_denied_own_extras = draft.job_scheduler is JobScheduler.GREEDY and tree.leaf(job.demand.terms) in giving
        if was_denied_own_extras or lack.cap or quotas.cap(job.missing()):
            return nobody
        if not tree.is_guarded.take(giving).any():
            return no_smaller
        draft.deal.catch_up(draft, quotas)
        private, guarantors = draft.deal.guaranteed_extras(), tree.nearest_guarantors
        is_one_fixed_lane = len(job.lanes) == 1 and lack.shortage is None and not lack.need.floats
        if is_one_fixed_lane and not draft.room.has_floating:
            private = private * most_gained(draft, lack.need)
        own = sums_by(guarantors.take(running.leaves), private, len(tree.queues)).take(
            guarantors.take(leaves_in(table[TRAITS:]))
        )
        if is_one_fixed_lane and not draft.room.has_floating:
            return (table[NEED] == lack.need.key) & (table[UNITS] > lack.have + own)
        return no_smaller & (own == 0)
