"""Handing out an array's items with the claims of its slots, and judging each when its claim ends.

An item is given to one claim at a time, and is given again only once that has ended. So it has one live worker for the
same reason as a slot has, and a token that rises with each of its runs.
"""

from collections.abc import Sequence

from ...scheduler.model.edits import EndItems
from .. import limits
from ..changes import ItemFailed, ItemTaken
from ..exit_status import FAILED_WITH_ZERO
from ..items import Crash
from ..job_state import Job, JobState, back_off
from ..language.commands import SlotReport
from ..lifecycle import complete_if_finished, end
from ..slot import Slot
from ..state import Holder, Replica, Tally
from ..update import Update


def items_on_offer(state: Replica | Update, job: Job, task: str) -> int:
    """How many items can be claimed. None can while an earlier job of the name runs any, as those may be the same."""
    running = sum(len(array.running) for array in job.arrays.values())
    return 0 if state.tallies.get(job.spec.id, Tally()).items > running else job.arrays[task].waiting


def _array_job(update: Update, slot: Slot) -> Job | None:
    job = update.jobs.get(slot.job)
    return job if job is not None and slot.task in job.arrays else None


def claimable(update: Update, slots: Sequence[Slot], node: str) -> list[Slot]:
    """These slots, without those of arrays that are not the node's, or for which no item is waiting."""
    on_offer: dict[tuple[str, str], int] = {}
    found: list[Slot] = []
    for slot in slots:
        if job := _array_job(update, slot):
            task, peer = (slot.job, slot.task), update.peer_of(job, slot)
            if task not in on_offer:
                on_offer[task] = items_on_offer(update, job, slot.task)
            if peer is None or peer.node != node or not on_offer[task]:
                continue
            on_offer[task] -= 1
        found.append(slot)
    return found


def give_item(update: Update, slot: Slot) -> None:
    """Give the next item to a slot that has just been claimed, if it is an array's."""
    if job := _array_job(update, slot):
        array, item = job.arrays[slot.task].take(slot.number)
        update.put(job.with_array(slot.task, array))
        update.claims = update.claims.set(slot, update.claims[slot]._replace(item=item))
        update.count_claims(slot.job, items=1)
        update.changes.append(ItemTaken(slot, item))


def end_item(update: Update, slot: Slot, holder: Holder, report: SlotReport | None) -> bool:
    """Judge the item of a claim that has just ended. Returns whether its worker had exited, in a job that goes on."""
    job, item = _array_job(update, slot), holder.item
    if job is None or item is None or holder.token < job.number:
        return False
    array = job.arrays[slot.task]
    if report is None or report.exit is None:
        update.put(job.with_array(slot.task, array.after_interruption(item)))
        return False
    if report.exit == 0 and not report.why:
        update.put(job.with_array(slot.task, array.after_success(item)))
        return not job.state.has_ended
    crashes, limit = 1 + (array.crashed[item].crashes if item in array.crashed else 0), job.spec.max_restarts
    has_failed = limit is not None and crashes > limit
    crash = Crash(
        crashes=crashes,
        status=report.exit or FAILED_WITH_ZERO,
        node=holder.node,
        why=report.why,
        retry_at=None if has_failed else update.clock + back_off(job.spec.restart_delay, crashes),
    )
    update.put(job.with_array(slot.task, array.after_crash(item, crash)))
    if has_failed:
        update.changes.append(ItemFailed(slot, item))
    return not job.state.has_ended


def offer_slots(update: Update, name: str, task: str, ended: Sequence[int]) -> None:
    """The items in these slots have ended. The job may be over; if not, the scheduler decides who gets their room."""
    schedule, job = update.before.schedule, update.jobs[name]
    array = job.arrays[task]
    if len(array.crashed) > limits.FAILING_ITEMS and not job.state.has_ended:
        end(update, job, JobState.FAILED, f"over {limits.FAILING_ITEMS:,} items of {task} have crashed")
    complete_if_finished(update, schedule, update.jobs[name])
    if update.jobs[name].state.has_ended:
        return
    scheduled, index = schedule.jobs[name], job.spec.task_index(task) or 0
    idle = [number for number in ended if scheduled.has_slot(index, number)]
    if scheduled.counts[index] - len(idle) > array.left:  # an item has ended in a slot that had lost its peer
        idle = sorted({*scheduled.slots(index)} - {*array.running.values()})
    update.edit(EndItems(job=name, task=task, left=array.left, idle=tuple(idle)))
