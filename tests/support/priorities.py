"""What priorities allow one entry to do under the newest rules, judged from the jobs as their authors wrote them."""

from peerfold.replica.views.sharing import queue_of
from peerfold.scheduler.model.schedule import Cause, Move, Preemption, Promise

from .slow_order import path


def lead(replica, job, other):
    """By how much a job's priority is above another's, where the two are compared at all."""
    first, second = replica.jobs[job], replica.jobs[other]
    is_compared = replica.settings.priority_scope != "queue" or leaf(replica, job) == leaf(replica, other)
    return (first.spec.priority - second.spec.priority) * is_compared


def leaf(replica, job):
    return queue_of(replica, replica.jobs[job])


def has_guarantee(replica, job):
    queues = replica.to_dict()["queues"]
    return any(queues[name]["guaranteed"] for name in (leaf(replica, job), *path(leaf(replica, job))))


def check_victims(step):
    replica = step.replica
    causes = {(move.job, move.cause) for move in step.changes if isinstance(move, Move)}
    for victim, by in (change for change in step.changes if isinstance(change, Preemption)):
        if not {victim, by} <= set(replica.schedule.jobs):
            continue  # the queue in which it ran is no longer known
        assert lead(replica, by, victim) >= 0, f"{by} has stopped {victim}, whose priority is higher"
        if lead(replica, by, victim) > 0:
            continue
        if (victim, Cause.PREEMPTED) in causes:
            assert leaf(replica, by) != leaf(replica, victim) and has_guarantee(replica, by)
        else:
            assert replica.jobs[victim].spec.preemptible >= replica.jobs[by].spec.preemptible


def _place_in_line(job):
    return -job.demand.priority, job.age.submitted, job.number


def check_hold(before, step):
    replica, hold = step.replica, step.replica.schedule.set_aside
    if hold is None or replica.schedule.round is not None:
        return
    jobs, holder = replica.schedule.jobs, replica.schedule.jobs[hold.job]
    for name, job in jobs.items():
        is_due = (
            job.rank is None
            and not job.demand.terms.is_blocked
            and job.age.submitted + replica.settings.hold_after <= replica.schedule.clock
        )
        is_alike = (job.demand.shape, leaf(replica, name)) == (holder.demand.shape, leaf(replica, hold.job))
        is_alike &= (
            job.demand.terms.user == holder.demand.terms.user or not replica.schedule.queue_state.tree.limits_users
        )
        if is_due and is_alike and replica.schedule.job_scheduler != "percentage":
            assert _place_in_line(job) >= _place_in_line(holder)
    if before.schedule.set_aside != hold or isinstance(hold, Promise):
        return
    for move in step.changes:
        if isinstance(move, Move) and move.cause is Cause.ADMITTED and move.node in hold.nodes and move.job in jobs:
            lanes = jobs[move.job].demand.lanes
            # Extras may use held nodes, and floating workers can leave them.
            if all(lane.low == lane.high and lane.need.resources for lane in lanes):
                assert lead(replica, move.job, hold.job) > 0 or has_guarantee(replica, move.job)
