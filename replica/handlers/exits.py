"""What the end of a worker means for its slot and its job."""

from attrs import evolve

from .. import limits
from ..exit_status import FAILED_WITH_ZERO
from ..job_state import Exits, Job, JobState
from ..language.commands import SlotReport
from ..language.job_spec import RestartScope
from ..language.task_spec import Flux, OnExit, TaskSpec
from ..lifecycle import complete_if_finished, end, restarted
from ..slot import Slot
from ..state import Holder
from ..update import Update
from .finishing import must_run
from .halting import is_ahead_in_rollout, note_crash, note_early_exit
from .retries import note_failure


def with_exits(update: Update, job: Job, slot: Slot, exits: Exits) -> Job:
    return update.put(evolve(job, exits=job.exits.set(slot, exits), finished=job.finished + (exits.last == 0)))


def note_exit(update: Update, slot: Slot, holder: Holder, report: SlotReport) -> bool:
    """Returns whether it was a crash that the job lives on after, and that no rollout accounts for."""
    job = update.jobs.get(slot.job)
    if job is None or job.state.has_ended or holder.token < job.since or holder.retired or job.has_finished(slot):
        return False
    if (task := job.spec.task_index(slot.task)) is None:
        return False
    earlier = job.exits.get(slot, Exits(0, 0))
    if earlier.streak and report.ran >= limits.HEALTHY_RUN_MS:
        job = with_exits(update, job, slot, earlier := earlier._replace(streak=0, failed_in=()))
    status, why = _ending(job, job.spec.tasks[task], report)
    is_early = not holder.ready and is_ahead_in_rollout(job, slot)
    if status == 0 and job.spec.tasks[task].on_exit is OnExit.COMPLETE_JOB and not is_early:
        job = with_exits(update, job, slot, earlier._replace(last=0, why=None))
        end(update, job, JobState.COMPLETED, f"{slot} exited with status 0, and its on_exit is complete-job")
    elif status == 0:
        if update.gates.frees_finished_slots and not must_run(update.before.schedule, job, slot):
            return False
        job = with_exits(update, job, slot, earlier._replace(last=0, why=None))
        if is_early:
            job = note_early_exit(update, job, slot)
        complete_if_finished(update, update.before.schedule, job)
    elif status is not None:
        crashed = with_exits(update, job, slot, earlier.after_crash(status, update.offset, why))
        if update.gates.retries_elsewhere:
            crashed = note_failure(update, crashed, slot, holder)
        if note_crash(update, crashed, slot):
            return False
        _worker_failed(update, update.jobs[slot.job], job.spec.tasks[task], slot)
        return update.jobs[slot.job].state is JobState.RUNNING and job.deployment.rollout is None
    elif report.lapsed:
        _worker_failed(update, job, job.spec.tasks[task], slot)
    return False


def _ending(job: Job, task: TaskSpec, report: SlotReport) -> tuple[int | None, str | None]:
    """The status to record, which is 0 only if the worker's work is done, and what it did if that does not tell."""
    if report.exit != 0:
        return report.exit, report.why
    if report.why or task.restarts_on_exit:
        return FAILED_WITH_ZERO, report.why or "exited with status 0"
    # A stream ends as a whole, by its last checkpoint, and needs every one of its workers until then.
    return FAILED_WITH_ZERO if job.flow else 0, None


def _worker_failed(update: Update, job: Job, task: TaskSpec, slot: Slot) -> None:
    # A revision that is past the limit halts its rollout, and if that is undone the job lives on.
    is_on_trial = job.may_revert and job.revision_of(slot) == job.deployment.revision
    exits, limit = job.exits.get(slot), None if is_on_trial else job.spec.max_restarts
    if task.flux is Flux.KILL and job.state is JobState.RUNNING:
        end(update, job, JobState.KILLED, f"{slot} lost its worker, and its flux is kill", crashed=True)
    elif exits is not None and exits.back_off == update.offset and limit is not None and exits.crashes > limit:
        end(update, job, JobState.FAILED, f"{slot} {exits.ending}, past its limit of {limit} restarts")
    elif job.spec.restart is RestartScope.JOB:
        update.put(restarted(update, update.before.schedule, job))
