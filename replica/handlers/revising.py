"""Giving a job that runs or waits a new revision."""

from collections.abc import Collection, Sequence
from typing import NoReturn

from attrs import evolve

from ...scheduler.base.maps import Map
from ...scheduler.model.demand import Demand
from ...scheduler.model.edits import Outcome, RetryWaiting, Revise
from ...scheduler.model.parts import Progress, carried_over, with_progress
from ...scheduler.model.queues import RECOVERY_QUEUE
from ...scheduler.model.schedule import Cause, Move, ScheduledJob
from .. import limits
from ..budget import left_without_a_peer, spends_budget, unavailable
from ..bugs import explained
from ..changes import JobUpdated
from ..job_state import Deployment, Flow, Job, JobState, Tenure
from ..language.job_spec import JOB, JobSpec
from ..lifecycle import end_with_no_work_left, unfinished
from ..revisions import Origin, Revision
from ..short_ids import ShortIds
from ..slot import Slot
from ..stages import adopt, attempt, run_stages, schedule_for_step
from ..update import Rejected, Update
from .canaries import needs_canaries, rollout_to_keep
from .finishing import all_to_free
from .rollout_moves import staged
from .rollouts import begin_rollout, drop_rollout, set_rollout
from .settings import update_sharing


def revise(update: Update, job: Job, revision: Revision, queue: str) -> None:
    """It is tried first, and refused if it would take the job down further than its author has allowed."""
    spec, name = revision.spec, job.spec.id
    # New code gets a new chance on the nodes that the old has failed on.
    renewed = spec.changed_since(job.spec, sizes=False)
    tenure = _next_tenure(update, job, revision, queue)
    demand, at_once = _next_demand(update, job, spec, tenure, avoids=not renewed), spec.stops_all or job.spec.stops_all
    if not any(task.high for task in demand.tasks):  # it has dropped all the slots that had not finished
        _record_update(update, job, revision, evolve(update.schedule.jobs[name], demand=demand), renewed)
        end_with_no_work_left(update, update.jobs[name])
        return
    outcome = attempt(update, Revise(demand), RetryWaiting())
    if stopped := outcome.stopped_for_room:
        why = explained(lambda: update.engine.reasons(outcome.schedule).why_stopped(stopped[0]))
        raise Rejected(f"the update would stop job {stopped[0]}: {why}")
    moved, lost = _moved(update, job, demand, outcome.moves), left_without_a_peer(name, outcome)
    has_canaries = revision.origin not in (Origin.ROLLBACK, Origin.AUTO_REVERT) and needs_canaries(spec, job)
    may_move = _may_move(update, job, spec, has_canaries) if moved else 0
    if not at_once and (lost or len(moved) > may_move):
        in_stages = _in_stages(update, job, demand, may_move)
        outcome, moved = in_stages or _refuse_moves(spec, len(moved), lost, has_canaries)
    elif not at_once and moved and spec.code not in (None, job.spec.code):
        # The budget would let them move now, but the new code may not build.
        outcome, moved = _in_stages(update, job, demand, may_move) or (outcome, moved)
    reruns_finished = update.gates.frees_finished_slots and _restarts_all(update, job, spec)
    waiting_rollout = rollout_to_keep(update, job, spec) if has_canaries and job.state is JobState.WAITING else None
    _record_update(update, job, revision, outcome.schedule.jobs[name], renewed)
    if reruns_finished:
        # First, or a job that keeps only slots which have finished would count as completed.
        update.put(unfinished(update.jobs[name], job.exits))
    adopt(update, outcome)
    if queue == RECOVERY_QUEUE:
        update_sharing(update)
    schedule = schedule_for_step(update)
    if job.state is JobState.RUNNING and update.jobs[name].state is JobState.RUNNING:
        begin_rollout(update, schedule, job, at_once=at_once, has_canaries=has_canaries, restarted_anyway=moved)
    elif waiting_rollout:
        set_rollout(update, update.jobs[name], waiting_rollout, progress=True)
    else:
        drop_rollout(update, name)
    if update.gates.frees_finished_slots and update.jobs[name].finished:
        run_stages(update)
        if edit := all_to_free(update, name):
            update.edit(edit)


def _may_move(update: Update, job: Job, spec: JobSpec, has_canaries: bool) -> int:
    """How many workers may move in the update's own entry. They get the new revision, so with canaries none may."""
    return 0 if has_canaries else max(0, spec.max_unavailable - unavailable(update, update.schedule, job))


def _in_stages(update: Update, job: Job, demand: Demand, may_move: int) -> tuple[Outcome, list[Slot]] | None:
    """Leave it to a rollout to move the workers. Returns what happens now, and which slots move all the same."""
    if not update.gates.rollouts_move_workers or (gradual := staged(update.schedule, demand)) is None:
        return None
    outcome = attempt(update, Revise(gradual), RetryWaiting())
    moved = _moved(update, job, demand, outcome.moves)
    costs_too_much = outcome.stopped_for_room or left_without_a_peer(demand.job, outcome) or len(moved) > may_move
    return None if costs_too_much else (outcome, moved)


def _refuse_moves(spec: JobSpec, count: int, lost: Sequence[Slot], has_canaries: bool) -> NoReturn:
    if lost:
        raise Rejected(f'the update would leave {lost[0]} without a peer; make room first, or set update = "stop-all"')
    moving = f"{count} workers of {spec.id} would have to move at once"
    if has_canaries:
        raise Rejected(f"{moving}, before any canary has been promoted; leave out canary for this update")
    raise Rejected(
        f"{moving}, which its max_unavailable of {spec.max_unavailable} does not allow; "
        'raise that, or set update = "stop-all"'
    )


