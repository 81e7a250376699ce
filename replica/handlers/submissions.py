"""Handlers for what a job is to be: submitting, updating and scaling it, in a queue that admits it."""

from attrs import evolve

from ...scheduler.model.demand import JobScheduler
from ...scheduler.model.edits import AddJob
from ...scheduler.model.queues import RECOVERY_QUEUE
from ..changes import JobSubmitted
from ..job_state import Deployment, Flow, Job, JobState, Tenure
from ..language.commands import Operated, Scale, Submit
from ..language.job_spec import JOB, JobSpec, TaskScheduler
from ..language.schema import Invalid, suggestion
from ..language.task_spec import TaskSpec
from ..revisions import Origin, Revision
from ..update import Rejected, Update
from .jobs import check_version, live
from .reservations import find
from .revising import kept_revisions, revise
from .settings import update_sharing


def submit(update: Update, command: Submit) -> None:
    spec = command.job.placed_by_default(update.settings.placement)
    earlier = update.jobs.get(spec.id)
    if earlier is not None and not earlier.state.has_ended:
        check_version(earlier, command.if_version, update.offset)
        update_job(update, earlier, spec, command)
        return
    if command.if_version:
        raise Rejected(f"job {spec.id} is not at revision {command.if_version}: it neither runs nor waits")
    enter(update, spec, command, Flow())


def enter(update: Update, spec: JobSpec, sender: Operated, flow: Flow, revisions: tuple[Revision, ...] = ()) -> None:
    """As a new job, in place of any of its name that has ended. The flow is for a stream."""
    queue, number = _admit(update, spec, sender), update.offset
    if queue == RECOVERY_QUEUE:
        update_sharing(update)
    if spec.id in update.jobs:
        update.ended = tuple(job for job in update.ended if job != spec.id)
    job = Job(
        spec=spec,
        number=number,
        since=number,
        state=JobState.WAITING,
        version=number,
        tenure=Tenure(sender.user, queue, update.clock),
        deployment=Deployment(number, revisions=kept_revisions(update, revisions, _revision(update, spec, sender))),
        flow=flow if spec.is_stream else None,
    )
    update.put(job)
    update.retime(None, job)
    update.changes.append(JobSubmitted(spec.id, JOB.write(spec), sender.user, queue))
    update.edit(AddJob(spec.demand(queue), number))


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
    if spec != job.spec:
        revise(update, job, _revision(update, spec, sender), _admit(update, spec, sender, job))


def _revision(update: Update, spec: JobSpec, sender: Operated) -> Revision:
    origin = Origin(sender.name)
    return Revision(
        number=update.offset, spec=spec, user=sender.user, time=update.time, origin=origin, reason=sender.reason
    )


def _admit(update: Update, spec: JobSpec, sender: Operated, earlier: Job | None = None) -> str:
    """Returns its queue. What an update leaves as it was may since have gone, and is not held against it."""
    if update.schedule.job_scheduler is JobScheduler.PERCENTAGE and spec.percentage is None:
        raise Rejected(f"job {spec.id} has no percentage, which the percentage job scheduler needs")
    if spec.reservation not in (None, earlier and earlier.spec.reservation):
        find(update, spec.reservation or "")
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
