"""Handlers for what a job is to be: submitting, updating and scaling it, in a queue that admits it."""

from attrs import evolve

from ...scheduler.base.maps import Map
from ...scheduler.model.demand import JobScheduler
from ...scheduler.model.edits import AddJob
from ...scheduler.model.quantities import format_duration
from ...scheduler.model.queues import RECOVERY_QUEUE
from ..changes import JobSubmitted
from ..items import Array
from ..job_state import Deployment, Flow, Job, JobState, Tenure
from ..language.commands import Operated, Scale, Submit
from ..language.job_spec import JOB, JobSpec, TaskScheduler
from ..language.schema import Invalid, suggestion
from ..language.task_spec import TaskSpec
from ..operations import Recurrence
from ..revisions import Origin, Revision
from ..update import Rejected, Update
from .dependencies import check_dependencies, follow_update, start_waiting
from .jobs import check_version, live
from .permissions import authorize_force
from .reservations import find
from .revising import kept_revisions, revise
from .settings import update_sharing


def submit(update: Update, command: Submit) -> None:
    spec = command.job.with_defaults(update.settings.placement, update.settings.output)
    if spec.time_limit is None and (longest := update.settings.queues.max_time_limit(spec.queue)):
        spec = evolve(spec, time_limit=longest[0])
    earlier = update.jobs.get(spec.id)
    if earlier is not None and not earlier.state.has_ended:
        check_version(earlier, command.if_version, update.offset)
        update_job(update, earlier, spec, command)
        return
    if command.if_version:
        raise Rejected(f"job {spec.id} is not at revision {command.if_version}: it neither runs nor waits")
    enter(update, spec, command, Flow())


def enter(update: Update, spec: JobSpec, sender: Operated, flow: Flow, revisions: tuple[Revision, ...] = ()) -> None:
    """Admit a new job, in place of any of its name that has ended. A stream starts from the checkpoint in `flow`."""
    add_job(update, _revision(update, spec, sender), _admit(update, spec, sender), flow, revisions)


def add_job(
    update: Update,
    revision: Revision,
    queue: str,
    flow: Flow,
    revisions: tuple[Revision, ...] = (),
    *,
    submitter: str | None = None,
) -> None:
    """Store a job that has been admitted to this queue, and tell the scheduler of it."""
    spec, number = revision.spec, update.offset
    if queue == RECOVERY_QUEUE:
        update_sharing(update)
    if spec.id in update.jobs:
        update.ended = tuple(job for job in update.ended if job != spec.id)
    job = Job(
        spec=spec,
        number=number,
        since=number,
        state=JobState.SCHEDULED if spec.schedule else JobState.WAITING,
        version=number,
        tenure=Tenure(
            user=revision.user,
            queue=queue,
            entered=update.clock,
            submitter=submitter,
            submitted_at=update.time if update.gates.keeps_times else None,
        ),
        deployment=Deployment(number, revisions=kept_revisions(update, revisions, revision)),
        flow=flow if spec.is_stream else None,
        arrays=Map((name, Array.of(task.item_ranges)) for name, task in spec.arrays.items()),
        waits_for=spec.depends_on,
    )
    update.put(job)
    update.retime(None, job)
    update.changes.append(JobSubmitted(spec.id, JOB.write(spec), revision.user, queue))
    update.edit(AddJob(job.demand(), number))
    if spec.depends_on:
        start_waiting(update, spec.id, spec.depends_on)
    if spec.schedule:
        _start_schedule(update, spec.id)


def _start_schedule(update: Update, name: str) -> None:
    """Its first due time is the next from now."""
    schedules = update.operations.schedules
    recurrence = schedules.get(name, Recurrence(0))._replace(last_due=update.time)
    update.operations = evolve(update.operations, schedules=schedules.set(name, recurrence))


