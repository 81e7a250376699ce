"""Handlers for a job's beginning and end."""

from attrs import evolve

from ..scheduler.maps import Map
from ..scheduler.model import JobScheduler
from ..scheduler.queues import RECOVERY_QUEUE
from . import limits
from .changes import JobRestarted, JobStateChanged, JobSubmitted
from .commands import Complete, Kill, Submit
from .reservations import find
from .schema import suggestion
from .settings import share_anew
from .slot import Slot
from .spec import JOB
from .state import Flow, Job, JobState, Tenure
from .update import Rejected, Update


def submit(update: Update, command: Submit) -> None:
    spec, number = command.job, update.offset
    earlier = update.jobs.get(spec.id)
    if earlier is not None and not earlier.state.has_ended:
        raise Rejected(f"job {spec.id} is {earlier.state} already; kill it first")
    if update.schedule.job_scheduler is JobScheduler.PERCENTAGE and spec.percentage is None:
        raise Rejected(f"job {spec.id} has no percentage, which the percentage job scheduler needs")
    if spec.reservation is not None:
        find(update, spec.reservation)
    queue = _queue_for(update, command)
    if queue == RECOVERY_QUEUE:
        share_anew(update)
    if earlier is not None:
        update.ended = tuple(job for job in update.ended if job != spec.id)
    tenure, flow = Tenure(command.user, queue, update.clock), Flow() if spec.is_stream else None
    job = Job(spec, number, number, JobState.WAITING, number, tenure, flow=flow)
    update.jobs = update.jobs.set(spec.id, job)
    update.retime(None, job)
    update.changes.append(JobSubmitted(spec.id, JOB.write(spec), command.user, queue))
    update.edits.append(lambda draft: draft.add_job(spec.demand(queue), number))


def _queue_for(update: Update, command: Submit) -> str:
    queue, tree = command.job.queue, update.settings.queues
    if queue in tree.leaves and tree.admits(queue, command.user, command.groups):
        return queue
    if command.job.force:
        return RECOVERY_QUEUE
    if queue in tree.leaves:
        groups = ", ".join(command.groups[:10]) or "none"
        raise Rejected(f"no submit_acl on the path of {queue} admits user {command.user}, whose groups are {groups}")
    if queue == RECOVERY_QUEUE:
        raise Rejected(f"only a job with force = true can enter {RECOVERY_QUEUE}")
    problem = (
        f"{queue} has queues under it, and jobs run only in leaves" if queue in tree else f"there is no queue {queue}"
    )
    raise Rejected(f"{problem}; {suggestion(queue, tree.leaves)}")


def kill(update: Update, command: Kill) -> None:
    end(update, _live(update, command.job), JobState.KILLED, "killed on request")


def complete(update: Update, command: Complete) -> None:
    end(update, _live(update, command.job), JobState.COMPLETED, "completed on request")


def _live(update: Update, name: str) -> Job:
    job = update.jobs.get(name)
    if job is None:
        raise Rejected(f"there is no job {name}")
    if job.state.has_ended:
        raise Rejected(f"job {name} has ended already: it is {job.state}")
    return job


def complete_if_finished(update: Update, job: Job) -> None:
    """End a running job once the worker of every slot that it has now has exited 0."""
    if not job.finished or job.state is not JobState.RUNNING:
        return
    name, tenant = job.spec.id, update.schedule.tenants[job.spec.id]
    slots = (Slot(name, task.name, slot) for i, task in enumerate(job.spec.tasks) for slot in tenant.slots(i))
    if job.finished >= sum(tenant.counts) and all(map(job.has_finished, slots)):
        end(update, job, JobState.COMPLETED, "all its workers exited 0")


def restarted(update: Update, job: Job) -> Job:
    """Outdate all of a job's claims, so that every slot starts again, even one that had finished."""
    update.changes.append(JobRestarted(job.spec.id))
    crashes = Map((slot, exits) for slot, exits in job.exits.items() if exits.last)
    return evolve(job, since=update.offset, exits=crashes, finished=0)


def end(update: Update, job: Job, state: JobState, why: str) -> None:
    name = job.spec.id
    update.jobs = update.jobs.set(name, ended := evolve(job, state=state, ending=why))
    update.retime(job, ended)
    update.ended = (*update.ended, name)
    update.changes.append(JobStateChanged(name, state))
    if name in update.schedule.tenants:
        update.edits.append(lambda draft: draft.drop_job(name))


def forget_long_ended(update: Update) -> None:
    for name in update.ended[: -limits.ENDED_JOBS]:
        update.jobs = update.jobs.discard(name)
    update.ended = update.ended[-limits.ENDED_JOBS :]
