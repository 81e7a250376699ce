"""Handlers for the right to run a slot. Who gets a claim never depends on the allocation, so nor does exclusion."""

from attrs import evolve

from ...scheduler.base.maps import Map
from .. import limits
from ..changes import BecameReady, Claimed
from ..exit_status import LEFT_A_STREAM, describe_exit
from ..language.commands import Claim, Ready, Release, SlotReport
from ..language.job_spec import Flux, RestartScope, TaskSpec
from ..lifecycle import complete_if_finished, end, restarted
from ..slot import Slot
from ..stages import run_stages
from ..state import Exits, Holder, Job, JobState
from ..update import Rejected, Update
from .avoidance import avoid_if_proven, consider_avoiding, note_failed_start, note_ready
from .finishing import free_just_finished, is_on_trial, must_run
from .membership import member
from .retries import note_failure
from .rollouts import end_if_recovered, note_crash, note_early_exit


def claim(update: Update, command: Claim) -> None:
    member(update, command.node, command.process)
    slots = [_slot(report) for report in command.slots]
    free = {slot: update.offset for slot in slots if slot not in update.claims}
    if not free:
        raise Rejected(f"{slots[0]} is held by {update.claims[slots[0]].node}")
    update.claims = update.claims.update(dict.fromkeys(free, Holder(command.node, update.offset)))
    held = update.claims_by_node.get(command.node, Map[Slot, int]())
    update.claims_by_node = update.claims_by_node.set(command.node, held.update(free))
    if update.gates.replaces_unready_workers:
        update.note_starting(free)
    for slot in free:
        update.count_claims(slot.job, claims=1)
        update.changes.append(Claimed(slot, command.node, update.offset))
        if (job := update.jobs.get(slot.job)) and (exits := job.exits.get(slot)) and exits.back_off:
            job = _with_exits(update, job, slot, exits._replace(back_off=0))
        if job and job.tenure.awaits_claim and (peer := update.peer_of(job, slot)) and peer.node == command.node:
            update.start_clock(job)


def ready(update: Update, command: Ready) -> None:
    """A worker that is about to be stopped does not count, or its job's budget would be spent twice."""
    recovered: dict[str, None] = {}
    for slot in _held(update, command):
        holder, job = update.claims[slot], update.jobs.get(slot.job)
        peer = job and update.peer_of(job, slot)
        if (
            job
            and peer
            and peer.node == holder.node
            and holder.token > job.since
            and not (holder.ready or holder.retired)
        ):
            update.set_holder(slot, holder._replace(ready=True))
            update.changes.append(BecameReady(slot, holder.token))
            note_ready(update, job, slot, holder.node)
            end_if_recovered(update, slot.job)
            if slot in job.exits and update.gates.retries_elsewhere:
                recovered[slot.job] = None
    for name in recovered:
        avoid_if_proven(update, name)


def release(update: Update, command: Release) -> None:
    """Every exit happened before this entry, so all are judged by the schedule as it was then."""
    failed_starts: dict[tuple[str, str], Slot] = {}
    finished: dict[str, list[Slot]] = {}
    for slot, report in _held(update, command).items():
        holder = update.end_claim(slot, report.exit, forced=report.forced, lapsed=report.lapsed)
        if _note_exit(update, slot, holder, report) and not holder.ready:
            note_failed_start(update, update.jobs[slot.job], slot, command.node)
            failed_starts[slot[:2]] = slot
        elif report.exit == 0 and _may_free(update, slot, holder):
            finished.setdefault(slot.job, []).append(slot)
    for name, slots in finished.items():
        free_just_finished(update, name, slots)
    # With `retries_elsewhere` the agenda does this, since one release may name hundreds of jobs.
    for slot in () if update.gates.retries_elsewhere else failed_starts.values():
        run_stages(update)
        consider_avoiding(update, slot, command.node)


def _may_free(update: Update, slot: Slot, holder: Holder) -> bool:
    job = update.jobs.get(slot.job)
    if job is None or not update.gates.frees_finished_slots or not job.has_finished(slot):
        return False
    return holder.ready or not is_on_trial(job, slot)


def _slot(report: SlotReport) -> Slot:
    return Slot(report.job, report.task, report.slot)


def _held(update: Update, command: Ready | Release) -> dict[Slot, SlotReport]:
    """The reports about claims that the sender holds, under those very tokens."""
    member(update, command.node, command.process)
    held = update.claims_by_node.get(command.node, Map[Slot, int]())
    reports = {_slot(report): report for report in command.slots if held.get(_slot(report), -1) == report.token}
    if not reports:
        first = command.slots[0]
        raise Rejected(f"{command.node} does not hold {_slot(first)} with token {first.token}")
    return reports


def _with_exits(update: Update, job: Job, slot: Slot, exits: Exits) -> Job:
    return update.put(evolve(job, exits=job.exits.set(slot, exits), finished=job.finished + (exits.last == 0)))


def _note_exit(update: Update, slot: Slot, holder: Holder, report: SlotReport) -> bool:
    """Returns whether it was a crash that the job lives on after, and that no rollout accounts for."""
    job = update.jobs.get(slot.job)
    if job is None or job.state.has_ended or holder.token < job.since or holder.retired or job.has_finished(slot):
        return False
    if (task := job.spec.task_index(slot.task)) is None:
        return False
    earlier = job.exits.get(slot, Exits(0, 0))
    if earlier.streak and report.ran >= limits.HEALTHY_RUN_MS:
        job = _with_exits(update, job, slot, earlier := earlier._replace(streak=0, failed_in=()))
    # A stream ends as a whole, by its last checkpoint, and needs every one of its workers until then.
    status = LEFT_A_STREAM if report.exit == 0 and job.flow else report.exit
    if status == 0:
        if update.gates.frees_finished_slots and not must_run(update.before.schedule, job, slot):
            return False
        job = _with_exits(update, job, slot, earlier._replace(last=0))
        if not holder.ready:
            job = note_early_exit(update, job, slot)
        complete_if_finished(update, update.before.schedule, job)
    elif status is not None:
        crashed = _with_exits(update, job, slot, earlier.after_crash(status, update.offset))
        if update.gates.retries_elsewhere:
            crashed = note_failure(update, crashed, slot, holder)
        if note_crash(update, crashed, slot):
            return False
        _worker_failed(update, update.jobs[slot.job], job.spec.tasks[task], slot)
        return update.jobs[slot.job].state is JobState.RUNNING and job.deployment.rollout is None
    elif report.lapsed:
        _worker_failed(update, job, job.spec.tasks[task], slot)
    return False


def _worker_failed(update: Update, job: Job, task: TaskSpec, slot: Slot) -> None:
    exits, limit = job.exits.get(slot), job.spec.max_restarts
    if task.flux is Flux.KILL and job.state is JobState.RUNNING:
        end(update, job, JobState.KILLED, f"{slot} lost its worker, and its flux is kill", crashed=True)
    elif exits is not None and exits.back_off == update.offset and limit is not None and exits.crashes > limit:
        end(update, job, JobState.FAILED, f"{slot} {describe_exit(exits.last)}, past its limit of {limit} restarts")
    elif job.spec.restart is RestartScope.JOB:
        update.put(restarted(update, update.before.schedule, job))
