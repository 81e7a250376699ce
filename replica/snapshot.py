"""A replica as bytes, and back. Equal replicas give equal bytes; the indexes are rebuilt, not stored."""

from collections import Counter
from typing import Any

import msgpack
from attrs import asdict, evolve, frozen

from ..scheduler.arrays import ints, sealed
from ..scheduler.fairshare import History
from ..scheduler.maps import Map
from ..scheduler.model import MAX_NODE_GPUS, MAX_NODES, MAX_TASKS, UNBOUND, Age, Binding, Devices, JobScheduler
from ..scheduler.planner import Plan, Span
from ..scheduler.queues import Sharing
from ..scheduler.restore import Shared, devices_of, restore
from ..scheduler.state import GAP, PEER_BITS, Hold, Ledger, Peer, Schedule, Tenant
from . import limits
from .alarms import next_alarm
from .calendar import Absence, Calendar, Reservation
from .commands import CONFIGURE, Configure, Join
from .queue_spec import PERSON, QUEUE_NAME
from .reservation_spec import RESERVATION, ReservationSpec
from .rules import RULES, UnsupportedRules
from .schema import COUNT, FLAG, NAME, Invalid, Kind, choice, integer, of, record, row, sequence, text
from .settings import configured, sharing
from .short_ids import ShortIds
from .slot import Slot
from .spec import JOB, JobSpec
from .state import (
    Beat,
    Deployment,
    Exits,
    Flow,
    Holder,
    Job,
    JobState,
    LastRun,
    Member,
    Operations,
    Remembered,
    Replica,
    Rollout,
    Settings,
    Strikes,
    Tally,
    Tenure,
)
from .update import LATEST_CLOCK

FORMAT = 1
_MANY = 1 << 32
_SIGNED = integer(-(2**63))
_SEAT = integer(GAP, (MAX_NODES << PEER_BITS) - 1)
_CLOCK = integer(0, LATEST_CLOCK)
_TEXT = text("(?s).*", "", limits.TEXT_LENGTH)
_HEXADECIMAL = text("[0-9a-f]+", "is not hexadecimal")
_AMOUNTS = sequence(row(NAME, COUNT), _MANY)
_IDS = sequence(row(NAME, COUNT), limits.ID_WINDOW)


@frozen(kw_only=True)
class _Node:
    join: Join = of(record(Join))
    """With the number of the last beat."""
    row: int = of(integer(0, MAX_NODES - 1))
    closed: bool = of(FLAG, False)
    joined: int | None = of(COUNT, None)
    """None for a node that is absent, and whose slots are held for it."""
    heard: int = of(COUNT, 0)


@frozen(kw_only=True)
class _Flow:
    changed: int = of(COUNT)
    endpoints: tuple[Any, ...] = of(sequence(row(NAME, COUNT, NAME, COUNT, _TEXT, FLAG), _MANY))
    positions: tuple[Any, ...] = of(sequence(row(NAME, COUNT, _TEXT), _MANY))
    barrier: tuple[int, int] = of(row(COUNT, COUNT))
    checkpointed: int | None = of(COUNT, None)


@frozen(kw_only=True)
class _Rollout:
    behind: tuple[Any, ...] = of(sequence(row(NAME, COUNT, COUNT), _MANY))
    revisions: tuple[int, ...] = of(sequence(COUNT, _MANY))
    specs: tuple[JobSpec, ...] = of(sequence(JOB, _MANY))
    forced: bool = of(FLAG)
    halted: str | None = of(_TEXT, None)


