"""A slot passes on only when it is free, and planned changes keep to closed nodes and jobs' budgets."""

from collections import Counter
from collections.abc import Collection, Iterator

from ...scheduler.model.schedule import Cause, Move
from ..changes import BecameUnready, Change, Retired, RolloutBegun
from ..handlers.rollouts import in_former_parts
from ..job_state import Job
from ..language.commands import Promote, Restart
from ..language.job_spec import TaskScheduler
from ..reducer import Step
from ..slot import Slot
from ..state import Replica
from .allocations import allocation


def check_claims(before: Replica, after: Replica) -> Iterator[str]:
    held = {slot: (node, token) for node, slots in after.claims_by_node.items() for slot, token in slots.items()}
    if held != {slot: holder[:2] for slot, holder in after.claims.items()}:
        yield "the claims by slot and by node differ"
    claims = Counter(slot.job for slot in held)
    ready = Counter(slot.job for slot in held if after.claims[slot].is_serving)
    items = Counter(slot.job for slot in held if after.claims[slot].item is not None)
    if dict(after.tallies.items()) != {job: (count, ready[job], items[job]) for job, count in claims.items()}:
        yield "the jobs' counts of claims are wrong"
    for slot in (slot for slots in after.starting.values() for slot in slots):
        if slot not in after.claims or after.claims[slot].ready:
            yield f"{slot} counts as starting, and is ready or unclaimed"
    for job in after.jobs.values():
        for slot in job.flow.endpoints if job.flow else ():
            if slot not in after.claims:
                yield f"{slot} listens, but nobody holds it"
    for slot, holder in after.claims.items():
        earlier = before.claims.get(slot)
        if holder.node not in after.members:
            yield f"{slot} is held by {holder.node}, which is no member"
        if holder[:2] != (earlier[:2] if earlier else (holder.node, after.offset)):
            yield f"{slot} passed to {holder.node} with token {holder.token} without being free"


def check_operations(replica: Replica) -> Iterator[str]:
    operations = replica.operations
    deploying = *operations.rolling, *operations.reverting
    for name in *deploying, *operations.rebalancing, *operations.avoiding, *operations.retrying:
        if name not in replica.schedule.jobs:
            yield f"{name} has ended, and is still being rolled out, rebalanced or kept off a node"


def check_closed_nodes(before: Replica, step: Step) -> Iterator[str]:
    after, fleet = step.replica, step.replica.schedule.fleet
    cordoned, drains = after.operations.cordoned, dict(after.operations.drains)
    for node in fleet.rows:
        is_out_of_service = node in cordoned or drains.get(node, False) or node not in after.members
        if is_out_of_service and not fleet.is_closed(node):
            yield f"{node} is out of service, but takes new workers"
        if fleet.is_closed(node) and not is_out_of_service and node not in drains:
            yield f"{node} takes no new workers, for no reason"
    for move in (change for change in step.changes if isinstance(change, Move) and change.started):
        if move.node in cordoned and move.node in before.operations.cordoned:
            yield f"{move.job}/{move.task}/{move.slot} was placed on {move.node}, which is cordoned"


def check_budgets(before: Replica, step: Step) -> Iterator[str]:
    """When a rollout, a drain or rebalancing takes down a worker that was ready, its job stays within its budget."""
    if isinstance(step.command, Restart) and step.command.task:
        return
    after, moves = step.replica, (change for change in step.changes if not _ends_a_drain(before, step, change))
    down_anyway = set(map(_gone_down_unplanned, step.changes))
    taken = (slot for slot in map(_taken_down_by_plan, moves) if slot and slot not in down_anyway)
    for name in dict.fromkeys(slot.job for slot in taken if _is_ready(before, slot) and slot in after.claims):
        job, earlier = after.jobs[name], before.jobs[name]
        stops_all = RolloutBegun(name, 0) in step.changes and (job.spec.stops_all or earlier.spec.stops_all)
        staying = {Slot(name, *key) for key in allocation(after, job).keys() & allocation(before, earlier).keys()}
        staying -= _given_up(job, step, (Cause.SHARE, Cause.UPDATED))
        unfinished = (slot for slot in staying if not earlier.has_finished(slot) and slot.task not in job.arrays)
        down = sum(not (job.has_finished(slot) or _is_ready(after, slot)) for slot in unfinished)
        one_set = len(job.spec.tasks) if job.spec.task_scheduler is TaskScheduler.COLOCATED else 0
        if not (stops_all or job.spec.restarts_whole) and down > max(job.spec.max_unavailable, one_set):
            yield f"{name} has {down} slots down, and allows {job.spec.max_unavailable}"


def _ends_a_drain(before: Replica, step: Step, change: Change) -> bool:
    """A per-node worker goes nowhere, so its stop is outside the budget. This entry may have made its task per-node."""
    if not isinstance(change, Move) or change.cause is not Cause.DRAINED:
        return False
    jobs = (replica.jobs[change.job] for replica in (before, step.replica) if change.job in replica.jobs)
    return any(task.per_node and task.name == change.task for job in jobs for task in job.spec.tasks)


def check_canaries(before: Replica, step: Step) -> Iterator[str]:
    """Until it is promoted, a rollout takes no slot but its canaries to the new revision."""
    after = step.replica
    for name, job in after.jobs.items() if after.jobs is not before.jobs else ():
        earlier = before.jobs.get(name)
        was, now = earlier and earlier.deployment.rollout, job.deployment.rollout
        if not (earlier and was and was.canaries):
            continue
        if job.spec is not earlier.spec or isinstance(step.command, Promote | Restart):
            continue
        if job.state.has_ended:
            continue
        for slot in (slot for slot in was.behind if slot not in was.canaries and not (now and slot in now.behind)):
            # One that has lost its peer is placed with the new revision's needs, and so runs that.
            had_peer, has_peer = job.peer_of(before.schedule, slot), job.peer_of(after.schedule, slot)
            has_lost_its_peer = not (had_peer and has_peer) or slot in _given_up(job, step, (Cause.SHARE,))
            if not (has_lost_its_peer and slot in in_former_parts(before.schedule, name)):
                yield f"{slot} is no canary, and has been rolled out with no promotion"


def _given_up(job: Job, step: Step, causes: Collection[Cause]) -> set[Slot]:
    """The slots that the job may have shrunk by. If a later cycle of the entry gives one back, that is growth.

    Those are the stops with these causes, and any of a drain's but the last.
    """
    elastic = {task.name for task in job.spec.tasks if task.low < task.high}
    stops = [each for each in step.changes if isinstance(each, Move) and not each.started and each.job == job.spec.id]
    shrinking = [move for move in stops if move.cause in causes]
    shrinking += [move for move in stops if move.cause is Cause.DRAINED][:-1]
    return {Slot(move.job, move.task, move.slot) for move in shrinking if move.task in elastic}


def _taken_down_by_plan(change: Change) -> Slot | None:
    match change:
        case Move(started=False, cause=Cause.DRAINED | Cause.REBALANCED):
            return Slot(change.job, change.task, change.slot)
        case Retired():
            return change.slot
        case _:
            return None


def _gone_down_unplanned(change: Change) -> Slot | None:
    match change:
        case Move(cause=Cause.DRAINED | Cause.REBALANCED | Cause.AVOIDED | Cause.UPDATED):
            return None
        case Move(started=False):
            return Slot(change.job, change.task, change.slot)
        case BecameUnready():
            return change.slot
        case _:
            return None


def _is_ready(replica: Replica, slot: Slot) -> bool:
    return (holder := replica.claims.get(slot)) is not None and holder.is_serving
