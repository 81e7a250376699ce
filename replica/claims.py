"""Handlers for the right to run a slot. They never read the allocation: exclusion must not rest on it."""

from attrs import evolve

from ..scheduler.maps import Map
from . import limits
from .changes import BecameReady, Claimed, Released
from .commands import Claim, Ready, Release, SlotReport
from .jobs import complete_if_finished, end, restarted
from .membership import member
from .spec import Flux, Restart
from .state import Exits, Holder, JobState, Slot
from .update import Rejected, Update


def claim(update: Update, command: Claim) -> None:
    member(update, command.node, command.process)
    slots = [_slot(report) for report in command.slots]
    free = {slot: update.offset for slot in slots if slot not in update.claims}
    if not free:
        raise Rejected(f"{slots[0]} is held by {update.claims[slots[0]].node}")
    update.claims = update.claims.update(dict.fromkeys(free, Holder(command.node, update.offset)))
    update.held = update.held.set(command.node, update.held.get(command.node, Map[Slot, int]()).update(free))
    update.changes += [Claimed(slot, command.node, update.offset) for slot in free]


def ready(update: Update, command: Ready) -> None:
    for slot in _held(update, command):
        if not (holder := update.claims[slot]).ready:
            update.claims = update.claims.set(slot, holder._replace(ready=True))
            update.changes.append(BecameReady(slot, holder.token))


def release(update: Update, command: Release) -> None:
    reports, held = _held(update, command), update.held[command.node]
    for slot, report in reports.items():
        token = held[slot]
        update.claims, held = update.claims.discard(slot), held.discard(slot)
        update.changes.append(Released(slot, command.node, token, report.exit))
        _note_exit(update, slot, token, report)
    update.held = update.held.set(command.node, held) if held else update.held.discard(command.node)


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


def _note_exit(update: Update, slot: Slot, token: int, report: SlotReport) -> None:
    job = update.jobs.get(slot.job)
    if job is None or job.state.has_ended or token < job.since or job.has_finished(slot):
        return
    task = job.spec.task_index(slot.task)
    if task is None or (report.exit is None and not report.lapsed):
        return
    if report.exit != 0 and job.spec.tasks[task].flux is Flux.KILL and job.state is JobState.RUNNING:
        end(update, job, JobState.KILLED, f"{slot} lost its worker, and its flux is kill")
        return
    if report.exit != 0 and job.spec.restart is Restart.JOB:
        update.jobs = update.jobs.set(slot.job, job := restarted(update, job))
    if report.exit is None:
        return
    earlier, crashed = job.exits.get(slot, Exits(0, 0, 0, 0)), report.exit != 0
    streak = crashed + (earlier.streak if report.ran < limits.HEALTHY_RUN_MS else 0)
    exits = Exits(report.exit, earlier.crashes + crashed, streak, update.offset)
    job = evolve(job, exits=job.exits.set(slot, exits), finished=job.finished + (not crashed))
    update.jobs = update.jobs.set(slot.job, job)
    if not crashed:
        complete_if_finished(update, job)
    elif job.spec.max_restarts is not None and exits.crashes > job.spec.max_restarts:
        how = f"was killed by signal {-report.exit}" if report.exit < 0 else f"exited with status {report.exit}"
        end(update, job, JobState.FAILED, f"{slot} {how}, past its limit of {job.spec.max_restarts} restarts")
