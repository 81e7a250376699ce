"""Why a queue's limits keep a job waiting, and why it does not preempt, in words and numbers."""

from ..admitting.grounds import Borrowers, Ground, LowerInQueue, grounds
from ..base.arrays import Ints
from ..draft.cap import Cap
from ..draft.draft import AnyDraft, Draft
from ..draft.job import DraftJob
from ..draft.quotas import Quotas
from ..draft.running_table import JOB
from ..model.machine import Resources
from ..model.quantities import counted, format_amounts, format_duration, format_quantity
from ..model.queues import UNSET, PriorityScope
from ..model.schedule import Schedule
from .trials import Trials


def why_capped(quotas: Quotas, request: Resources, cap: Cap) -> str:
    tree = quotas.tree
    limit: int = (tree.max if cap.user is None else tree.max_per_user).item(cap.resource, cap.queue)
    too_large = "too large for its queue: " * (dict(request)[tree.resources[cap.resource]] > limit)
    if cap.user is None:
        return too_large + _over("max", quotas, request, quotas.usage, cap, limit)
    name = tree.resources[cap.resource]
    wanted = dict(request)[name]
    used, allowed = (format_quantity(name, amount) for amount in (limit + cap.excess - wanted, limit))
    in_use = f"its user has {used} of the max_per_user of {allowed} in {tree.queues[cap.queue].name}"
    return f"{too_large}needs {format_amounts([(name, wanted)])}, and {in_use}"


def _over(what: str, quotas: Quotas, request: Resources, usage: Ints, cap: Cap, limit: int) -> str:
    name, queue = quotas.tree.resources[cap.resource], quotas.tree.queues[cap.queue].name
    wanted = format_amounts([(name, dict(request)[name])])
    used, allowed = format_quantity(name, usage.item(cap.resource, cap.queue)), format_quantity(name, limit)
    return f"needs {wanted}, and {queue} uses {used} of its {what} of {allowed}"


def why_not_preempt(trials: Trials[AnyDraft], schedule: Schedule, name: str, never_fits: bool) -> str | None:
    """One of five refusals, or None where nobody would expect the job to preempt."""
    draft = trials.draft(schedule)
    job, quotas = draft.job(name), draft.quotas
    if quotas is None:
        return None
    tree, demand = quotas.tree, job.demand
    pinned, leaf = demand.pins and tree.sharing.pins_preempt, tree.leaf(demand.terms)
    if not (
        pinned or tree.is_guarded[leaf] or tree.preempts_within[leaf] or (tree.has_guarantee.any() and not never_fits)
    ):
        return None
    if not demand.terms.may_preempt:
        return "preemption preconditions failed: its may_preempt is false"
    if missing := [resource for resource, _ in demand.request if resource not in tree.resources]:
        return f"preemption does not help: no node offers {missing[0]}"
    its_grounds = list(grounds(draft, quotas, job))
    if not its_grounds:
        return f"preemption queue guarantees check failed: {_not_entitled(draft, quotas, job)}"
    if job.age.waits_since + tree.sharing.preemption_delay > draft.clock:
        return (
            f"preemption preconditions failed: it has not yet waited {format_duration(tree.sharing.preemption_delay)}"
        )
    refusals = [_why_in_vain(trials, draft, quotas, ground, never_fits) for ground in its_grounds]
    return "; ".join(filter(None, refusals)) or None


def _not_entitled(draft: Draft, quotas: Quotas, job: DraftJob) -> str:
    tree, usage = quotas.tree, quotas.minimums(draft.running)
    leaf = tree.leaf(job.demand.terms)
    for queue in tree.guarantors(leaf):
        for resource, amount in enumerate(tree.vector(job.demand.request)):
            limit: int = tree.guaranteed.item(resource, queue)
            if amount and limit != UNSET and (excess := usage.item(resource, queue) + amount - limit) > 0:
                cap = Cap(queue, resource, excess)
                return "it " + _over("guarantee", quotas, job.demand.request, usage, cap, limit)
    return f"{tree.queues[leaf].name} is guaranteed none of the {format_amounts(job.demand.request)} that it needs"


def _why_in_vain(
    trials: Trials[AnyDraft], draft: AnyDraft, quotas: Quotas, ground: Ground, never_fits: bool
) -> str | None:
    job, checkpoint = ground.asker, draft.checkpoint()
    found = len(set(draft.running.table[JOB, ground.candidates(draft)].tolist()))
    if trials.find_victims(draft, ground) is not None:
        draft.roll_back(checkpoint)
        return None
    jobs, priority = f"there {'is' if found == 1 else 'are'} {counted(found, 'job')}", job.demand.priority
    by_queue = quotas.tree.sharing.priority_scope is PriorityScope.QUEUE
    if isinstance(ground, Borrowers):
        no_higher = "" if by_queue else f" of priority {priority} or lower"
        allowed = f"{jobs}{no_higher} in other queues and outside their guarantees"
    elif isinstance(ground, LowerInQueue):
        allowed = f"{jobs} in its queue with a priority below {priority}"
    elif quotas.cap(job.missing()):
        return "preemption preconditions failed: a pinned job needs room under its queue's max"
    else:
        below = f"{jobs}{' of its queue' * by_queue} on {', '.join(job.demand.pins)} with a priority below {priority}"
        return f"no fit on required node, preemption does not help: {below}"
    if found and not never_fits:
        return f"preemption helped but short of resources: {allowed}, and too little room is to be had from them"
    return f"preemption does not help: {allowed}" + ", but it would not fit even an empty cluster" * (found > 0)
