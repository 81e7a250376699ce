"""Which waiting jobs may preempt, and trying one of them."""

from collections.abc import Iterator
from contextlib import nullcontext

from . import waiting
from .admission import try_minimum
from .arrays import Ints, Mask
from .draft import Draft
from .extras import Extras
from .placement import Lack
from .queues import AMOUNTS, ASKS_FROM, PINNED, leaves_in
from .quotas import Quotas, within
from .share import Share
from .state import Cause, Preemption
from .victims import Borrowers, Neighbours, Victims


def entitled(draft: Draft, quotas: Quotas, traits: Ints) -> Mask:
    """Which of these waiting jobs could stand within a guarantee, if their queues' extras gave way."""
    slack = quotas.slack_at(quotas.minimums(draft.line)).take(leaves_in(traits), axis=1)
    return within(slack, traits[AMOUNTS:], traits[AMOUNTS:])


def askers(draft: Draft, quotas: Quotas) -> Mask:
    """The waiting jobs that have waited long enough to preempt, and have a guarantee or a pin to do it by."""
    traits, sharing = draft.waiting.table[waiting.TRAITS :], quotas.tree.sharing
    due = traits[ASKS_FROM] <= draft.clock - sharing.preemption_delay
    if not due.any():
        return due
    return due & (entitled(draft, quotas, traits) | ((traits[PINNED] > 0) & sharing.pins_preempt))


def grounds(draft: Draft, quotas: Quotas, share: Share) -> Iterator[Victims]:
    """The victims that a job has under each law that applies to it."""
    extras = Extras.for_minimum(draft, share.missing(), draft.starts)
    row = waiting.row_of(draft.waiting.table, share.demand, share.number)
    if entitled(draft, quotas, draft.waiting.table[waiting.TRAITS :, [row]]).item():
        yield Borrowers(quotas, share, extras)
    if share.demand.pins and quotas.tree.sharing.pins_preempt:
        yield Neighbours(quotas, share, extras, draft)


def try_with(draft: Draft, victims: Victims) -> Lack | None:
    quotas, share = victims.quotas, victims.asker
    with quotas.held_to_guarantee(share.missing()) if isinstance(victims, Borrowers) else nullcontext():
        return try_minimum(draft, share, victims)


def preempt(draft: Draft, quotas: Quotas, share: Share) -> bool:
    """Book a job's minimum at the cost of others', who then wait again; or change nothing."""
    for victims in grounds(draft, quotas, share):
        if victims.candidates(draft).any() and try_with(draft, victims) is None:
            for victim in victims.taken:
                if victim.is_short:
                    if victim.demand.job not in draft.started:
                        draft.preemptions.append(Preemption(victim.demand.job, share.demand.job))
                    draft.starve(victim, Cause.PREEMPTED)
            return True
    return False
