"""From stored records to a replica, with its indexes built afresh."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

import msgpack
from attrs import evolve

from ...scheduler.base.maps import Map
from ...scheduler.model.demand import DEFAULT_QUEUE, JobScheduler
from ...scheduler.model.fair_share import History
from ...scheduler.model.machine import Devices
from ...scheduler.model.queues import Sharing
from ...scheduler.model.records import NodeRecord, QueueRecords, Records
from ...scheduler.model.schedule import Promise, Round, SetAside
from ...scheduler.planning.planner import Plan, Span
from ..alarms import next_alarm
from ..bugs import Bug
from ..calendar import Absence, Calendar, Reservation
from ..job_state import Job, JobState
from ..language.schema import Invalid
from ..operations import Chore, Cordoned, CordonedGpus, EndedDependency, Operations, Recurrence
from ..rules import RULES, UnsupportedRules
from ..settings import configured, sharing
from ..short_ids import ShortIds
from ..slot import Slot
from ..state import Beat, Holder, Location, Member, Remembered, Replica, Settings, Tally
from .jobs import revive_job, revive_scheduled_job
from .stored import (
    STORED_REPLICA,
    StoredNode,
    StoredQueueState,
    StoredReplica,
    StoredReservation,
)

T = TypeVar("T")


def decode_snapshot(data: bytes) -> Replica:
    """Raises `Invalid` for bytes that are no snapshot, and `UnsupportedRules` for one of newer rules."""
    try:
        match table := msgpack.unpackb(data):
            # Before anything else is read, since newer rules may have brought new fields.
            case {"rules": int(rules), "offset": int(offset)} if rules not in RULES:
                raise UnsupportedRules(rules, offset)
            case _:
                return _revive(STORED_REPLICA.read(table))
    except (Invalid, UnsupportedRules, MemoryError):
        raise
    except Exception as error:  # a bug too: the log can be folded without this snapshot
        raise Invalid(f"not a snapshot of a replica: {type(error).__name__} {error}") from None


def _check_names(stored: StoredReplica) -> None:
    """Building the indexes fails on most records that contradict each other, but not on these."""
    nodes, jobs = [node.join.node for node in stored.nodes], [job.spec.id for job in stored.jobs]
    for kind, names in ("node", nodes), ("job", jobs):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise Invalid(f"it has the {kind} {repeated[0]} twice")
    in_queues = (job for job in stored.jobs if job.queue != DEFAULT_QUEUE and not job.state.has_ended)
    if stored.ledger is None and (job := next(in_queues, None)):
        raise Invalid(f"it has no queues, but job {job.spec.id} is in {job.queue}")


def _revive(stored: StoredReplica) -> Replica:
    _check_names(stored)
    settings, calendar = configured(Settings(stored.rules), stored.settings), _revive_calendar(stored)
    engine = RULES[stored.rules].engine
    jobs = {job.spec.id: revive_job(job) for job in stored.jobs}
    schedule = engine.restore(_schedule_records(stored, jobs, sharing(settings, calendar)))
    for name in [name for name, job in jobs.items() if job.state is JobState.RUNNING]:
        jobs[name] = evolve(jobs[name], short_ids=ShortIds(jobs[name].spec, schedule.jobs[name]))
    deadlines = tuple(sorted((due, name) for name, job in jobs.items() if (due := job.due) is not None))
    claims = _revive_claims(stored)
    members = {
        node.join.node: Member.of(node.join, joined=node.joined) for node in stored.nodes if node.joined is not None
    }
    operations = _revive_operations(stored)
    return Replica(
        offset=stored.offset,
        time=stored.time,
        clock=stored.clock,
        digest=stored.digest,
        settings=settings,
        schedule=schedule,
        members=Map(members.items()),
        beats=Map((node.join.node, _last_beat(node)) for node in stored.nodes if node.joined is not None),
        jobs=Map(jobs.items()),
        ended=stored.ended,
        claims=Map(claims.items()),
        claims_by_node=_by_node(claims),
        tallies=_tallies(claims),
        ids=Remembered(young=Map(stored.young_ids), old=Map(stored.old_ids)),
        calendar=calendar,
        deadlines=deadlines,
        alarm=next_alarm(engine.wake_at(schedule), calendar, deadlines, operations),
        operations=operations,
        last_bug=stored.last_bug and Bug(*stored.last_bug),
        starting=_by_job(stored.starting),
    )


def _schedule_records(stored: StoredReplica, jobs: dict[str, Job], shared: Sharing) -> Records:
    live = [job for job in stored.jobs if not job.state.has_ended]
    gpus_out = {node: devices for node, _, devices in stored.cordoned_gpus}
    return Records(
        job_scheduler=stored.settings.job_scheduler or JobScheduler.BALANCED,
        nodes=[_node_record(node, gpus_out.get(node.join.node, ())) for node in stored.nodes],
        jobs=[revive_scheduled_job(job, jobs[job.spec.id]) for job in live],
        devices={seat: devices for job in live for seat, devices in job.devices},
        queues=stored.ledger and _queue_records(stored.ledger, shared),
        starts=stored.starts,
        unsettled=stored.unsettled,
        round=stored.round and Round(*stored.round),
        gpu_requests={(cpu, memory, gpu): count for cpu, memory, gpu, count in stored.shapes},
        clock=stored.scheduled_at,
    )


def _node_record(node: StoredNode, closed_gpus: Devices) -> NodeRecord:
    return NodeRecord(machine=node.join.machine(), row=node.row, closed=node.closed, closed_gpus=closed_gpus)


def _queue_records(stored: StoredQueueState, shared: Sharing) -> QueueRecords:
    history = ((name, History(int(value, 16), since, int(usage, 16))) for name, value, since, usage in stored.history)
    start = stored.promised_start
    hold = stored.hold and (SetAside(*stored.hold) if start is None else Promise(*stored.hold, start))
    return QueueRecords(sharing=shared, history=Map(history), set_aside=hold)


def _last_beat(node: StoredNode) -> Beat:
    offset, time = node.heard
    return Beat(offset=offset, number=node.join.beat, time=time)


def _revive_claims(stored: StoredReplica) -> dict[Slot, Holder]:
    claims = {Slot(*claim[:3]): Holder(*claim[3:]) for claim in stored.claims}
    for *slot, address, ports in stored.locations:
        claims[Slot(*slot)] = claims[Slot(*slot)]._replace(location=Location(address, ports))
    for *slot, item in stored.claimed_items:
        claims[Slot(*slot)] = claims[Slot(*slot)]._replace(item=item)
    return claims


def _by_node(claims: dict[Slot, Holder]) -> Map[str, Map[Slot, int]]:
    held: dict[str, list[tuple[Slot, int]]] = {}
    for slot, holder in claims.items():
        held.setdefault(holder.node, []).append((slot, holder.token))
    return Map((node, Map(slots)) for node, slots in held.items())


def _by_job(rows: Iterable[tuple[str, str, int, T]]) -> Map[str, Map[Slot, T]]:
    found: dict[str, list[tuple[Slot, T]]] = {}
    for job, task, number, value in rows:
        found.setdefault(job, []).append((Slot(job, task, number), value))
    return Map((job, Map(slots)) for job, slots in found.items())


def _tallies(claims: dict[Slot, Holder]) -> Map[str, Tally]:
    counts = Counter(slot.job for slot in claims)
    ready = Counter(slot.job for slot, holder in claims.items() if holder.is_serving)
    items = Counter(slot.job for slot, holder in claims.items() if holder.item is not None)
    return Map((job, Tally(claims=count, ready=ready[job], items=items[job])) for job, count in counts.items())


def _revive_operations(stored: StoredReplica) -> Operations:
    return Operations(
        cordoned=Map((node, Cordoned(since, drained)) for node, since, drained in stored.cordoned),
        drains=stored.drains,
        held=Map(stored.held),
        rolling=Map(stored.rolling),
        rebalancing=Map((job, True) for job in stored.rebalancing),
        avoiding=Map((job, True) for job in stored.avoiding),
        cordoned_gpus=Map((node, CordonedGpus(since, devices)) for node, since, devices in stored.cordoned_gpus),
        retrying=_by_job(stored.retrying),
        agenda=tuple((Chore(kind, name), tried) for kind, name, tried in stored.agenda),
        lacking_room=Map((Chore(kind, name), True) for kind, name in stored.lacking_room),
        timeouts=Map(stored.timeouts),
        reverting=Map((job, True) for job in stored.reverting),
        dependents=Map((job, Map((name, True) for name in waiting)) for job, waiting in stored.dependents),
        ended_dependencies=tuple(map(EndedDependency._make, stored.ended_dependencies)),
        schedules=Map((each.job, Recurrence(each.last_due, each.last_run)) for each in stored.schedules),
    )


def _revive_calendar(stored: StoredReplica) -> Calendar:
    reservations = map(_revive_reservation, sorted(stored.reservations, key=lambda each: each.accepted))
    calendar = Calendar(absences=tuple(map(Absence._make, stored.absences))).adding(*reservations)
    return evolve(calendar, now=calendar.at(stored.reviewed_at))


def _revive_reservation(stored: StoredReservation) -> Reservation:
    spec = stored.spec
    plan = Plan(tuple(map(Span._make, stored.spans)), spec.deadline, spec.period)
    return Reservation(spec, plan, stored.accepted, stored.over_at)
