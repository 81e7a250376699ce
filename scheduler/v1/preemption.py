"""Trying a waiting job, and the whole jobs that give way: newer ones after a loss, and the victims of preemption."""

import numpy as np

from ..admitting.grounds import Borrowers, Ground, grounds
from ..admitting.set_aside import acquire_beside
from ..admitting.victims import Victims, only_the_needed
from ..base.arrays import Ints, Mask, ints
from ..draft.draft import Draft
from ..draft.job import DraftJob
from ..draft.quotas import Quotas, would_cover
from ..draft.running_table import JOB, PREEMPTION_TIER, PRIORITY, RANK
from ..model.demand import Demand
from ..model.schedule import Cause, Preemption
from ..placing.acquire import Donors, Loan, acquire, in_the_way, rivals, strip
from ..placing.place import Lack
from .extras import Extras

_ATTEMPTS = 4
_TIER_SHIFT = 33
"""Past the bits of a priority."""


def try_minimum(draft: Draft, job: DraftJob, *victims: Donors, despite_set_aside: bool = False) -> Lack | None:
    """Book a waiting job's minimum, at the cost of extras and of these victims only."""
    asks, set_aside = job.missing(), draft.quotas and draft.quotas.set_aside
    tiers = [_extras_for(draft, job), *victims]
    if set_aside and set_aside.job != job.demand.job and not despite_set_aside:
        return acquire_beside(set_aside, draft, asks, tiers)
    return acquire(draft, asks, tiers)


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


class _NewestFirst(Victims):
    """The preemptible first, then by lowest priority, then the newest."""

    def __init__(self, ground: Ground, extras: Extras) -> None:
        super().__init__(ground, extras)
        self.spared: list[int] = []
        """The numbers of the jobs that are to be left alone."""

    def keys(self, draft: Draft) -> Ints:
        return -(draft.running.table[PREEMPTION_TIER] << _TIER_SHIFT) - draft.running.table[PRIORITY]

    def candidates(self, draft: Draft) -> Mask:
        return super().candidates(draft) & ~np.isin(draft.running.table[JOB], self.spared)


def preempt(draft: Draft, quotas: Quotas, job: DraftJob) -> bool:
    """Book a job's minimum at the cost of others', who then wait again; or change nothing."""
    extras = _extras_for(draft, job)
    for ground in grounds(draft, quotas, job):
        if (stopped := find_victims(draft, ground, extras)) is not None:
            for victim in stopped:
                if victim.demand.job not in draft.decided.started:
                    draft.decided.preemptions.append(Preemption(victim.demand.job, job.demand.job))
                draft.starve(victim, Cause.PREEMPTED)
            return True
    return False


def _extras_for(draft: Draft, job: DraftJob) -> Extras:
    return Extras.for_minimum(draft, job.missing(), draft.starts)


def find_victims(draft: Draft, ground: Ground, extras: Extras | None = None) -> list[DraftJob] | None:
    """Book the asker, and return the jobs that were stripped for it. None if it can't be done."""
    start = draft.checkpoint()
    if not ground.might_suffice(draft):
        return None
    victims = _NewestFirst(ground, extras or _extras_for(draft, ground.asker))
    for _ in range(_ATTEMPTS):
        earlier = len(victims.taken)
        if _try(draft, ground, victims) is None:
            stopped = [job for job in dict.fromkeys(victims.taken[earlier:]) if job.is_short]
            return only_the_needed(draft, stopped, start, lambda: _try(draft, ground), _protection)
        if len(victims.taken) == earlier:
            break
        # The last may have used up all that its queue had borrowed, and so have shielded one that would do.
        victims.spared.append(victims.taken[-1].number)
    return None


def _protection(job: DraftJob) -> tuple[int, int, int]:
    return job.demand.preemption_tier, job.demand.priority, -(job.rank or 0)


def _try(draft: Draft, ground: Ground, *tiers: Donors) -> Lack | None:
    set_aside = draft.quotas and draft.quotas.set_aside
    with ground.limits():
        # Nodes are set aside in vain from a job that could preempt the one that they are for.
        overrides = set_aside is not None and _outranks(draft, ground, draft.jobs[set_aside.job].demand)
        return try_minimum(draft, ground.asker, *tiers, despite_set_aside=overrides)


def _outranks(draft: Draft, ground: Ground, waiting: Demand) -> bool:
    """Whether a job that waits would be an allowed victim once it ran."""
    asker = ground.asker.demand
    if not isinstance(ground, Borrowers):
        return waiting.priority < asker.priority
    quotas, tree = ground.quotas, ground.quotas.tree
    slack, leaf = quotas.slack_at(quotas.minimums(draft.running), ground.ignored), tree.leaf(waiting.terms)
    entitled = would_cover(slack[:, [leaf]], ints([tree.vector(waiting.request)]).T).item()
    return waiting.priority <= asker.priority and leaf != tree.leaf(asker.terms) and not entitled
