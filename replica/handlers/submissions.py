"""Handlers for what a job is to be: submitting, updating, scaling and rolling back."""

from collections.abc import Collection, Sequence

from attrs import evolve

from ...scheduler.base.maps import Map
from ...scheduler.model.demand import Demand, JobScheduler
from ...scheduler.model.edits import AddJob, Outcome, RetryWaiting, Revise
from ...scheduler.model.parts import Progress, carried_over, with_progress
from ...scheduler.model.queues import RECOVERY_QUEUE
from ...scheduler.model.schedule import Cause, Move, ScheduledJob
from ..budget import is_down, unavailable
from ..bugs import explained
from ..changes import JobSubmitted, JobUpdated
from ..language.commands import Operated, Rollback, Scale, Submit
from ..language.job_spec import JOB, JobSpec, TaskScheduler
from ..language.schema import Invalid, suggestion
from ..lifecycle import ALL_FINISHED, end
from ..short_ids import ShortIds
from ..slot import Slot
from ..stages import adopt, attempt, run_stages, schedule_for_step
from ..state import Deployment, Flow, Job, JobState, Tenure
from ..update import Rejected, Update
from .finishing import all_to_free
from .jobs import live
from .reservations import find
from .rollout_moves import staged
from .rollouts import begin_rollout, drop_rollout
from .settings import update_sharing


def submit(update: Update, command: Submit) -> None:
    spec = command.job.placed_by_default(update.settings.placement)
    earlier = update.jobs.get(spec.id)
    if earlier is not None and not earlier.state.has_ended:
        _check_version(update, earlier, command.if_version)
        _update(update, earlier, spec, command)
        return
    if command.if_version:
        raise Rejected(f"job {spec.id} is not at revision {command.if_version}: it neither runs nor waits")
    _enter(update, spec, command, Flow())


def _enter(update: Update, spec: JobSpec, sender: Operated, flow: Flow) -> None:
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
        deployment=Deployment(number),
        flow=flow if spec.is_stream else None,
    )
    update.put(job)
    update.retime(None, job)
    update.changes.append(JobSubmitted(spec.id, JOB.write(spec), sender.user, queue))
    update.edit(AddJob(spec.demand(queue), number))


def scale(update: Update, command: Scale) -> None:
    job = live(update, command.job)
    _check_version(update, job, command.if_version)
    if job.spec.task_index(command.task) is None:
        names = [task.name for task in job.spec.tasks]
        raise Rejected(f"job {command.job} has no task {command.task}; {suggestion(command.task, names)}")
    sets, size = job.spec.task_scheduler is TaskScheduler.COLOCATED, {"min_peers": None, "max_peers": None}
    tasks = [
        evolve(task, peers=command.peers, **size) if sets or task.name == command.task else task
        for task in job.spec.tasks
    ]
    try:
        spec = evolve(job.spec, tasks=tuple(tasks))
    except Invalid as invalid:
        raise Rejected(f"job {command.job} would be invalid: {invalid}") from None
    _update(update, job, spec, command)


def rollback(update: Update, command: Rollback) -> None:
    """Of the jobs that have ended, only one that its last update may have brought down keeps an earlier revision."""
    job = update.jobs.get(command.job)
    if job is None or job.deployment.previous is None:
        job = live(update, command.job)
    _check_version(update, job, command.if_version)
    if (previous := job.deployment.previous) is None or previous == job.spec:
        raise Rejected(f"job {command.job} has no earlier revision to go back to")
    if not job.state.has_ended:
        _update(update, job, previous, command)
        return
    _check_positions(job, previous)
    flow = job.flow or Flow()
    _enter(update, previous, command, Flow(positions=flow.positions, checkpointed=flow.checkpointed))


def _check_version(update: Update, job: Job, version: int | None) -> None:
    if version == 0 and job.deployment.revision:
        raise Rejected(
            f"there is a job {job.spec.id} already, which is {job.state} at revision {job.deployment.revision}"
        )
    if version is not None and not job.deployment.revision <= version < update.offset:
        raise Rejected(f"job {job.spec.id} is at revision {job.deployment.revision}, not {version}")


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


def _update(update: Update, job: Job, spec: JobSpec, sender: Operated) -> None:
    """It is tried first, and refused if it would take the job down further than its author has allowed."""
    if spec == job.spec:
        return
    name, queue = spec.id, _admit(update, spec, sender, job)
    # New code gets a new chance on the nodes that the old has failed on.
    renewed = spec.changed_since(job.spec, sizes=False)
    demand, at_once = _next_demand(update, job, spec, queue, avoids=not renewed), spec.stops_all or job.spec.stops_all
    if not any(task.high for task in demand.tasks):  # it has dropped all the slots that had not finished
        _record_update(update, job, spec, evolve(update.schedule.jobs[name], demand=demand), sender, renewed)
        end(update, update.jobs[name], JobState.COMPLETED, ALL_FINISHED)
        return
    outcome = attempt(update, Revise(demand), RetryWaiting())
    if stopped := outcome.stopped_for_room:
        why = explained(lambda: update.engine.reasons(outcome.schedule).why_stopped(stopped[0]))
        raise Rejected(f"the update would stop job {stopped[0]}: {why}")
    moved = _moved(update, job, demand, outcome.moves)
    if not at_once and not _is_affordable(update, job, spec, moved):
        outcome, moved = _in_stages(update, job, spec, demand, len(moved))
    _record_update(update, job, spec, outcome.schedule.jobs[name], sender, renewed)
    adopt(update, outcome)
    if queue == RECOVERY_QUEUE:
        update_sharing(update)
    schedule = schedule_for_step(update)
    if job.state is JobState.RUNNING and update.jobs[name].state is JobState.RUNNING:
        begin_rollout(update, schedule, job, at_once=at_once, restarted_anyway=moved)
    else:
        drop_rollout(update, name)
    if update.gates.frees_finished_slots and update.jobs[name].finished:
        run_stages(update)
        if edit := all_to_free(update, name):
            update.edit(edit)


