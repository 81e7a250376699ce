"""From stored records to a replica, with its indexes built afresh."""

from collections import Counter

import msgpack
from attrs import evolve

from ...scheduler.base.arrays import ints, sealed
from ...scheduler.base.maps import Map
from ...scheduler.model.demand import Age, JobScheduler, Restrictions
from ...scheduler.model.fair_share import History
from ...scheduler.model.queues import Sharing
from ...scheduler.model.schedule import GAP, Peer, Schedule, ScheduledJob, SetAside
from ...scheduler.planning.planner import Plan, Span
from ...scheduler.v1.editing.restore import Shared, restore
from ..alarms import next_alarm
from ..bugs import Bug
from ..calendar import Absence, Calendar, Reservation
from ..handlers.settings import configured, sharing
from ..language.schema import Invalid
from ..rules import RULES, UnsupportedRules
from ..short_ids import ShortIds
from ..slot import Slot
from ..state import (
    Beat,
    Cordoned,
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
from .stored import (
    STORED_REPLICA,
    StoredFlow,
    StoredJob,
    StoredQueueState,
    StoredReplica,
    StoredReservation,
)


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


def _revive(stored: StoredReplica) -> Replica:
    live = [job for job in stored.jobs if not job.state.has_ended]
    shapes = {(cpu, memory, gpu): count for cpu, memory, gpu, count in stored.shapes}
    settings, calendar = configured(Settings(stored.rules), stored.settings), _revive_calendar(stored)
    job_scheduler = stored.settings.job_scheduler or JobScheduler.BALANCED
    schedule = restore(
        Schedule(
            job_scheduler,
            starts=stored.starts,
            unsettled=stored.unsettled,
            gpu_requests=shapes,
            clock=stored.scheduled_at,
        ),
        [(node.join.machine(), node.row, node.closed) for node in stored.nodes],
        map(_scheduled, live),
        {seat: devices for job in live for seat, devices in job.devices},
        stored.ledger and _revive_queue_state(stored.ledger, sharing(settings, calendar)),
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
    cordoned = Map((node, Cordoned(since, drained)) for node, since, drained in stored.cordoned)
    operations = Operations(cordoned, stored.drains, Map(stored.held), Map(stored.rolling), *sets)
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
        Map((join.node, Beat(offset, join.beat, time)) for join, _, (offset, time) in joins),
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
        stored.last_bug and Bug(*stored.last_bug),
    )


def _revive_queue_state(stored: StoredQueueState, shared: Sharing) -> Shared:
    history = ((name, History(int(value, 16), since, int(usage, 16))) for name, value, since, usage in stored.history)
    return Shared(shared, Map(history), stored.hold and SetAside(*stored.hold))


def _revive_calendar(stored: StoredReplica) -> Calendar:
    reservations = map(_revive_reservation, sorted(stored.reservations, key=lambda each: each.accepted))
    calendar = Calendar(absences=tuple(map(Absence._make, stored.absences))).adding(*reservations)
    return evolve(calendar, now=calendar.at(stored.reviewed_at))


def _revive_reservation(stored: StoredReservation) -> Reservation:
    spec = stored.spec
    plan = Plan(tuple(map(Span._make, stored.spans)), spec.deadline, spec.period)
    return Reservation(spec, plan, stored.accepted, stored.over_at)


def _scheduled(job: StoredJob) -> ScheduledJob:
    demand = job.spec.demand(job.queue, Restrictions(*job.binding))
    seats = job.seats or ((),) * len(demand.tasks)
    counts = tuple(len(task) - task.count(GAP) for task in seats)
    demand = demand.frozen_at(job.rooted) if job.rooted else demand
    return ScheduledJob(
        demand, job.number, job.rank, tuple(sealed(ints(task)) for task in seats), counts, Age(*job.age)
    )


def _revive_job(job: StoredJob, schedule: Schedule) -> Job:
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
        ShortIds(job.spec, schedule.jobs[name]) if job.state is JobState.RUNNING else None,
        exits,
        sum(each.last == 0 for each in exits.values()),
        job.ending,
        job.flow and _revive_flow(name, job.flow),
        Map((Slot(name, *stored[:2]), LastRun(*stored[2:])) for stored in job.last_runs),
    )


def _revive_deployment(job: StoredJob) -> Deployment:
    name, rollout = job.spec.id, None
    if (stored := job.rollout) is not None:
        behind = Map((Slot(name, task, slot), revision) for task, slot, revision in stored.behind)
        specs = Map(zip(stored.revisions, stored.specs, strict=True))
        rollout = Rollout(behind, specs, stored.forced, stored.is_update, stored.halted)
    strikes = (
        (node, Strikes(failures, tuple(Slot(name, *slot) for slot in slots), avoided))
        for node, failures, slots, avoided in job.strikes
    )
    return Deployment(job.revision, job.previous, rollout, Map(strikes))


def _revive_flow(job: str, flow: StoredFlow) -> Flow:
    endpoints = Map((Slot(job, *stored[:2]), stored[2:]) for stored in flow.endpoints)
    positions = Map((Slot(job, task, slot), position) for task, slot, position in flow.positions)
    return Flow(flow.changed, endpoints, positions, flow.barrier, flow.checkpointed)