@frozen(kw_only=True)
class _Job:
    spec: JobSpec = of(JOB)
    number: int = of(COUNT)
    since: int = of(COUNT)
    state: JobState = of(choice(JobState))
    version: int = of(COUNT)
    ending: str | None = of(_TEXT, None)
    user: str = of(PERSON)
    queue: str = of(QUEUE_NAME)
    entered: int = of(_CLOCK)
    ran: int = of(_CLOCK, 0)
    preempted_by: str | None = of(NAME, None)
    victims: tuple[str, ...] = of(sequence(NAME, _MANY), ())
    age: tuple[int, int] = of(row(_CLOCK, _CLOCK), (0, 0))
    coordinator: tuple[str, int] | None = of(row(NAME, COUNT), None)
    exits: tuple[Any, ...] = of(sequence(row(NAME, COUNT, _SIGNED, COUNT, COUNT, COUNT, FLAG), _MANY), ())
    last_runs: tuple[Any, ...] = of(sequence(row(NAME, COUNT, NAME, FLAG), _MANY), ())
    revision: int = of(COUNT)
    previous: JobSpec | None = of(JOB, None)
    rollout: _Rollout | None = of(record(_Rollout), None)
    strikes: tuple[Any, ...] = of(sequence(row(NAME, COUNT, sequence(row(NAME, COUNT), _MANY), FLAG), _MANY), ())
    binding: tuple[bool, tuple[str, ...]] = of(row(FLAG, sequence(NAME, MAX_NODES)), UNBOUND)
    flow: _Flow | None = of(record(_Flow), None)
    rank: int | None = of(integer(0, 1 << 36), None)
    rooted: tuple[int, ...] = of(sequence(integer(1), MAX_TASKS), ())
    seats: tuple[tuple[int, ...], ...] = of(sequence(sequence(_SEAT, _MANY), MAX_TASKS), ())
    devices: tuple[tuple[int, Devices], ...] = of(sequence(row(_SEAT, sequence(COUNT, MAX_NODE_GPUS)), _MANY), ())


@frozen(kw_only=True)
class _Reservation:
    spec: ReservationSpec = of(RESERVATION)
    accepted: int = of(COUNT)
    over_at: int = of(_SIGNED)
    spans: tuple[Any, ...] = of(sequence(row(_CLOCK, _CLOCK, _AMOUNTS), _MANY))


@frozen(kw_only=True)
class _Ledger:
    history: tuple[Any, ...] = of(sequence(row(_TEXT, _HEXADECIMAL, _CLOCK, _HEXADECIMAL), _MANY))
    """Its numbers are too large for msgpack's."""
    hold: tuple[str, tuple[str, ...]] | None = of(row(NAME, sequence(NAME, MAX_NODES)), None)


@frozen(kw_only=True)
class _Replica:
    format: int = of(integer(FORMAT, FORMAT))
    offset: int = of(integer(-1))
    time: int = of(_SIGNED)
    clock: int = of(_CLOCK)
    digest: str = of(NAME)
    rules: int = of(COUNT)
    settings: Configure = of(CONFIGURE)
    scheduled_at: int = of(_CLOCK)
    ledger: _Ledger | None = of(record(_Ledger), None)
    starts: int = of(integer(0, 1 << 36))
    unsettled: tuple[str, ...] | None = of(sequence(NAME, _MANY), None)
    shapes: tuple[tuple[int, int, int, int], ...] = of(sequence(row(COUNT, COUNT, COUNT, COUNT), _MANY))
    nodes: tuple[_Node, ...] = of(sequence(record(_Node), MAX_NODES))
    jobs: tuple[_Job, ...] = of(sequence(record(_Job), _MANY))
    ended: tuple[str, ...] = of(sequence(NAME, limits.ENDED_JOBS))
    claims: tuple[Any, ...] = of(sequence(row(NAME, NAME, COUNT, NAME, COUNT, FLAG, FLAG), _MANY))
    reservations: tuple[_Reservation, ...] = of(sequence(record(_Reservation), limits.RESERVATIONS))
    absences: tuple[Any, ...] = of(sequence(row(NAME, COUNT, _AMOUNTS), _MANY))
    reviewed_at: int = of(_SIGNED)
    cordoned: tuple[tuple[str, bool], ...] = of(sequence(row(NAME, FLAG), _MANY))
    drains: tuple[tuple[str, bool], ...] = of(sequence(row(NAME, FLAG), _MANY))
    held: tuple[tuple[str, int], ...] = of(sequence(row(NAME, COUNT), _MANY))
    rolling: tuple[tuple[str, int], ...] = of(sequence(row(NAME, COUNT), _MANY))
    rebalancing: tuple[str, ...] = of(sequence(NAME, _MANY))
    avoiding: tuple[str, ...] = of(sequence(NAME, _MANY))
    young_ids: tuple[tuple[str, int], ...] = of(_IDS)
    old_ids: tuple[tuple[str, int], ...] = of(_IDS)


