"""One job to its stored record and back. The record has both what the replica and what the scheduler keep of it."""

from attrs import asdict, evolve

from ...scheduler.base.arrays import ints, sealed
from ...scheduler.base.maps import Map
from ...scheduler.model.demand import Age
from ...scheduler.model.lanes import UNRESTRICTED, Restrictions
from ...scheduler.model.parts import FormerPart, Numbering, Progress, progress_of, with_progress
from ...scheduler.model.records import devices_of
from ...scheduler.model.schedule import GAP, Peer, Schedule, ScheduledJob
from ..items import Array, Crash
from ..job_state import Deployment, Exits, Flow, Job, LastRun, Place, Rollout, Strikes, Tenure
from ..revisions import Revision
from ..slot import Slot
from .stored import StoredArray, StoredCrash, StoredFlow, StoredFormerPart, StoredJob, StoredRevision, StoredRollout

# Storing.


def store_job(schedule: Schedule, job: Job) -> StoredJob:
    scheduled = schedule.jobs.get(job.spec.id)
    progress = progress_of(scheduled.demand) if scheduled else Progress(numberings={}, former=())
    stored = StoredJob(
        spec=job.spec,
        number=job.number,
        since=job.since,
        state=job.state,
        version=job.version,
        ending=job.ending,
        coordinator=job.coordinator,
        exits=tuple((slot.task, slot.number, *exits[:5]) for slot, exits in job.exits.items()),
        exit_causes=tuple((slot.task, slot.number, each.why) for slot, each in job.exits.items() if each.why),
        failed_in=tuple((slot.task, slot.number, each.failed_in) for slot, each in job.exits.items() if each.failed_in),
        numberings=tuple((task, f"{left:x}", f"{done:x}") for task, (left, done) in progress.numberings.items()),
        former_parts=tuple(map(_store_former_part, progress.former)),
        last_runs=tuple((slot.task, slot.number, *last[:2]) for slot, last in job.last_runs.items()),
        last_locations=tuple((*slot[1:], *last.location) for slot, last in job.last_runs.items() if last.location),
        revision=job.deployment.revision,
        revisions=tuple(_store_revision(job, each) for each in job.deployment.revisions),
        previous=job.deployment.previous,
        rollout=job.deployment.rollout and _store_rollout(job.deployment.rollout),
        strikes=tuple(
            (node, failures, [slot[1:] for slot in slots], avoided)
            for node, (failures, slots, avoided) in job.deployment.strikes.items()
        ),
        binding=scheduled.demand.restrictions if scheduled else UNRESTRICTED,
        flow=job.flow and _store_flow(job.flow),
        age=scheduled.age[:2] if scheduled else (0, 0),
        after_loss=scheduled is not None and scheduled.age.after_loss,
        run_time=(scheduled.age.started, scheduled.age.ran) if scheduled else (0, 0),
        arrays=tuple(_store_array(task, array) for task, array in job.arrays.items()),
        waits_for=job.waits_for,
        **job.tenure._asdict(),
    )
    if scheduled is None or scheduled.rank is None:
        return stored
    demand = scheduled.demand
    return evolve(
        stored,
        rank=scheduled.rank,
        rooted=tuple(task.asked_bounds[0] for task in demand.tasks) if demand.has_immovable_task else (),
        seats=tuple(tuple(seats.tolist()) for seats in scheduled.seats),
        backlog=tuple((task, f"{slots:x}") for task, slots in scheduled.backlog),
        devices=tuple(sorted(devices_of(schedule.fleet, scheduled).items())),
    )


def _store_revision(job: Job, revision: Revision) -> StoredRevision:
    stored = StoredRevision(**revision._asdict())
    return evolve(stored, spec=None) if revision.number == job.deployment.revision else stored


def _store_array(task: str, array: Array) -> StoredArray:
    return StoredArray(
        task=task,
        total=array.total,
        waiting=array.queue,
        running=tuple(array.running.items()),
        succeeded=array.succeeded,
        crashed=tuple(StoredCrash(item=item, **crash._asdict()) for item, crash in array.crashed.items()),
    )


def _store_former_part(part: FormerPart) -> StoredFormerPart:
    slots = f"{part.slots:x}"
    return StoredFormerPart(task=part.task, tags=part.tags, node=part.node, resources=part.resources, slots=slots)


def _store_rollout(rollout: Rollout) -> StoredRollout:
    return StoredRollout(
        behind=tuple((slot.task, slot.number, revision) for slot, revision in rollout.behind.items()),
        revisions=tuple(rollout.specs),
        specs=tuple(rollout.specs.values()),
        forced=rollout.forced,
        is_update=rollout.is_update,
        halted=rollout.halted,
        canaries=tuple((slot.task, slot.number) for slot in rollout.canaries),
        awaits_promotion=rollout.awaits_promotion,
        unprepared=tuple(rollout.unprepared),
    )


def _store_flow(flow: Flow) -> StoredFlow:
    return StoredFlow(
        changed=flow.changed,
        endpoints=tuple((slot.task, slot.number, *endpoint) for slot, endpoint in flow.endpoints.items()),
        positions=tuple((slot.task, slot.number, position) for slot, position in flow.positions.items()),
        barrier=flow.barrier,
        checkpointed=flow.checkpointed,
        checkpointed_at=flow.checkpointed_at,
    )


# Reviving.


