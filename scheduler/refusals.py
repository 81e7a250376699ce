"""Why a queue's limits keep a job waiting, and why it does not preempt, in words and numbers."""

from .arrays import Ints
from .draft import Draft
from .preemption import grounds, try_with
from .quantities import format_amounts, format_duration, format_quantity
from .queues import UNSET
from .quotas import Cap, Quotas
from .share import Share
from .victims import Borrowers, Victims


def why_capped(quotas: Quotas, share: Share, cap: Cap) -> str:
    limit = quotas.tree.max.item(cap.resource, cap.queue)
    return _over("max", quotas, share, quotas.usage, cap.queue, cap.resource, limit)


def _over(what: str, quotas: Quotas, share: Share, usage: Ints, queue: int, resource: int, limit: int) -> str:
    name = quotas.tree.resources[resource]
    amounts = dict(share.demand.request)[name], usage.item(resource, queue), limit
    wanted, used, allowed = (format_quantity(name, amount) for amount in amounts)
    return f"needs {wanted} {name}, and {quotas.tree.queues[queue].name} uses {used} of its {what} of {allowed}"


def why_not_preempt(draft: Draft, job: str) -> str | None:
    """One of five refusals. None in a cluster where nothing could ever let this job preempt."""
    share, quotas = draft.share(job), draft.quotas
    if quotas is None:
        return None
    sharing, demand = quotas.tree.sharing, share.demand
    pinned = demand.pins and sharing.pins_preempt
    if not (pinned or quotas.tree.has_guarantee.any()):
        return None
    if not demand.terms.may_preempt:
        return "preemption preconditions failed: its may_preempt is false"
    laws = list(grounds(draft, quotas, share))
    if not laws:
        return f"preemption queue guarantees check failed: {_not_entitled(draft, quotas, share)}"
    if share.age.waits_since + sharing.preemption_delay > draft.clock:
        return f"preemption preconditions failed: it has not yet waited {format_duration(sharing.preemption_delay)}"
    return _why_in_vain(draft, laws[0])


def _not_entitled(draft: Draft, quotas: Quotas, share: Share) -> str:
    tree, usage = quotas.tree, quotas.minimums(draft.line)
    leaf = tree.leaf(share.demand.terms)
    for queue in tree.guarantors(leaf):
        for resource, amount in enumerate(tree.vector(share.demand.request)):
            limit: int = tree.guaranteed.item(resource, queue)
            if amount and limit != UNSET and usage[resource, queue] + amount > limit:
                return "it " + _over("guarantee", quotas, share, usage, queue, resource, limit)
    return f"{tree.queues[leaf].name} is guaranteed none of the {format_amounts(share.demand.request)} that it needs"


def _why_in_vain(draft: Draft, victims: Victims) -> str | None:
    demand, found = victims.asker.demand, victims.count(draft)
    if (lack := try_with(draft, victims)) is None:
        return None
    jobs = f"{found} job{'s' * (found != 1)}"
    if not isinstance(victims, Borrowers):
        if lack.cap:
            return "preemption preconditions failed: a pinned job needs room under its queue's max"
        below = f"{jobs} on {', '.join(demand.pins)} with a priority below {demand.priority}"
        return f"no fit on required node, preemption does not help: there {'is' if found == 1 else 'are'} {below}"
    lawful = f"{jobs} of priority {demand.priority} or lower in other queues that are over their guarantees"
    if victims.taken:
        stopped = f"stopping {len(victims.taken)} of the {lawful}"
        return f"preemption helped but short of resources: it still does not fit after {stopped}"
    return f"preemption does not help: there {'is' if found == 1 else 'are'} {lawful}" + (
        ", and no room to be had from stopping any" if found else ""
    )
