"""Why a queue's limits keep a job waiting, and why it does not preempt, in words and numbers."""

from ..admitting.grounds import Borrowers, Ground, LowerInQueue, Neighbours, grounds
from ..draft.cap import Cap
from ..draft.draft import AnyDraft, Draft
from ..draft.quotas import Quotas
from ..draft.running_table import JOB
from ..model.demand import Demand
from ..model.machine import PEERS, Resources
from ..model.quantities import counted, format_amounts, format_duration, format_quantity
from ..model.queues import UNSET, PriorityScope, Tree
from ..model.schedule import Schedule
from ..placing.place import never_fits
from .trials import Trials


def why_minimum_is_capped(quotas: Quotas, demand: Demand, cap: Cap) -> str:
    """Why a max keeps a job waiting. The amounts are those of its whole minimum."""
    is_too_large = dict(demand.request)[quotas.tree.resources[cap.resource]] > _limit(quotas.tree, cap)
    why = why_capped(quotas, demand.request, cap, workers=demand.minimum)
    return f"too large for its queue: {why}" if is_too_large else why


def why_capped(quotas: Quotas, request: Resources, cap: Cap, workers: int = 1) -> str:
    """As in "needs 2 gpu, and root.ml uses 7 of its max of 8"."""
    tree = quotas.tree
    resource, queue, limit = tree.resources[cap.resource], tree.queues[cap.queue].name, _limit(tree, cap)
    wanted = dict(request)[resource]
    needs, allowed = _needs(resource, wanted, workers), format_quantity(resource, limit)
    if cap.user is None:
        used = format_quantity(resource, quotas.usage.item(cap.resource, cap.queue))
        return f"{needs}, and {queue} uses {used} of its max of {allowed}"
    used = format_quantity(resource, limit + cap.excess - wanted)
    return f"{needs}, and its user has {used} of the max_per_user of {allowed} in {queue}"


def _limit(tree: Tree, cap: Cap) -> int:
    return (tree.max if cap.user is None else tree.max_per_user).item(cap.resource, cap.queue)


def _needs(resource: str, amount: int, workers: int) -> str:
    """An amount that is the sum over several workers says so."""
    needs = f"needs {format_amounts([(resource, amount)])}"
    return f"{needs} for its {workers} workers" if workers > 1 and resource != PEERS else needs


def why_not_preempt(trials: Trials[AnyDraft], schedule: Schedule, name: str) -> str | None:
    """One of the five refusals that the manual lists, or None where nobody would expect the job to preempt."""
    draft = trials.draft(schedule)
    job, quotas = draft.job(name), draft.quotas
    if quotas is None or not _might_be_expected_to_preempt(draft, quotas.tree, job.demand):
        return None
    tree, demand = quotas.tree, job.demand
    if not demand.terms.may_preempt:
        return "preemption preconditions failed: its may_preempt is false"
    if missing := [resource for resource, _ in demand.request if resource not in tree.resources]:
        return f"preemption does not help: no node offers {missing[0]}"
    if not (its_grounds := list(grounds(draft, quotas, job))):
        return f"preemption queue guarantees check failed: {_why_not_entitled(draft, quotas, demand)}"
    if job.age.waits_since + (delay := tree.sharing.preemption_delay) > draft.clock:
        return f"preemption preconditions failed: it has not yet waited {format_duration(delay)}"
    refusals = [_why_in_vain(trials, draft, quotas, ground) for ground in its_grounds]
    return "; ".join(filter(None, refusals)) or None


def _might_be_expected_to_preempt(draft: Draft, tree: Tree, demand: Demand) -> bool:
    leaf = tree.leaf(demand.terms)
    if (demand.pins and tree.sharing.pins_preempt) or tree.is_guarded[leaf] or tree.preempts_within[leaf]:
        return True
    # Where other queues have guarantees, its owner may wonder why this job can't do as theirs do.
    return bool(tree.has_guarantee.any()) and not never_fits(draft, demand)


def _why_not_entitled(draft: Draft, quotas: Quotas, demand: Demand) -> str:
    tree, usage = quotas.tree, quotas.minimums(draft.running)
    leaf = tree.leaf(demand.terms)
    for queue in tree.guarantors(leaf):
        for row, (resource, amount) in enumerate(zip(tree.resources, tree.vector(demand.request), strict=True)):
            used, limit = usage.item(row, queue), tree.guaranteed.item(row, queue)
            if amount and limit != UNSET and used + amount > limit:
                uses = f"uses {format_quantity(resource, used)} of its guarantee of {format_quantity(resource, limit)}"
                return f"it {_needs(resource, amount, demand.minimum)}, and {tree.queues[queue].name} {uses}"
    resources = " or ".join(resource for resource, _ in demand.request)
    return f"{tree.queues[leaf].name} has no guarantee of {resources}"


def _why_in_vain(trials: Trials[AnyDraft], draft: AnyDraft, quotas: Quotas, ground: Ground) -> str | None:
    """Why preempting on this ground does not start the job, or None if it would."""
    job, checkpoint = ground.asker, draft.checkpoint()
    found = len(set(draft.running.table[JOB, ground.candidates(draft)].tolist()))
    if trials.find_victims(draft, ground) is not None:
        draft.roll_back(checkpoint)
        return None
    if isinstance(ground, Neighbours) and quotas.cap(job.missing()):
        return "preemption preconditions failed: a pinned job needs room under its queue's max"
    victims = f"there {'is' if found == 1 else 'are'} {counted(found, 'job')} {_who_may_be_stopped(quotas, ground)}"
    if isinstance(ground, Neighbours):
        return f"no fit on required node, preemption does not help: {victims}"
    if not found:
        return f"preemption does not help: {victims}"
    if never_fits(draft, job.demand):
        return f"preemption does not help: {victims}, but it would not fit even an empty cluster"
    return f"preemption helped but short of resources: {victims}, and what may be stopped would not free enough"


def _who_may_be_stopped(quotas: Quotas, ground: Ground) -> str:
    demand, by_queue = ground.asker.demand, quotas.tree.sharing.priority_scope is PriorityScope.QUEUE
    if isinstance(ground, Borrowers):
        borrowing = "in other queues and outside their guarantees"
        return borrowing if by_queue else f"of priority {demand.priority} or lower {borrowing}"
    lower = f"with a priority below {demand.priority}"
    if isinstance(ground, LowerInQueue):
        return f"in its queue {lower}"
    on_its_nodes = f"on {', '.join(demand.pins)} {lower}"
    return f"of its queue {on_its_nodes}" if by_queue else on_its_nodes