def _is_affordable(update: Update, job: Job, spec: JobSpec, moved: Sequence[Slot]) -> bool:
    return not moved or unavailable(update, update.schedule, job) + len(moved) <= spec.max_unavailable


def _in_stages(update: Update, job: Job, spec: JobSpec, demand: Demand, moving: int) -> tuple[Outcome, list[Slot]]:
    """Leave it to a rollout to move the workers. Returns what happens now, and which slots move all the same."""
    if update.gates.rollouts_move_workers and (gradual := staged(update.schedule, demand)):
        outcome = attempt(update, Revise(gradual), RetryWaiting())
        moved = _moved(update, job, demand, outcome.moves)
        if not outcome.stopped_for_room and _is_affordable(update, job, spec, moved):
            return outcome, moved
    raise Rejected(
        f"{moving} workers of {spec.id} would have to move at once, which its max_unavailable of "
        f'{spec.max_unavailable} does not allow; raise that, or set update = "stop-all"'
    )


def _record_update(
    update: Update, job: Job, spec: JobSpec, scheduled: ScheduledJob, sender: Operated, renewed: Collection[str]
) -> None:
    update.retime(job, update.put(_revised(job, scheduled, spec, update.offset, renewed)))
    if renewed:
        update.operations = evolve(update.operations, avoiding=update.operations.avoiding.discard(spec.id))
    update.changes.append(JobUpdated(spec.id, JOB.write(spec), sender.user, scheduled.demand.terms.queue))


def _revised(job: Job, scheduled: ScheduledJob, spec: JobSpec, revision: int, renewed: Collection[str]) -> Job:
    """The `renewed` tasks have new code, which is not to blame for the crashes of the old."""
    deployment, highs = job.deployment, _highs(scheduled.demand)
    # While an update is unfinished, the revision to go back to is still the one before it.
    previous = deployment.previous if deployment.rollout and deployment.rollout.is_update else job.spec
    exits = Map(
        (slot, each._replace(crashes=0, failed_in=()) if slot.task in renewed else each)
        for slot, each in job.exits.items()
        if slot.number < highs.get(slot.task, 0)
    )
    return evolve(
        job,
        spec=spec,
        tenure=job.tenure._replace(queue=scheduled.demand.terms.queue),
        deployment=Deployment(revision, previous, deployment.rollout, Map() if renewed else deployment.strikes),
        short_ids=job.short_ids and ShortIds(spec, scheduled),
        exits=exits,
        finished=sum(each.last == 0 for each in exits.values()),
        last_runs=Map((slot, last) for slot, last in job.last_runs.items() if slot.task in highs),
        flow=(job.flow or Flow()) if spec.is_stream else None,
    )


def _highs(demand: Demand) -> dict[str, int]:
    """By task, the number that all its slots are below."""
    return {task.name: task.asked_bounds[1] for task in demand.own_tasks}


def _check_positions(job: Job, spec: JobSpec) -> None:
    sizes = {task.name: task.high for task in spec.tasks if task.low == task.high and not task.after}
    for name in dict.fromkeys(slot.task for slot in job.flow.positions) if job.flow else ():
        if sizes.get(name) != job.spec.tasks[job.spec.task_index(name) or 0].high:
            raise Rejected(f"the positions of input {name} fit only its present size; kill the job to start afresh")


def _next_demand(update: Update, job: Job, spec: JobSpec, queue: str, *, avoids: bool) -> Demand:
    scheduled = update.schedule.jobs[spec.id]
    demand = spec.demand(
        queue, scheduled.demand.restrictions if avoids else scheduled.demand.restrictions._replace(avoided=())
    )
    _check_positions(job, spec)
    is_running = scheduled.rank is not None
    if is_running and (demand.has_immovable_task or scheduled.demand.has_immovable_task):
        if (demand.tasks, demand.colocated) != ((was := job.spec.demand()).tasks, was.colocated):
            raise Rejected(f"job {spec.id} has a task whose flux is kill, so its tasks' sizes and needs can't change")
        demand = demand.frozen_at([task.asked_bounds[0] for task in scheduled.demand.own_tasks])
    restarts = is_running and (spec.stops_all or job.spec.stops_all) and spec.changed_since(job.spec, sizes=True)
    if restarts or not scheduled.demand.finished:
        return demand
    return with_progress(demand, Progress(carried_over(scheduled, demand), former=()), running=is_running)


def _moved(update: Update, job: Job, demand: Demand, moves: Sequence[Move]) -> list[Slot]:
    """The slots whose workers are up, and no longer fit where they are or must make way for another of the job's."""
    highs, own = _highs(demand), [move for move in moves if move.job == demand.job]
    started = {(move.task, move.slot) for move in own if move.started}

    def is_still_wanted(stop: Move) -> bool:
        return (stop.task, stop.slot) in started or (
            stop.cause is Cause.UPDATED and stop.slot < highs.get(stop.task, 0)
        )

    slots = (Slot(move.job, move.task, move.slot) for move in own if not move.started and is_still_wanted(move))
    return [slot for slot in slots if not is_down(update, job, slot)]
