"""No queue is over its max, and no plan overbooks."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from ...scheduler.model.machine import PEERS
from ...scheduler.model.queues import Queue
from ...scheduler.model.task import TaskDemand
from ...scheduler.planning.planner import DAY
from ..state import Replica

_MOMENTS_CHECKED = 16


def _path(replica: Replica, job: str) -> list[Queue]:
    if (queue_state := replica.schedule.queue_state) is None:
        return []
    tree = queue_state.tree
    return [tree.queues[each] for each in tree.lineages[tree.leaf(replica.schedule.jobs[job].demand.terms)]]


def queue_usage(replica: Replica) -> Counter[tuple[str, str]]:
    """By queue and resource."""
    usage: Counter[tuple[str, str]] = Counter()
    for name, scheduled in replica.schedule.jobs.items():
        for queue in _path(replica, name):
            for task, count in zip(scheduled.demand.tasks, scheduled.counts, strict=True):
                usage.update({(queue.name, each): amount * count for each, amount in ((PEERS, 1), *task.resources)})
    return usage


def headroom(replica: Replica, usage: Counter[tuple[str, str]], job: str, task: TaskDemand) -> Iterator[int]:
    """How many more workers each max on a job's path allows."""
    asked = {PEERS: 1, **dict(task.resources)}
    for queue in _path(replica, job):
        yield from ((most - usage[queue.name, name]) // asked[name] for name, most in queue.max if name in asked)
    for queue in _limiting_users(replica, job):
        used = _user_usage(replica, queue, replica.jobs[job].tenure.user)
        yield from ((most - used[name]) // asked[name] for name, most in queue.max_per_user if name in asked)


def _limiting_users(replica: Replica, job: str) -> list[Queue]:
    """The queues on a job's path, with the root, that have a `max_per_user`."""
    if (queue_state := replica.schedule.queue_state) is None:
        return []
    return [each for each in (*_path(replica, job), queue_state.tree.queues[0]) if each.max_per_user]


def _user_usage(replica: Replica, queue: Queue, user: str) -> Counter[str]:
    usage: Counter[str] = Counter()
    for name, scheduled in replica.schedule.jobs.items():
        if replica.jobs[name].tenure.user == user and queue in _limiting_users(replica, name):
            for task, count in zip(scheduled.demand.tasks, scheduled.counts, strict=True):
                usage.update({each: amount * count for each, amount in ((PEERS, 1), *task.resources)})
    return usage


def check_within_max_per_user(replica: Replica) -> Iterator[str]:
    limited = (
        (queue, replica.jobs[job].tenure.user)
        for job in replica.schedule.jobs
        for queue in _limiting_users(replica, job)
    )
    for queue, user in dict.fromkeys(limited):
        used = _user_usage(replica, queue, user)
        for name, most in queue.max_per_user:
            if used[name] > most:
                yield f"{user} uses {used[name]} {name} in {queue.name}, over its max per user of {most}"


def check_within_max(replica: Replica) -> Iterator[str]:
    if (queue_state := replica.schedule.queue_state) is None:
        return
    usage = queue_usage(replica)
    for queue, counted in zip(queue_state.tree.queues, queue_state.usage.T.tolist(), strict=True):
        if counted != [usage[queue.name, name] for name in queue_state.tree.resources]:
            yield f"the usage of {queue.name} is counted wrongly"
        for name, most in queue.max:
            if usage[queue.name, name] > most:
                yield f"{queue.name} uses {usage[queue.name, name]} {name}, over its max of {most}"


def check_plans(before: Replica, after: Replica) -> Iterator[str]:
    """A new plan fits the cluster all through, and whatever is reserved now fits it and its absent nodes."""
    calendar = after.calendar
    if calendar is before.calendar:
        return
    plans = [each.plan for each in calendar.reservations.values()]
    live, absent = Counter(after.schedule.fleet.capacity()), Counter[str]()
    for absence in calendar.absences:
        absent.update(dict(absence.capacity))
    moments: list[tuple[int, Counter[str], dict[str, int] | None]] = [(calendar.now.time, live + absent, None)]
    planned_on = Counter(before.schedule.fleet.capacity())  # a hold may lapse later in the same entry
    for new in (each.plan for each in calendar.reservations.values() if each.accepted == after.offset):
        for first, last, held in islice(new.repeated(0, new.deadline + (DAY if new.period else 0)), _MOMENTS_CHECKED):
            starts = (span.start for plan in plans for span in islice(plan.repeated(first, last), _MOMENTS_CHECKED))
            moments += [(max(first, start), planned_on, dict(held)) for start in starts]
    for time, capacity, names in moments:
        load = Counter[str]()
        for span in (span for plan in plans for span in plan.repeated(time, time + 1)):
            load.update(dict(span.resources))
        if over := [name for name in load - capacity if names is None or name in names]:
            yield f"the plans overbook {min(over)} at {time}"
