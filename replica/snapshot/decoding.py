"""From stored records to a replica, with its indexes built afresh."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

import msgpack
from attrs import asdict, evolve

from ...scheduler.base.arrays import ints, sealed
from ...scheduler.base.maps import Map
from ...scheduler.model.demand import Age, JobScheduler
from ...scheduler.model.fair_share import History
from ...scheduler.model.lanes import Restrictions
from ...scheduler.model.machine import Devices
from ...scheduler.model.parts import FormerPart, Numbering, Progress, with_progress
from ...scheduler.model.queues import Sharing
from ...scheduler.model.records import NodeRecord, QueueRecords, Records
from ...scheduler.model.schedule import GAP, Peer, Promise, Round, ScheduledJob, SetAside
from ...scheduler.planning.planner import Plan, Span
from ..alarms import next_alarm
from ..bugs import Bug
from ..calendar import Absence, Calendar, Reservation
from ..items import Array, Crash
from ..job_state import Deployment, Exits, Flow, Job, JobState, LastRun, Place, Rollout, Strikes, Tenure
from ..language.schema import Invalid
from ..operations import Chore, Cordoned, CordonedGpus, EndedDependency, Operations, Recurrence
from ..revisions import Revision
from ..rules import RULES, UnsupportedRules
from ..settings import configured, sharing
from ..short_ids import ShortIds
from ..slot import Slot
from ..state import Beat, Holder, Location, Member, Remembered, Replica, Settings, Tally
from .stored import (
    STORED_REPLICA,
    StoredArray,
    StoredFlow,
    StoredJob,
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


def _revive(stored: StoredReplica) -> Replica:
    settings, calendar = configured(Settings(stored.rules), stored.settings), _revive_calendar(stored)
    engine = RULES[stored.rules].engine
    jobs = {job.spec.id: _revive_job(job) for job in stored.jobs}
    schedule = engine.restore(_schedule_records(stored, jobs, sharing(settings, calendar)))
    for name in [name for name, job in jobs.items() if job.state is JobState.RUNNING]:
        jobs[name] = evolve(jobs[name], short_ids=ShortIds(jobs[name].spec, schedule.jobs[name]))
    deadlines = tuple(sorted((due, name) for name, job in jobs.items() if (due := job.due) is not None))
    claims = {Slot(*claim[:3]): Holder(*claim[3:]) for claim in stored.claims}
    for *slot, address, ports in stored.locations:
        claims[Slot(*slot)] = claims[Slot(*slot)]._replace(location=Location(address, ports))
    for *slot, item in stored.items:
        claims[Slot(*slot)] = claims[Slot(*slot)]._replace(item=item)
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
        jobs=[_scheduled_job(job, jobs[job.spec.id]) for job in live],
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
        cramped=Map((Chore(kind, name), True) for kind, name in stored.cramped),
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


def _scheduled_job(job: StoredJob, revived: Job) -> ScheduledJob:
    demand = revived.demand(Restrictions(*job.binding))
    demand = demand.frozen_at(job.rooted) if job.rooted else demand
    if job.numberings or job.former:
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
        for part in job.former
    ]
    return Progress(numberings, former)


def _revive_job(job: StoredJob) -> Job:
    name = job.spec.id
    places = {(task, number): tuple(map(Place._make, each)) for task, number, each in job.failed_in}
    causes = {(task, number): why for task, number, why in job.exit_causes}
    by_slot = {stored[:2]: Exits(*stored[2:]) for stored in job.exits}
    exits = Map(
        (Slot(name, *slot), each._replace(failed_in=places.get(slot, ()), why=causes.get(slot)))
        for slot, each in by_slot.items()
    )
    locations = {stored[:2]: stored[2:] for stored in job.last_locations}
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
        last_runs=Map(
            (Slot(name, task, number), LastRun(node, forced, locations.get((task, number))))
            for task, number, node, forced in job.last_runs
        ),
        arrays=Map((array.task, _revive_array(array)) for array in job.arrays),
        awaits=job.awaits,
    )


def _revive_array(stored: StoredArray) -> Array:
    crashed = {
        each.item: Crash(crashes=each.crashes, status=each.status, node=each.node, why=each.why, retry_at=each.retry_at)
        for each in stored.crashed
    }
    return Array(
        total=stored.total,
        queue=stored.queue,
        running=Map(stored.running),
        succeeded=stored.succeeded,
        failed=sum(crash.has_failed for crash in crashed.values()),
        crashed=Map(crashed.items()),
    )


def _revive_deployment(job: StoredJob) -> Deployment:
    name, rollout = job.spec.id, None
    if (stored := job.rollout) is not None:
        behind = Map((Slot(name, task, slot), revision) for task, slot, revision in stored.behind)
        specs = Map(zip(stored.revisions, stored.specs, strict=True))
        rollout = Rollout(
            behind=behind,
            specs=specs,
            forced=stored.forced,
            is_update=stored.is_update,
            halted=stored.halted,
            canaries=tuple(Slot(name, *slot) for slot in stored.canaries),
            awaits_promotion=stored.awaits_promotion,
            unprepared=Map((node, True) for node in stored.unprepared),
        )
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
