"""Why a running job has no more workers than it does, in words and numbers."""

from typing import Any

from ..model.quantities import counted
from ..model.schedule import Schedule, ScheduledJob
from ..model.task import Sizing, TaskDemand
from ..placing.place import place
from .nodes import node_by_node, short_of_peers
from .queues import why_capped
from .trials import Trials


def why_not_larger(trials: Trials[Any], schedule: Schedule, name: str) -> dict[str, str]:
    """A reason for each task, as in "has 3 workers, its maximum". A task's former parts count with it."""
    job, reasons = schedule.jobs[name], dict[str, str]()
    for index, task in enumerate(job.demand.own_tasks):
        parts = job.demand.parts_of(index)
        workers = sum(job.counts[part] for part in parts)
        unfilled = [part for part in parts if job.counts[part] < job.demand.tasks[part].high]
        why = _why_unfilled(trials, schedule, job, unfilled[0]) if unfilled else _why_full(task, workers)
        reasons[task.name] = f"has {counted(workers, 'worker')}, {why}"
    return reasons


def _why_full(task: TaskDemand, workers: int) -> str:
    if workers >= task.asked_bounds[1]:
        return "its maximum"
    return "one for each slot left" if task.items_left is None else "one for each item left"


def _why_unfilled(trials: Trials[Any], schedule: Schedule, job: ScheduledJob, part: int) -> str:
    draft = trials.draft(schedule)
    lane = draft.job(job.demand.job).lane_of(part)
    if lane.units >= lane.high:
        return "the most that the tasks colocated with it allow"
    why, missing = _why_no_more(trials, schedule, job, part), lane.unplaced(draft.room)
    if lane.can_grow:
        return why
    if lane.sizing is Sizing.SHARDED:
        return f"and {counted(missing, 'shard')} unplaced, {why}"
    return f"and none on {counted(missing, 'more node')}, {why}" if missing else "one on every open node that suits it"


def _why_no_more(trials: Trials[Any], schedule: Schedule, job: ScheduledJob, part: int) -> str:
    """Try to book one more unit in free room, and tell what was in the way."""
    draft = trials.draft(schedule)
    lane, quotas = draft.job(job.demand.job).lane_of(part), draft.quotas
    lack = place(draft, [(lane, 1)])
    if lack is None:
        if schedule.round is not None:
            return "and the scheduler has yet to give out the idle room"
        hold = schedule.set_aside
        return f"and the idle room is held for job {hold.job}" if hold else "all that its job may have"
    if quotas and lack.cap:
        peers = lane.need.peers
        unit = f"one more colocated set of {peers} workers" if peers > 1 else "one more worker"
        return f"but {unit} {why_capped(quotas, lane.need.amounts, lack.cap)}"
    if lack.shortage:
        room = short_of_peers(draft.room, job.demand, lack, lack.shortage)
    else:
        room = node_by_node(draft.room, lack.need)
    share = f"its share under the {schedule.job_scheduler} job scheduler, " if lane.can_grow else ""
    return f"{share}and no room is idle for more: {room}"
