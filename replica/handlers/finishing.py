"""Giving up the room of slots that have finished, and getting it back to run them again."""

from collections.abc import Sequence

from ...scheduler.base.bits import has
from ...scheduler.model.edits import Finish, Rerun
from ...scheduler.model.parts import slots_left
from ...scheduler.model.schedule import Schedule
from ..budget import unit_of
from ..bugs import explained
from ..job_state import Job
from ..language.job_spec import RestartScope
from ..lifecycle import complete_if_finished, unfinished
from ..slot import Slot
from ..stages import adopt, attempt, run_stages
from ..update import Rejected, Update


def must_run(schedule: Schedule, job: Job, slot: Slot) -> bool:
    """Whether the job has this slot, or will have it again. Only then does an exit with status 0 count."""
    if job.peer_of(schedule, slot) is not None:
        return True
    left = slots_left(schedule.jobs[slot.job], job.spec.task_index(slot.task) or 0)
    return left is not None and has(left, slot.number)


def is_freed(schedule: Schedule, job: Job, slot: Slot) -> bool:
    task = job.spec.task_index(slot.task)
    return task is not None and has(schedule.jobs[slot.job].demand.tasks[task].finished, slot.number)


def is_on_trial(job: Job, slot: Slot) -> bool:
    """Whether it ran the revision at which a rollout has halted. It keeps its room, so that a rollback has that."""
    rollout = job.deployment.rollout
    return bool(rollout and rollout.halted and rollout.behind and slot not in rollout.behind)


def free_just_finished(update: Update, name: str, slots: Sequence[Slot]) -> None:
    """Give up the room of these slots. They are judged by the schedule from before the entry, as their exits were."""
    job, schedule = update.jobs[name], update.before.schedule
    if job.state.has_ended:
        return
    demand = schedule.jobs[name].demand
    # An upgrade may have left finished slots their room.
    is_first = not demand.colocated and not demand.finished
    earlier = _holding_room(schedule, job) if is_first and job.finished > len(slots) else ()
    if edit := _finish(schedule, job, [*slots, *earlier]):
        update.edit(edit)


def all_to_free(update: Update, name: str) -> Finish | None:
    """The edit that frees whichever of a job's finished slots still have room. If it has no others, it completes."""
    job, schedule = update.jobs[name], update.schedule
    if job.state.has_ended or job.finished == schedule.jobs[name].demand.finished:
        return None
    complete_if_finished(update, schedule, job)
    return None if update.jobs[name].state.has_ended else _finish(schedule, job, _holding_room(schedule, job))


def _holding_room(schedule: Schedule, job: Job) -> list[Slot]:
    finished = (slot for slot in job.exits if job.has_finished(slot) and not is_on_trial(job, slot))
    return [slot for slot in finished if not is_freed(schedule, job, slot)]


def _finish(schedule: Schedule, job: Job, slots: Sequence[Slot]) -> Finish | None:
    """The edit that frees these slots. A colocated set is freed once all of it has finished."""
    scheduled = schedule.jobs[job.spec.id]
    named = {slot.task for slot in slots}
    left = {task.name: slots_left(scheduled, index) for index, task in enumerate(job.spec.tasks) if task.name in named}
    # Earlier rules have counted the exits of slots that the job no longer had, too.
    units = (unit_of(job, slot.task, slot.number) for slot in slots if has(left.get(slot.task) or 0, slot.number))
    done = {(slot.task, slot.number): None for unit in units if all(map(job.has_finished, unit)) for slot in unit}
    # A job that restarts on any change would otherwise grow into the room of its finished slots, and run them again.
    stops_growth = job.spec.restart is RestartScope.JOB
    return Finish(job=job.spec.id, slots=tuple(done), stops_growth=stops_growth) if done else None


def make_room_to_rerun(update: Update, job: Job, slot: Slot | None) -> None:
    """Give one freed slot, or all, its room back, so that it runs again. Raises `Rejected` if there is none."""
    name = job.spec.id
    if not (freed := [each for each in ([slot] if slot else job.exits) if is_freed(update.schedule, job, each)]):
        return
    slots = slot and tuple((each.task, each.number) for each in unit_of(job, slot.task, slot.number))
    outcome = attempt(update, Rerun(name, slots))
    if stopped := outcome.stopped_for_room:
        why = explained(lambda: update.engine.reasons(outcome.schedule).why_stopped(stopped[0]))
        raise Rejected(f"there is no room to run {slot or f'the finished slots of {name}'} again: {why}")
    # First, or a job whose other workers have all made way for these would count as completed.
    update.put(unfinished(update.jobs[name], freed))
    adopt(update, outcome)
    run_stages(update)