_REPLICA: Kind[_Replica] = record(_Replica)


def encode_snapshot(replica: Replica) -> bytes:
    schedule, settings, operations = replica.schedule, replica.settings, replica.operations
    stored = _Replica(
        format=FORMAT,
        offset=replica.offset,
        time=replica.time,
        clock=replica.clock,
        digest=replica.digest,
        rules=settings.rules,
        settings=Configure(job_scheduler=schedule.job_scheduler, **asdict(settings, recurse=False)),
        scheduled_at=schedule.clock,
        ledger=schedule.ledger and _store_ledger(schedule.ledger),
        starts=schedule.starts,
        unsettled=schedule.unsettled,
        shapes=tuple((*shape, count) for shape, count in schedule.shapes.items()),
        nodes=tuple(_store_node(replica, row) for row in schedule.fleet.order.tolist()),
        jobs=tuple(_store_job(schedule, job) for job in replica.jobs.values()),
        ended=replica.ended,
        claims=tuple((*slot, *holder) for slot, holder in replica.claims.items()),
        reservations=tuple(
            _Reservation(spec=each.spec, accepted=each.accepted, over_at=each.over_at, spans=each.plan.spans)
            for each in replica.calendar.reservations.values()
        ),
        absences=replica.calendar.absences,
        reviewed_at=replica.calendar.now.time,
        cordoned=tuple(operations.cordoned.items()),
        drains=operations.drains,
        held=tuple(operations.held.items()),
        rolling=tuple(operations.rolling.items()),
        rebalancing=tuple(operations.rebalancing),
        avoiding=tuple(operations.avoiding),
        young_ids=tuple(replica.ids.young.items()),
        old_ids=tuple(replica.ids.old.items()),
    )
    return msgpack.packb(_REPLICA.write(stored))


def _store_ledger(ledger: Ledger) -> _Ledger:
    history = ((name, f"{each.value:x}", each.since, f"{each.usage:x}") for name, each in ledger.history.items())
    return _Ledger(history=tuple(history), hold=ledger.hold)


def _store_node(replica: Replica, row: int) -> _Node:
    fleet = replica.schedule.fleet
    machine = fleet.hosts[row].machine
    member, beat = replica.members.get(machine.name), replica.beats.get(machine.name, Beat(0, 0))
    process, lease, rules, _, address, data_dir = member or Member(None, None, 1, 0, None, None)
    join = Join.offering(
        machine, address=address, data_dir=data_dir, process=process, lease=lease, beat=beat.number, rules=rules
    )
    return _Node(
        join=join, row=row, closed=fleet.is_closed(machine.name), joined=member and member.joined, heard=beat.offset
    )


