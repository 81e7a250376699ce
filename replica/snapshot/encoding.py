"""From a replica to its stored records."""

import msgpack

from ...scheduler.model.schedule import Promise, QueueState
from ..language.commands import Join
from ..settings import as_command
from ..state import Beat, Member, Replica
from .jobs import store_job
from .stored import (
    FORMAT,
    STORED_REPLICA,
    StoredNode,
    StoredQueueState,
    StoredReplica,
    StoredReservation,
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
        jobs=tuple(store_job(schedule, job) for job in replica.jobs.values()),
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
        lacking_room=tuple(operations.lacking_room),
        timeouts=tuple(operations.timeouts.items()),
        reverting=tuple(operations.reverting),
        locations=tuple((*slot, *holder.location) for slot, holder in claims if holder.location),
        claimed_items=tuple((*slot, holder.item) for slot, holder in claims if holder.item is not None),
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
