"""Which waiting jobs may preempt, and finding the fewest victims for one of them."""

from collections.abc import Iterator
from contextlib import nullcontext

from ...base.arrays import Ints, Mask
from ...draft import waiting_table
from ...draft.draft import Draft
from ...draft.job import DraftJob
from ...draft.quotas import Quotas, would_cover
from ...model.queues import AMOUNTS, ASKS_FROM, PINNED, leaves_in
from ...model.schedule import Cause, Preemption
from ...placing.acquire import Donors, give_back, strip
from ...placing.place import Lack
from ..taking.extras import Extras
from ..taking.victims import Borrowers, Neighbours, Victims
from .admit import try_minimum

_ATTEMPTS = 4


def entitled(draft: Draft, quotas: Quotas, traits: Ints) -> Mask:
    """Which of these waiting jobs could stand within a guarantee, if their queues' extras gave way."""
    slack = quotas.slack_at(quotas.minimums(draft.running))
    return would_cover(slack.take(leaves_in(traits), axis=1), traits[AMOUNTS:])


def askers(draft: Draft, quotas: Quotas) -> Mask:
    """The waiting jobs that have waited long enough to preempt, and have a guarantee or a pin to do it by."""
    traits, sharing = draft.waiting.table[waiting_table.TRAITS :], quotas.tree.sharing
    due = traits[ASKS_FROM] <= draft.clock - sharing.preemption_delay
    if not due.any():
        return due
    return due & (entitled(draft, quotas, traits) | ((traits[PINNED] > 0) & sharing.pins_preempt))


def grounds(draft: Draft, quotas: Quotas, job: DraftJob) -> Iterator[Victims]:
    """The victims that a job has on each ground that it has: a guarantee, or a pin."""
    extras = Extras.for_minimum(draft, job.missing(), draft.starts)
    row = waiting_table.row_of(draft.waiting.table, job.demand, job.number)
    if entitled(draft, quotas, draft.waiting.table[waiting_table.TRAITS :, [row]]).item():
        yield Borrowers(quotas, job, extras)
    if job.demand.pins and quotas.tree.sharing.pins_preempt:
        yield Neighbours(quotas, job, extras, draft)


def preempt(draft: Draft, quotas: Quotas, job: DraftJob) -> bool:
    """Book a job's minimum at the cost of others', who then wait again; or change nothing."""
    for victims in grounds(draft, quotas, job):
        if (stopped := find_victims(draft, victims)) is not None:
            for victim in stopped:
                if victim.demand.job not in draft.decided.started:
                    draft.decided.preemptions.append(Preemption(victim.demand.job, job.demand.job))
                draft.starve(victim, Cause.PREEMPTED)
            return True
    return False


def find_victims(draft: Draft, victims: Victims) -> list[DraftJob] | None:
    """Book the asker, and return the jobs that were stripped for it. None if it can't be done."""
    start = draft.checkpoint()
    if not victims.might_suffice(draft):
        return None
    for _ in range(_ATTEMPTS):
        earlier = len(victims.taken)
        if _try(draft, victims, victims) is None:
            stopped = [job for job in dict.fromkeys(victims.taken[earlier:]) if job.is_short]
            return _only_the_needed(draft, victims, stopped, start) if len(stopped) > 1 else stopped
        if len(victims.taken) == earlier:
            break
        # The last may have used up all that its queue had borrowed, and so have shielded one that would do.
        victims.spared.append(victims.taken[-1].number)
    return None


def _try(draft: Draft, victims: Victims, *tiers: Donors) -> Lack | None:
    quotas, job, set_aside = victims.quotas, victims.asker, victims.quotas.set_aside
    with quotas.limited_to_guarantee(job.missing()) if isinstance(victims, Borrowers) else nullcontext():
        # Nodes are set aside in vain from a job that could preempt the one that they are for.
        overrides = set_aside is not None and victims.outranks(draft, draft.jobs[set_aside.job].demand)
        return try_minimum(draft, job, *tiers, despite_set_aside=overrides)


def _only_the_needed(draft: Draft, victims: Victims, stopped: list[DraftJob], start: int) -> list[DraftJob]:
    """The asker has spread over all the room that was made. Placed anew, it may do without some of them."""

    def fits() -> bool:
        checkpoint = draft.checkpoint()
        lack = _try(draft, victims)
        draft.roll_back(checkpoint)
        return lack is None

    first_way = draft.journal[start:]
    draft.roll_back(start)
    loans = {job: strip(draft, job) for job in stopped}
    for job in sorted(stopped, key=victims.protection, reverse=True):
        checkpoint = draft.checkpoint()
        give_back(draft, loans[job])
        if not fits():
            draft.roll_back(checkpoint)
    needed = [job for job in stopped if job.is_short]
    if len(needed) == len(stopped) or _try(draft, victims) is not None:
        draft.roll_back(start)
        draft.redo(first_way)
        return stopped
    return needed