def _store_job(schedule: Schedule, job: Job) -> _Job:
    tenant = schedule.tenants.get(job.spec.id)
    stored = _Job(
        spec=job.spec,
        number=job.number,
        since=job.since,
        state=job.state,
        version=job.version,
        ending=job.ending,
        coordinator=job.coordinator,
        exits=tuple((slot.task, slot.number, *exits) for slot, exits in job.exits.items()),
        last_runs=tuple((slot.task, slot.number, *last) for slot, last in job.last_runs.items()),
        revision=job.deployment.revision,
        previous=job.deployment.previous,
        rollout=job.deployment.rollout and _store_rollout(job.deployment.rollout),
        strikes=tuple(
            (node, failures, [slot[1:] for slot in slots], avoided)
            for node, (failures, slots, avoided) in job.deployment.strikes.items()
        ),
        binding=tenant.demand.binding if tenant else UNBOUND,
        flow=job.flow and _store_flow(job.flow),
        age=tenant.age if tenant else (0, 0),
        **job.tenure._asdict(),
    )
    if tenant is None or tenant.rank is None:
        return stored
    return evolve(
        stored,
        rank=tenant.rank,
        rooted=tuple(task.low for task in tenant.demand.tasks) if tenant.demand.is_rooted else (),
        seats=tuple(tuple(seats.tolist()) for seats in tenant.seats),
        devices=tuple(sorted(devices_of(schedule, tenant).items())),
    )


def _store_rollout(rollout: Rollout) -> _Rollout:
    return _Rollout(
        behind=tuple((slot.task, slot.number, revision) for slot, revision in rollout.behind.items()),
        revisions=tuple(rollout.specs),
        specs=tuple(rollout.specs.values()),
        forced=rollout.forced,
        halted=rollout.halted,
    )


def _store_flow(flow: Flow) -> _Flow:
    return _Flow(
        changed=flow.changed,
        endpoints=tuple((slot.task, slot.number, *endpoint) for slot, endpoint in flow.endpoints.items()),
        positions=tuple((slot.task, slot.number, position) for slot, position in flow.positions.items()),
        barrier=flow.barrier,
        checkpointed=flow.checkpointed,
    )


def decode_snapshot(data: bytes) -> Replica:
    """Raises `Invalid` for bytes that are no snapshot, and `UnsupportedRules` for one of newer rules."""
    try:
        match table := msgpack.unpackb(data):
            # Before anything else is read, since newer rules may have brought new fields.
            case {"rules": int(rules), "offset": int(offset)} if rules not in RULES:
                raise UnsupportedRules(rules, offset)
            case _:
                return _revive(_REPLICA.read(table))
    except Invalid:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise Invalid(f"not a snapshot of a replica: {type(error).__name__} {error}") from None


def _revive(stored: _Replica) -> Replica:
    live = [job for job in stored.jobs if not job.state.has_ended]
    shapes = {(cpu, memory, gpu): count for cpu, memory, gpu, count in stored.shapes}
    settings, calendar = configured(Settings(stored.rules), stored.settings), _revive_calendar(stored)
    job_scheduler = stored.settings.job_scheduler or JobScheduler.BALANCED
    schedule = restore(
        Schedule(
            job_scheduler, starts=stored.starts, unsettled=stored.unsettled, shapes=shapes, clock=stored.scheduled_at
        ),
        [(node.join.machine(), node.row, node.closed) for node in stored.nodes],
        map(_tenant, live),
        {seat: devices for job in live for seat, devices in job.devices},
        stored.ledger and _revive_ledger(stored.ledger, sharing(settings, calendar)),
    )
    jobs = {job.spec.id: _revive_job(job, schedule) for job in stored.jobs}
    deadlines = tuple(sorted((due, name) for name, job in jobs.items() if (due := job.due) is not None))
    claims = {Slot(*claim[:3]): Holder(*claim[3:]) for claim in stored.claims}
    held: dict[str, list[tuple[Slot, int]]] = {}
    for slot, holder in claims.items():
        held.setdefault(holder.node, []).append((slot, holder.token))
    joins = [(node.join, node.joined, node.heard) for node in stored.nodes if node.joined is not None]
    counts, ready = Counter(slot.job for slot in claims), Counter(slot.job for slot in claims if claims[slot].ready)
    sets = (Map[str, bool]((job, True) for job in names) for names in (stored.rebalancing, stored.avoiding))
    operations = Operations(Map(stored.cordoned), stored.drains, Map(stored.held), Map(stored.rolling), *sets)
    return Replica(
        stored.offset,
        stored.time,
        stored.clock,
        stored.digest,
        settings,
        schedule,
        Map(
            (join.node, Member(join.process, join.lease, join.rules, joined, join.address, join.data_dir))
            for join, joined, _ in joins
        ),
        Map((join.node, Beat(heard, join.beat)) for join, _, heard in joins),
        Map(jobs.items()),
        stored.ended,
        Map(claims.items()),
        Map((node, Map(slots)) for node, slots in held.items()),
        Map((job, Tally(count, ready[job])) for job, count in counts.items()),
        Remembered(Map(stored.young_ids), Map(stored.old_ids)),
        calendar,
        deadlines,
        next_alarm(schedule, calendar, deadlines, operations),
        operations,
    )


