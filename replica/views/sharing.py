"""Queues and reservations as plain data."""

from collections import Counter
from typing import Any

from ...scheduler.model.demand import DEFAULT_QUEUE
from ...scheduler.model.fair_share import ONE
from ...scheduler.model.machine import PEERS, WHOLE
from ...scheduler.model.queues import RECOVERY_QUEUE, ROOT
from ...scheduler.nodes.room import Room
from ..job_state import Job, JobState
from ..state import Replica


def queue_of(replica: Replica, job: Job) -> str:
    """Where it runs or waits now, or for a job that has ended, where it was submitted to."""
    queue_state, scheduled = replica.schedule.queue_state, replica.schedule.jobs.get(job.spec.id)
    if not (queue_state and scheduled):
        return job.tenure.queue
    return queue_state.tree.queues[queue_state.tree.leaf(scheduled.demand.terms)].name


def describe_queues(replica: Replica) -> dict[str, Any]:
    queue_state, room = replica.schedule.queue_state, Room(replica.schedule.fleet)
    totals, used = room.capacity(), room.in_use()
    described: dict[str, Any] = {ROOT: _queue(used) | {"max": totals}, DEFAULT_QUEUE: _queue(used)}
    parents = {DEFAULT_QUEUE: [ROOT]}
    if queue_state:
        tree = queue_state.tree
        described.pop(DEFAULT_QUEUE)
        for column, queue in list(enumerate(tree.queues))[1:]:
            parents[queue.name] = [*(tree.queues[each].name for each in tree.lineages[column][1:]), ROOT]
            usage = dict(zip(tree.resources, queue_state.usage[:, column].tolist(), strict=True))
            described[queue.name] = _queue(usage) | {
                "guaranteed": dict(queue.guaranteed),
                "max": dict(queue.max),
                "priority_factor": tree.factors.item(column) / WHOLE,
                "preempt_within": tree.preempts_within.item(column),
                "priority": round(tree.priority(column, queue_state.history, replica.clock) / ONE, 3)
                if queue.name in tree.leaves
                else None,
            }
    for spec in replica.settings.queues.specs:
        if spec.name in described:
            described[spec.name] |= {"max_per_user": dict(spec.max_per_user), "max_time_limit": spec.max_time_limit}
    counts = Counter((queue_of(replica, job), job.state) for job in replica.jobs.values() if not job.state.has_ended)
    for (leaf, state), count in counts.items():
        for name in leaf, *parents[leaf]:
            described[name][state.value] += count
    if not any(leaf == RECOVERY_QUEUE for leaf, _ in counts):
        described.pop(RECOVERY_QUEUE, None)
    return described


def _queue(usage: dict[str, int]) -> dict[str, Any]:
    return {
        "guaranteed": {},
        "max": {},
        "max_per_user": {},
        "max_time_limit": None,
        "usage": {name: amount for name, amount in usage.items() if amount},
        "priority_factor": 1,
        "preempt_within": False,
        "priority": None,
        JobState.RUNNING.value: 0,
        JobState.WAITING.value: 0,
        JobState.SCHEDULED.value: 0,
    }


def next_start(replica: Replica, name: str) -> int | None:
    """None for a reservation that is active, over or gone."""
    if (found := replica.calendar.reservations.get(name)) is None:
        return None
    plan, now = found.plan, replica.time
    starts = [span.start for span in (*plan.repeated(now, now + (plan.period or 1)), *plan.spans) if span.end > now]
    return min(starts) if starts and min(starts) > now else None


def describe_reservation(replica: Replica, name: str) -> dict[str, Any]:
    plan = replica.calendar.reservations[name].plan
    if any(plan.repeated(replica.time, replica.time + 1)):
        state = "active"
    else:
        state = "planned" if plan.period or plan.spans[-1].end > replica.time else "over"
    return {
        "state": state,
        "period": plan.period,
        "plan": [
            [start, end, {key: amount for key, amount in held if key != PEERS}] for start, end, held in plan.spans
        ],
        "peers": [dict(span.resources)[PEERS] for span in plan.spans],
    }
