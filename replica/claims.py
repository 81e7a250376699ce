"""Handlers for the right to run a slot. They never read the allocation: exclusion must not rest on it."""

from attrs import evolve

from ..scheduler.maps import Map
from . import limits
from .changes import BecameReady, Claimed
from .commands import Claim, Ready, Release, SlotReport
from .jobs import complete_if_finished, end, restarted
from .membership import member
from .slot import Slot
from .spec import Flux, Restart, TaskSpec
from .state import Exits, Holder, Job, JobState
from .update import Rejected, Update

_LEFT_A_STREAM = 255


def claim(update: Update, command: Claim) -> None:
    member(update, command.node, command.process)
    slots = [_slot(report) for report in command.slots]
    free = {slot: update.offset for slot in slots if slot not in update.claims}
    if not free:
        raise Rejected(f"{slots[0]} is held by {update.claims[slots[0]].node}")
    update.claims = update.claims.update(dict.fromkeys(free, Holder(command.node, update.offset)))
    update.held = update.held.set(command.node, update.held.get(command.node, Map[Slot, int]()).update(free))
    for slot in free:
        update.count_claims(slot.job, 1)
        update.changes.append(Claimed(slot, command.node, update.offset))
        if (job := update.jobs.get(slot.job)) and (exits := job.exits.get(slot)) and exits.back_off:
            _with_exits(update, job, slot, exits._replace(back_off=0))


def ready(update: Update, command: Ready) -> None:
    for slot in _held(update, command):
        if not (holder := update.claims[slot]).ready:
            update.claims = update.claims.set(slot, holder._replace(ready=True))
            update.changes.append(BecameReady(slot, holder.token))


def release(update: Update, command: Release) -> None:
    for slot, report in _held(update, command).items():
        _note_exit(update, slot, update.end_claim(slot, report.exit), report)


def _slot(report: SlotReport) -> Slot:
    return Slot(report.job, report.task, report.slot)


def _held(update: Update, command: Ready | Release) -> dict[Slot, SlotReport]:
    """The reports about claims that the sender holds, under those very tokens."""
    member(update, command.node, command.process)
    held = update.held.get(command.node, Map[Slot, int]())
    reports = {_slot(report): report for report in command.slots if held.get(_slot(report), -1) == report.token}
    if not reports:
        first = command.slots[0]
        raise Rejected(f"{command.node} does not hold {_slot(first)} with token {first.token}")
    return reports


def _with_exits(update: Update, job: Job, slot: Slot, exits: Exits) -> Job:
    job = evolve(job, exits=job.exits.set(slot, exits), finished=job.finished + (exits.last == 0))
    update.jobs = update.jobs.set(slot.job, job)
    return job


def _note_exit(update: Update, slot: Slot, token: int, report: SlotReport) -> None:
    job = update.jobs.get(slot.job)
    if job is None or job.state.has_ended or token < job.since or job.has_finished(slot):
        return
    if (task := job.spec.task_index(slot.task)) is None:
        return
    earlier = job.exits.get(slot, Exits(0, 0, 0, 0))
    if earlier.streak and report.ran >= limits.HEALTHY_RUN_MS:
        job = _with_exits(update, job, slot, earlier := earlier._replace(streak=0))
    # A stream ends as a whole, by its last checkpoint, and needs every one of its workers until then.
    status = _LEFT_A_STREAM if report.exit == 0 and job.flow else report.exit
    if status == 0:
        complete_if_finished(update, _with_exits(update, job, slot, earlier._replace(last=0)))
    elif status is not None or report.lapsed:
        if status is not None:
            job = _with_exits(update, job, slot, Exits(status, earlier.crashes + 1, earlier.streak + 1, update.offset))
        _worker_failed(update, job, job.spec.tasks[task], slot)


def _worker_failed(update: Update, job: Job, task: TaskSpec, slot: Slot) -> None:
    exits, limit = job.exits.get(slot), job.spec.max_restarts
    if task.flux is Flux.KILL and job.state is JobState.RUNNING:
        end(update, job, JobState.KILLED, f"{slot} lost its worker, and its flux is kill")
    elif exits is not None and limit is not None and exits.crashes > limit:
        how = f"was killed by signal {-exits.last}" if exits.last < 0 else f"exited with status {exits.last}"
        end(update, job, JobState.FAILED, f"{slot} {how}, past its limit of {limit} restarts")
    elif job.spec.restart is Restart.JOB:
        update.jobs = update.jobs.set(slot.job, restarted(update, job))
