"""Starting the runs of a scheduled job. Nodes work out when one is due, so that no time zone is needed here."""

from attrs import evolve

from ...scheduler.model.quantities import format_time
from ..changes import CameDue
from ..job_state import Flow, Job, JobState
from ..language.commands import Due
from ..language.job_spec import JobSpec, OnOverlap
from ..lifecycle import end
from ..operations import Recurrence
from ..revisions import Origin, Revision
from ..update import Rejected, Update
from .jobs import live
from .submissions import add_job


def due(update: Update, command: Due) -> None:
    job, name = live(update, command.job), command.job
    recurrence = _check(update, job, command)
    run = _run_of(update, job, command.at)
    last_run = update.jobs.get(recurrence.last_run or "")
    overlaps = last_run is not None and not last_run.state.has_ended
    is_name_taken = run.id in update.jobs and not update.jobs[run.id].state.has_ended
    is_skipped = is_name_taken or (overlaps and job.spec.on_overlap is OnOverlap.SKIP)
    recurrence = Recurrence(last_due=command.at, last_run=recurrence.last_run if is_skipped else run.id)
    update.operations = evolve(update.operations, schedules=update.operations.schedules.set(name, recurrence))
    update.changes.append(CameDue(job=name, at=command.at, run=None if is_skipped else run.id))
    if is_skipped:
        return
    if last_run and overlaps and job.spec.on_overlap is OnOverlap.REPLACE:
        end(update, last_run, JobState.KILLED, f"replaced by the next run, {run.id}")
    revision = Revision(number=update.offset, spec=run, user=job.tenure.user, time=update.time, origin=Origin.SCHEDULE)
    add_job(update, revision, job.tenure.queue, Flow(), submitter=job.tenure.submitter)


def _check(update: Update, job: Job, command: Due) -> Recurrence:
    name, at = command.job, format_time(command.at)
    if (recurrence := update.operations.schedules.get(name)) is None:
        raise Rejected(f"job {name} has no schedule")
    if command.revision != job.deployment.revision:
        raise Rejected(f"job {name} is at revision {job.deployment.revision}, not {command.revision}")
    if command.at <= recurrence.last_due:
        raise Rejected(f"the schedule of job {name} is past {at} already")
    if command.at > update.time:
        raise Rejected(f"by the log's clock it is not yet {at}")
    return recurrence


def _run_of(update: Update, job: Job, at: int) -> JobSpec:
    """The job for one due time. It was admitted with its schedule and has no sender now, so no ACL is checked."""
    longest, _ = update.settings.queues.max_time_limit(job.tenure.queue) or (None, "")
    time_limit = min(filter(None, (job.spec.time_limit, longest)), default=None)
    name = f"{job.spec.id}@{format_time(at)}"
    return evolve(job.spec, id=name, time_limit=time_limit, schedule=None, time_zone="UTC", on_overlap=OnOverlap.SKIP)