def revive_scheduled_job(job: StoredJob, revived: Job) -> ScheduledJob:
    demand = revived.demand(Restrictions(*job.binding))
    demand = demand.frozen_at(job.rooted) if job.rooted else demand
    if job.numberings or job.former_parts:
        demand = with_progress(demand, _revive_progress(job), running=job.rank is not None)
    seats = job.seats or ((),) * len(demand.tasks)
    counts = tuple(len(task) - task.count(GAP) for task in seats)
    return ScheduledJob(
        demand=demand,
        number=job.number,
        rank=job.rank,
        seats=tuple(sealed(ints(task)) for task in seats),
        counts=counts,
        age=Age(*job.age, after_loss=job.after_loss, started=job.run_time[0], ran=job.run_time[1]),
        backlog=tuple((task, int(slots, 16)) for task, slots in job.backlog),
    )


def _revive_progress(job: StoredJob) -> Progress:
    numberings = {task: Numbering(left=int(left, 16), finished=int(done, 16)) for task, left, done in job.numberings}
    former = [
        FormerPart(task=part.task, tags=part.tags, node=part.node, resources=part.resources, slots=int(part.slots, 16))
        for part in job.former_parts
    ]
    return Progress(numberings, former)


def revive_job(job: StoredJob) -> Job:
    name, exits = job.spec.id, _revive_exits(job)
    tenure = Tenure(
        user=job.user,
        queue=job.queue,
        entered=job.entered,
        ran=job.ran,
        preempted_by=job.preempted_by,
        victims=job.victims,
        awaits_claim=job.awaits_claim,
        submitter=job.submitter,
        submitted_at=job.submitted_at,
        started_at=job.started_at,
        ended_at=job.ended_at,
    )
    return Job(
        spec=job.spec,
        number=job.number,
        since=job.since,
        state=job.state,
        version=job.version,
        tenure=tenure,
        deployment=_revive_deployment(job),
        coordinator=Peer(*job.coordinator) if job.coordinator else None,
        exits=exits,
        finished=sum(each.last == 0 for each in exits.values()),
        ending=job.ending,
        flow=job.flow and _revive_flow(name, job.flow),
        last_runs=_revive_last_runs(job),
        arrays=Map((array.task, _revive_array(array)) for array in job.arrays),
        waits_for=job.waits_for,
    )


def _revive_exits(job: StoredJob) -> Map[Slot, Exits]:
    """The rows of the first release have no place for `failed_in` and `why`, so those are stored beside them."""
    places = {(task, number): tuple(map(Place._make, each)) for task, number, each in job.failed_in}
    causes = {(task, number): why for task, number, why in job.exit_causes}
    by_slot = {stored[:2]: Exits(*stored[2:]) for stored in job.exits}
    return Map(
        (Slot(job.spec.id, *slot), each._replace(failed_in=places.get(slot, ()), why=causes.get(slot)))
        for slot, each in by_slot.items()
    )


def _revive_last_runs(job: StoredJob) -> Map[Slot, LastRun]:
    locations = {(task, number): (address, ports) for task, number, address, ports in job.last_locations}
    return Map(
        (Slot(job.spec.id, task, number), LastRun(node, forced, locations.get((task, number))))
        for task, number, node, forced in job.last_runs
    )


def _revive_array(stored: StoredArray) -> Array:
    crashed = {
        each.item: Crash(crashes=each.crashes, status=each.status, node=each.node, why=each.why, retry_at=each.retry_at)
        for each in stored.crashed
    }
    return Array(
        total=stored.total,
        queue=stored.waiting,
        running=Map(stored.running),
        succeeded=stored.succeeded,
        failed=sum(crash.has_failed for crash in crashed.values()),
        crashed=Map(crashed.items()),
    )


def _revive_deployment(job: StoredJob) -> Deployment:
    name, rollout = job.spec.id, job.rollout and _revive_rollout(job.spec.id, job.rollout)
    strikes = (
        (node, Strikes(failures, tuple(Slot(name, *slot) for slot in slots), avoided))
        for node, failures, slots, avoided in job.strikes
    )
    revisions = tuple(
        Revision(**asdict(evolve(each, spec=each.spec or job.spec), recurse=False)) for each in job.revisions
    )
    return Deployment(
        revision=job.revision, previous=job.previous, rollout=rollout, strikes=Map(strikes), revisions=revisions
    )


def _revive_rollout(job: str, stored: StoredRollout) -> Rollout:
    return Rollout(
        behind=Map((Slot(job, task, slot), revision) for task, slot, revision in stored.behind),
        specs=Map(zip(stored.revisions, stored.specs, strict=True)),
        forced=stored.forced,
        is_update=stored.is_update,
        halted=stored.halted,
        canaries=tuple(Slot(job, *slot) for slot in stored.canaries),
        awaits_promotion=stored.awaits_promotion,
        unprepared=Map((node, True) for node in stored.unprepared),
    )


def _revive_flow(job: str, flow: StoredFlow) -> Flow:
    endpoints = Map((Slot(job, *stored[:2]), stored[2:]) for stored in flow.endpoints)
    positions = Map((Slot(job, task, slot), position) for task, slot, position in flow.positions)
    return Flow(
        changed=flow.changed,
        endpoints=endpoints,
        positions=positions,
        barrier=flow.barrier,
        checkpointed=flow.checkpointed,
        checkpointed_at=flow.checkpointed_at,
    )