def scale(update: Update, command: Scale) -> None:
    job = live(update, command.job)
    check_version(job, command.if_version, update.offset)
    if job.spec.task_index(command.task) is None:
        names = [task.name for task in job.spec.tasks]
        raise Rejected(f"job {command.job} has no task {command.task}; {suggestion(command.task, names)}")
    sets = job.spec.task_scheduler is TaskScheduler.COLOCATED
    try:
        tasks = [_sized(task, command.peers) if sets or task.name == command.task else task for task in job.spec.tasks]
        spec = evolve(job.spec, tasks=tuple(tasks))
    except Invalid as invalid:
        raise Rejected(f"job {command.job} would be invalid: {invalid}") from None
    update_job(update, job, spec, command)


def _sized(task: TaskSpec, peers: int) -> TaskSpec:
    min_available = task.min_available and min(task.min_available, peers)
    return evolve(task, peers=peers, min_peers=None, max_peers=None, min_available=min_available)


def update_job(update: Update, job: Job, spec: JobSpec, sender: Operated) -> None:
    if spec == job.spec:
        return
    revise(update, job, _revision(update, spec, sender), _admit(update, spec, sender, job))
    follow_update(update, job)
    if (spec.schedule, spec.time_zone) != (job.spec.schedule, job.spec.time_zone):
        _start_schedule(update, spec.id)


def _revision(update: Update, spec: JobSpec, sender: Operated) -> Revision:
    origin = Origin(sender.name)
    return Revision(
        number=update.offset, spec=spec, user=sender.user, time=update.time, origin=origin, reason=sender.reason
    )


def _admit(update: Update, spec: JobSpec, sender: Operated, earlier: Job | None = None) -> str:
    """Returns the job's queue, or raises `Rejected`.

    An update is not refused for a queue or reservation that it leaves as it was, even if that has since gone.
    """
    authorize_force(update, sender, spec, earlier)
    if update.schedule.job_scheduler is JobScheduler.PERCENTAGE and spec.percentage is None:
        raise Rejected(f"job {spec.id} has no percentage, which the percentage job scheduler needs")
    if spec.reservation not in (None, earlier and earlier.spec.reservation):
        find(update, spec.reservation or "")
    check_dependencies(update, spec, earlier)
    queue = _queue_for(update, spec, sender, earlier)
    if earlier is None or (spec.time_limit, queue) != (earlier.spec.time_limit, earlier.tenure.queue):
        _check_time_limit(update, spec, queue)
    return queue


def _check_time_limit(update: Update, spec: JobSpec, queue: str) -> None:
    if (longest := update.settings.queues.max_time_limit(queue)) is None:
        return
    limit, whose = longest
    if spec.time_limit is None or spec.time_limit > limit:
        asked = f"a time_limit of {format_duration(spec.time_limit)}" if spec.time_limit else "no time_limit"
        raise Rejected(f"job {spec.id} has {asked}, and the max_time_limit of {whose} is {format_duration(limit)}")


def _queue_for(update: Update, spec: JobSpec, sender: Operated, earlier: Job | None) -> str:
    queue, tree = spec.queue, update.settings.queues
    if queue in tree.leaves and tree.admits(queue, sender.user, sender.groups):
        return queue
    # An update forces no job out of the queue that it is in.
    if spec.force and (earlier is None or earlier.tenure.queue != queue):
        return RECOVERY_QUEUE
    if queue in tree.leaves:
        groups = ", ".join(sender.groups[:10]) or "none"
        raise Rejected(f"no submit_acl on the path of {queue} admits user {sender.user}, whose groups are {groups}")
    if earlier is not None and earlier.spec.queue == queue:
        return earlier.tenure.queue
    if queue == RECOVERY_QUEUE:
        raise Rejected(f"only a job with force = true can enter {RECOVERY_QUEUE}")
    problem = (
        f"{queue} has queues under it, and jobs run only in leaves" if queue in tree else f"there is no queue {queue}"
    )
    raise Rejected(f"{problem}; {suggestion(queue, tree.leaves)}")