def _record_update(
    update: Update, job: Job, revision: Revision, scheduled: ScheduledJob, renewed: Collection[str]
) -> None:
    spec = revision.spec
    update.retime(job, update.put(_revised(update, job, scheduled, revision, renewed)))
    if renewed:
        update.operations = evolve(update.operations, avoiding=update.operations.avoiding.discard(spec.id))
    update.changes.append(JobUpdated(spec.id, JOB.write(spec), revision.user, scheduled.demand.terms.queue))


def kept_revisions(update: Update, earlier: tuple[Revision, ...], revision: Revision) -> tuple[Revision, ...]:
    return (*earlier[-limits.EARLIER_REVISIONS :], revision) if update.gates.keeps_revisions else ()


def _revised(update: Update, job: Job, scheduled: ScheduledJob, revision: Revision, renewed: Collection[str]) -> Job:
    """The `renewed` tasks have new code, which is not to blame for the crashes of the old."""
    spec, deployment, highs = revision.spec, job.deployment, _highs(scheduled.demand)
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
        tenure=_next_tenure(update, job, revision, scheduled.demand.terms.queue),
        deployment=Deployment(
            revision=revision.number,
            previous=previous,
            rollout=deployment.rollout,
            strikes=Map() if renewed else deployment.strikes,
            revisions=kept_revisions(update, job.revisions, revision),
        ),
        short_ids=job.short_ids and ShortIds(spec, scheduled),
        exits=exits,
        finished=sum(each.last == 0 for each in exits.values()),
        last_runs=Map((slot, last) for slot, last in job.last_runs.items() if slot.task in highs),
        flow=(job.flow or Flow()) if spec.is_stream else None,
    )


def _highs(demand: Demand) -> dict[str, int]:
    """By task, the number that all its slots are below."""
    return {task.name: task.asked_bounds[1] for task in demand.own_tasks}


def check_positions(job: Job, spec: JobSpec) -> None:
    sizes = {task.name: task.high for task in spec.tasks if task.low == task.high and not task.after}
    for name in dict.fromkeys(slot.task for slot in job.flow.positions) if job.flow else ():
        if sizes.get(name) != job.spec.tasks[job.spec.task_index(name) or 0].high:
            raise Rejected(f"the positions of input {name} fit only its present size; kill the job to start afresh")


def _next_tenure(update: Update, job: Job, revision: Revision, queue: str) -> Tenure:
    tenure = job.tenure._replace(queue=queue)
    if revision.user == tenure.user or not update.gates.charges_the_sender:
        return tenure
    return tenure._replace(user=revision.user, submitter=tenure.owner)


def _check_kind(job: Job, spec: JobSpec) -> None:
    def items(spec: JobSpec) -> dict[str, object]:
        return {name: task.item_ranges for name, task in spec.arrays.items()}

    programs = {task.name: task.embedded for task in job.spec.tasks}
    if moved := [task.name for task in spec.tasks if programs.get(task.name, task.embedded) != task.embedded]:
        raise Rejected(f"what {spec.id}/{moved[0]} is embedded in can't change; give the task another name")
    if items(spec) != items(job.spec):
        raise Rejected(f"the items of job {spec.id} can't change until it has ended; kill it, or use another name")
    if bool(spec.schedule) != bool(job.spec.schedule):
        raise Rejected(f"job {spec.id} can't gain or lose a schedule until it has ended; kill it, or use another name")


def _next_demand(update: Update, job: Job, spec: JobSpec, tenure: Tenure, *, avoids: bool) -> Demand:
    _check_kind(job, spec)
    scheduled = update.schedule.jobs[spec.id]
    restrictions = scheduled.demand.restrictions
    demand = evolve(job, spec=spec, tenure=tenure).demand(restrictions if avoids else restrictions._replace(avoided=()))
    check_positions(job, spec)
    is_running = scheduled.rank is not None
    if is_running and (demand.has_immovable_task or scheduled.demand.has_immovable_task):
        if (demand.tasks, demand.colocated) != ((was := job.spec.demand()).tasks, was.colocated):
            raise Rejected(f"job {spec.id} has a task whose flux is kill, so its tasks' sizes and needs can't change")
        demand = demand.frozen_at([task.asked_bounds[0] for task in scheduled.demand.own_tasks])
    if _restarts_all(update, job, spec) or not scheduled.demand.finished:
        return demand
    return with_progress(demand, Progress(carried_over(scheduled, demand), former=()), running=is_running)


def _restarts_all(update: Update, job: Job, spec: JobSpec) -> bool:
    """Whether the update starts every slot afresh, also those that have finished."""
    is_running = update.schedule.jobs[spec.id].rank is not None
    return is_running and (spec.stops_all or job.spec.stops_all) and bool(spec.changed_since(job.spec, sizes=True))


def _moved(update: Update, job: Job, demand: Demand, moves: Sequence[Move]) -> list[Slot]:
    """The slots whose workers are up, and no longer fit where they are or must make way for another of the job's."""
    highs, own = _highs(demand), [move for move in moves if move.job == demand.job]
    started = {(move.task, move.slot) for move in own if move.started}

    def is_still_wanted(stop: Move) -> bool:
        return (stop.task, stop.slot) in started or (
            stop.cause in (Cause.UPDATED, Cause.YIELDED) and stop.slot < highs.get(stop.task, 0)
        )

    slots = (Slot(move.job, move.task, move.slot) for move in own if not move.started and is_still_wanted(move))
    return [slot for slot in slots if spends_budget(update, job, slot)]
