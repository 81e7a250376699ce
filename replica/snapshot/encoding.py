"""From a replica to its stored records."""

import msgpack
from attrs import evolve

from ...scheduler.model.lanes import UNRESTRICTED
from ...scheduler.model.parts import FormerPart, Progress, progress_of
from ...scheduler.model.records import devices_of
from ...scheduler.model.schedule import Promise, QueueState, Schedule
from ..items import Array
from ..job_state import Flow, Job, Rollout
from ..language.commands import Join
from ..revisions import Revision
from ..settings import as_command
from ..state import Beat, Member, Replica
from .stored import (
    FORMAT,
    STORED_REPLICA,
    StoredArray,
    StoredCrash,
    StoredFlow,
    StoredFormerPart,
    StoredJob,
    StoredNode,
    StoredQueueState,
    StoredReplica,
    StoredReservation,
    StoredRevision,
    StoredRollout,
    StoredSchedule,
)


def encode_snapshot(replica: Replica) -> bytes:
    schedule, settings, operations = replica.schedule, replica.settings, replica.operations
    claims = replica.claims.items()
    stored = StoredReplica(
        format=FORMAT,
        offset=replica.offset,
        time=replica.time,
        clock=replica.clock,
        digest=replica.digest,
        rules=settings.rules,
        settings=as_command(replica),
        scheduled_at=schedule.clock,
        ledger=schedule.queue_state and _store_queue_state(schedule.queue_state),
        starts=schedule.starts,
        unsettled=schedule.unsettled,
        round=schedule.round,
        shapes=tuple((*request, count) for request, count in schedule.gpu_requests.items()),
        nodes=tuple(_store_node(replica, row) for row in schedule.fleet.order.tolist()),
        jobs=tuple(_store_job(schedule, job) for job in replica.jobs.values()),
        ended=replica.ended,
        claims=tuple((*slot, *holder[:4]) for slot, holder in claims),
        reservations=tuple(
            StoredReservation(spec=each.spec, accepted=each.accepted, over_at=each.over_at, spans=each.plan.spans)
            for each in replica.calendar.reservations.values()
        ),
        absences=replica.calendar.absences,
        reviewed_at=replica.calendar.now.time,
        cordoned=tuple((node, each.since, each.drained) for node, each in operations.cordoned.items()),
        drains=operations.drains,
        held=tuple(operations.held.items()),
        rolling=tuple(operations.rolling.items()),
        rebalancing=tuple(operations.rebalancing),
        avoiding=tuple(operations.avoiding),
        young_ids=tuple(replica.ids.young.items()),
        old_ids=tuple(replica.ids.old.items()),
        last_bug=replica.last_bug,
        starting=tuple((*slot, clock) for slots in replica.starting.values() for slot, clock in slots.items()),
        cordoned_gpus=tuple((node, *each) for node, each in operations.cordoned_gpus.items()),
        retrying=tuple((*slot, node) for slots in operations.retrying.values() for slot, node in slots.items()),
        agenda=tuple((*chore, tried) for chore, tried in operations.agenda),
        cramped=tuple(operations.cramped),
        timeouts=tuple(operations.timeouts.items()),
        reverting=tuple(operations.reverting),
        locations=tuple((*slot, *holder.location) for slot, holder in claims if holder.location),
        items=tuple((*slot, holder.item) for slot, holder in claims if holder.item is not None),
        dependents=tuple((job, tuple(waiting)) for job, waiting in operations.dependents.items()),
        ended_dependencies=operations.ended_dependencies,
        schedules=tuple(StoredSchedule(job=job, **each._asdict()) for job, each in operations.schedules.items()),
    )
    return msgpack.packb(STORED_REPLICA.write(stored))


def _store_queue_state(queue_state: QueueState) -> StoredQueueState:
    history = ((name, f"{each.value:x}", each.since, f"{each.usage:x}") for name, each in queue_state.history.items())
    hold = queue_state.set_aside
    return StoredQueueState(
        history=tuple(history),
        hold=hold and (hold.job, hold.nodes),
        promised_start=hold.start if isinstance(hold, Promise) else None,
    )


def _store_node(replica: Replica, row: int) -> StoredNode:
    fleet = replica.schedule.fleet
    machine = fleet.hosts[row].machine
    member, beat = replica.members.get(machine.name), replica.beats.get(machine.name, Beat(0, 0, 0))
    process, lease, rules, _, address, data_dir = member or Member(None, None, 1, 0, None, None)
    join = Join.offering(
        machine, address=address, data_dir=data_dir, process=process, lease=lease, beat=beat.number, rules=rules
    )
    return StoredNode(
        join=join,
        row=row,
        closed=fleet.is_closed(machine.name),
        joined=member and member.joined,
        heard=(beat.offset, beat.time),
    )


def _store_job(schedule: Schedule, job: Job) -> StoredJob:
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
        former=tuple(map(_store_former_part, progress.former)),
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
        awaits=job.awaits,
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
        queue=array.queue,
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