def _revive_ledger(stored: _Ledger, shared: Sharing) -> Shared:
    history = ((name, History(int(value, 16), since, int(usage, 16))) for name, value, since, usage in stored.history)
    return Shared(shared, Map(history), stored.hold and Hold(*stored.hold))


def _revive_calendar(stored: _Replica) -> Calendar:
    reservations = map(_revive_reservation, sorted(stored.reservations, key=lambda each: each.accepted))
    calendar = Calendar(absences=tuple(map(Absence._make, stored.absences))).adding(*reservations)
    return evolve(calendar, now=calendar.at(stored.reviewed_at))


def _revive_reservation(stored: _Reservation) -> Reservation:
    spec = stored.spec
    plan = Plan(tuple(map(Span._make, stored.spans)), spec.deadline, spec.period)
    return Reservation(spec, plan, stored.accepted, stored.over_at)


def _tenant(job: _Job) -> Tenant:
    demand = job.spec.demand(job.queue, Binding(*job.binding))
    seats = job.seats or ((),) * len(demand.tasks)
    counts = tuple(len(task) - task.count(GAP) for task in seats)
    demand = demand.rooted_at(job.rooted) if job.rooted else demand
    return Tenant(demand, job.number, job.rank, tuple(sealed(ints(task)) for task in seats), counts, Age(*job.age))


def _revive_job(job: _Job, schedule: Schedule) -> Job:
    name = job.spec.id
    exits = Map((Slot(name, *stored[:2]), Exits(*stored[2:])) for stored in job.exits)
    return Job(
        job.spec,
        job.number,
        job.since,
        job.state,
        job.version,
        Tenure(job.user, job.queue, job.entered, job.ran, job.preempted_by, job.victims),
        _revive_deployment(job),
        Peer(*job.coordinator) if job.coordinator else None,
        ShortIds(job.spec, schedule.tenants[name]) if job.state is JobState.RUNNING else None,
        exits,
        sum(each.last == 0 for each in exits.values()),
        job.ending,
        job.flow and _revive_flow(name, job.flow),
        Map((Slot(name, *stored[:2]), LastRun(*stored[2:])) for stored in job.last_runs),
    )


def _revive_deployment(job: _Job) -> Deployment:
    name, rollout = job.spec.id, None
    if (stored := job.rollout) is not None:
        behind = Map((Slot(name, task, slot), revision) for task, slot, revision in stored.behind)
        rollout = Rollout(behind, Map(zip(stored.revisions, stored.specs, strict=True)), stored.forced, stored.halted)
    strikes = (
        (node, Strikes(failures, tuple(Slot(name, *slot) for slot in slots), avoided))
        for node, failures, slots, avoided in job.strikes
    )
    return Deployment(job.revision, job.previous, rollout, Map(strikes))


def _revive_flow(job: str, flow: _Flow) -> Flow:
    endpoints = Map((Slot(job, *stored[:2]), stored[2:]) for stored in flow.endpoints)
    positions = Map((Slot(job, task, slot), position) for task, slot, position in flow.positions)
    return Flow(flow.changed, endpoints, positions, flow.barrier, flow.checkpointed)
