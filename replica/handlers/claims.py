"""Handlers for the right to run a slot. A slot that is held is never given, whatever the allocation says."""

from ...scheduler.base.maps import Map
from ..changes import BecameReady, BecameUnready, Claimed, Located, StoppedByNode
from ..language.commands import Claim, Ready, Release, SlotReport, Unready
from ..slot import Slot
from ..stages import run_stages
from ..state import Holder, Location
from ..update import Rejected, Update
from .avoidance import avoid_if_proven, consider_avoiding, note_failed_start, note_ready
from .exits import note_exit, with_exits
from .finishing import free_just_finished, is_on_trial
from .items import claimable, end_item, give_item, offer_slots
from .membership import member
from .rollouts import end_if_recovered


def claim(update: Update, command: Claim) -> None:
    member(update, command.node, command.process)
    slots = [_slot(report) for report in command.slots]
    unheld = [slot for slot in dict.fromkeys(slots) if slot not in update.claims]
    if not unheld:
        raise Rejected(f"{slots[0]} is held by {update.claims[slots[0]].node}")
    if not (free := dict.fromkeys(claimable(update, unheld, command.node), update.offset)):
        raise Rejected(f"{unheld[0]} has no item for {command.node}")
    update.claims = update.claims.update(dict.fromkeys(free, Holder(command.node, update.offset)))
    held = update.claims_by_node.get(command.node, Map[Slot, int]())
    update.claims_by_node = update.claims_by_node.set(command.node, held.update(free))
    if update.gates.replaces_unready_workers:
        update.note_starting(free)
    for slot in free:
        update.count_claims(slot.job, claims=1)
        update.changes.append(Claimed(slot, command.node, update.offset))
        give_item(update, slot)
        if (job := update.jobs.get(slot.job)) and (exits := job.exits.get(slot)) and exits.back_off:
            job = with_exits(update, job, slot, exits._replace(back_off=0))
        if job and job.tenure.awaits_claim and (peer := update.peer_of(job, slot)) and peer.node == command.node:
            update.start_clock(job)
    located = {_slot(report): report for report in command.slots if report.address}
    for slot, report in located.items():
        if slot in free and report.address:
            update.set_holder(slot, update.claims[slot]._replace(location=Location(report.address, report.ports)))
            update.changes.append(Located(slot, report.address, report.ports))


def ready(update: Update, command: Ready) -> None:
    """A worker that is about to be stopped does not count, or its job's budget would be spent twice."""
    recovered: dict[str, None] = {}
    for slot in _held(update, command):
        holder, job = update.claims[slot], update.jobs.get(slot.job)
        if job and holder.is_to_stay(job, update.peer_of(job, slot)) and not holder.ready:
            update.set_holder(slot, holder._replace(ready=True))
            update.changes.append(BecameReady(slot, holder.token))
            note_ready(update, job, slot, holder.node)
            end_if_recovered(update, slot.job)
            if slot in job.exits and update.gates.retries_elsewhere:
                recovered[slot.job] = None
    for name in recovered:
        avoid_if_proven(update, name)


def unready(update: Update, command: Unready) -> None:
    for slot, report in _held(update, command).items():
        if (holder := update.claims[slot]).ready:
            update.withdraw(slot)
            update.changes.append(BecameUnready(slot, holder.token, report.why))


def release(update: Update, command: Release) -> None:
    """Every exit happened before this entry, so all are judged by the schedule as it was then."""
    failed_starts: dict[tuple[str, str], Slot] = {}
    finished: dict[str, list[Slot]] = {}
    ended_items: dict[tuple[str, str], list[int]] = {}
    for slot, report in _held(update, command).items():
        holder = _end_claim(update, slot, report)
        if holder.item is not None:
            if end_item(update, slot, holder, report):
                ended_items.setdefault((slot.job, slot.task), []).append(slot.number)
        elif note_exit(update, slot, holder, report) and not holder.ready:
            note_failed_start(update, update.jobs[slot.job], slot, command.node)
            failed_starts[slot[:2]] = slot
        elif report.exit == 0 and _may_free(update, slot, holder):
            finished.setdefault(slot.job, []).append(slot)
    for (name, task), numbers in ended_items.items():
        offer_slots(update, name, task, numbers)
    for name, slots in finished.items():
        free_just_finished(update, name, slots)
    # With `retries_elsewhere` the agenda does this, since one release may name hundreds of jobs.
    if not update.gates.retries_elsewhere:
        for slot in failed_starts.values():
            run_stages(update)
            consider_avoiding(update, slot, command.node)


def _end_claim(update: Update, slot: Slot, report: SlotReport) -> Holder:
    """Returns the claim as it was before its node gave up on the worker, so that this counts as no failed start."""
    holder = update.claims[slot]
    if report.why:
        update.changes.append(StoppedByNode(slot, holder.token, report.why))
        holder = holder._replace(ready=not update.is_starting(slot))
    update.end_claim(slot, report.exit, forced=report.forced, lapsed=report.lapsed)
    return holder


def _may_free(update: Update, slot: Slot, holder: Holder) -> bool:
    job = update.jobs.get(slot.job)
    if job is None or not update.gates.frees_finished_slots or not job.has_finished(slot):
        return False
    return holder.ready or not is_on_trial(job, slot)


def _slot(report: SlotReport) -> Slot:
    return Slot(report.job, report.task, report.slot)


def _held(update: Update, command: Ready | Unready | Release) -> dict[Slot, SlotReport]:
    """The reports about claims that the sender holds, under those very tokens."""
    member(update, command.node, command.process)
    held = update.claims_by_node.get(command.node, Map[Slot, int]())
    reports = {_slot(report): report for report in command.slots if held.get(_slot(report), -1) == report.token}
    if not reports:
        first = command.slots[0]
        raise Rejected(f"{command.node} does not hold {_slot(first)} with token {first.token}")
    return reports
