"""Every item is in one place, and no job runs before those that it depends on."""

from collections import Counter
from collections.abc import Iterator

from ...scheduler.model.schedule import Cause, Move
from ..changes import Released
from ..items import Array
from ..job_state import Job, JobState
from ..language.item_ranges import count_items, merged
from ..reducer import Step
from ..slot import Slot
from ..state import Replica

_GROUNDS_TO_STOP_AN_ITEM = (
    *(Cause.NODE_LOST, Cause.JOB_ENDED, Cause.STARVED, Cause.PREEMPTED),
    *(Cause.QUEUE_MAX, Cause.UPDATED, Cause.YIELDED),
)


def check_items(replica: Replica) -> Iterator[str]:
    held = [(slot, holder) for slot, holder in replica.claims.items() if holder.item is not None]
    for (job, task, item), count in Counter((slot.job, slot.task, holder.item) for slot, holder in held).items():
        if count > 1:
            yield f"item {item} of {job}/{task} has {count} claims"
    for name, job in replica.jobs.items():
        for task, array in job.arrays.items():
            own = (each for each in held if each[0][:2] == (name, task) and each[1].token > job.number)
            if {holder.item: slot.number for slot, holder in own} != dict(array.running.items()):
                yield f"the running items of {name}/{task} are not those of its claims"
            yield from _adds_up(replica, job, task, array)


def _adds_up(replica: Replica, job: Job, task: str, array: Array) -> Iterator[str]:
    name, unfinished = job.spec.id, array.unfinished_items()
    asked = job.spec.arrays[task].item_ranges
    if count_items(array.queue) != array.waiting or count_items(unfinished) != array.total - array.succeeded:
        yield f"an item of {name}/{task} is lost, or is in two places"
    if merged([*asked, *unfinished]) != asked:
        yield f"{name}/{task} has an item that it did not ask for"
    if job.state is JobState.RUNNING and replica.schedule.unsettled is None:
        slots = replica.schedule.jobs[name].counts[job.spec.task_index(task) or 0]
        if slots > array.left:
            yield f"{name}/{task} has {slots} slots for {array.left} items"


def check_running_items_stay(before: Replica, step: Step) -> Iterator[str]:
    """None is stopped for another job's share, or by a move that was planned."""
    ended = {change.slot for change in step.changes if isinstance(change, Released)}
    for move in (change for change in step.changes if isinstance(change, Move) and not change.started):
        slot, job = Slot(move.job, move.task, move.slot), before.jobs.get(move.job)
        holder, peer = before.claims.get(slot), job and job.peer_of(before.schedule, slot)
        if job and holder and holder.item is not None and holder.token > job.number and slot not in ended:
            is_running_there = peer is not None and peer.node == holder.node
            if is_running_there and move.cause not in _GROUNDS_TO_STOP_AN_ITEM:
                yield f"{slot} was running item {holder.item}, and was stopped with the cause {move.cause}"


def check_dependencies(replica: Replica) -> Iterator[str]:
    operations = replica.operations
    registered = {(job, name) for name, jobs in operations.dependents.items() for job in jobs}
    awaited = {(name, each) for name, job in replica.jobs.items() for each in job.waits_for}
    if not registered <= awaited <= registered | {each[:2] for each in operations.ended_dependencies}:
        yield "a job waits for another that will not tell it of its end"
    for name, job in replica.jobs.items():
        if job.waits_for and job.state is not JobState.WAITING:
            yield f"{name} is {job.state}, and waits for {job.waits_for[0]}"
        if (job.state is JobState.SCHEDULED) != (name in operations.schedules):
            yield f"{name} is {job.state}, and its schedule says otherwise"
        if name in operations.dependents and job.state.has_ended:
            yield f"{name} has ended, and is still waited for"
