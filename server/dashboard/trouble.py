"""What is wrong with a cluster, the worst first."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from itertools import groupby
from typing import NamedTuple

from ...client.history import indexed
from ...client.history.index.rows import mentions
from ...client.history.moment import Past
from ...client.notes import job_note, natural, reason_note
from ...replica.changes import BecameUnready
from ...replica.job_state import Job, JobState
from ...replica.language.commands import Unready
from ...replica.revisions import Origin
from ...replica.rules import gates_of, reasons_of
from ...replica.slot import Slot
from ...replica.state import Holder
from ...replica.views.cluster import why_waiting
from ...replica.views.operations import describe_deployment
from ...replica.views.tasks import count_nodes_without_worker
from ...scheduler.model.quantities import TIME_UNITS, counted, format_duration
from .scene import Scene, Table

_SLOTS_OF_A_KIND = 3
_FAILURE_SHOWN_FOR = TIME_UNITS["h"]


class Kind(Enum):
    """In order of urgency."""

    BUG = "bug"
    NO_NODES = "no nodes"
    SILENT = "silent"
    HALTED = "halted"
    CRASHING = "crashing"
    UNHEALTHY = "unhealthy"
    STOPPED = "stopped"
    UNPLACED = "unplaced"
    FAILED = "failed"
    ITEMS_FAILED = "items failed"
    REVERTED = "reverted"
    ABSENT = "absent"
    STUCK = "stuck"


_URGENCY = {kind: rank for rank, kind in enumerate(Kind)}


class Trouble(NamedTuple):
    kind: Kind
    text: str
    job: str | None = None
    slot: Slot | None = None
    node: str | None = None
    since: int | None = None
    unready_token: int | None = None
    """The token of a worker that was ready and no longer is. Only the history has the cause: see `with_causes`."""

    def described(self) -> Table:
        return self._asdict() | {"kind": self.kind.value, "slot": self.slot and str(self.slot)}


def troubles(scene: Scene) -> list[Trouble]:
    replica = scene.replica
    found = [Trouble(Kind.BUG, replica.trouble)] if replica.trouble else []
    if not replica.members:
        found.append(Trouble(Kind.NO_NODES, "the cluster has no node, so nothing runs"))
    found += (each for node in replica.schedule.fleet.rows for each in of_node(scene, node))
    found += (each for job in replica.jobs.values() for each in of_job(scene, job))
    return in_order(found)


def in_order(found: Iterable[Trouble]) -> list[Trouble]:
    return sorted(found, key=_order)


def _order(trouble: Trouble) -> tuple[object, ...]:
    slot = trouble.slot
    return _URGENCY[trouble.kind], natural(trouble.job or trouble.node or ""), slot[1:] if slot else ()


def abridged(found: list[Trouble]) -> Iterator[Trouble]:
    """Keep only a few of each job's troubles of one kind, so that a thousand crashing slots hide no other job."""
    for (kind, job), group in groupby(found, key=lambda each: (each.kind, each.job)):
        alike = list(group)
        if job is None or len(alike) <= _SLOTS_OF_A_KIND + 1:
            yield from alike
        else:
            yield from alike[:_SLOTS_OF_A_KIND]
            yield Trouble(kind, f"and {counted(len(alike) - _SLOTS_OF_A_KIND, 'more slot')}", job=job)


def with_causes(past: Past, scene: Scene, found: Sequence[Trouble]) -> list[Trouble]:
    """Have each worker that is no longer ready say what its node reported, such as the message of its check."""
    sought = {(each.slot, each.unready_token) for each in found if each.unready_token is not None}
    causes: dict[tuple[Slot | None, int | None], str | None] = {}
    end = scene.replica.offset + 1
    first = max(min((token for _, token in sought), default=end), past.earliest())
    for event, _ in indexed.read_back(past, range(first, end), mentions(Unready.name)):
        for change in event.changes:
            if isinstance(change, BecameUnready) and (change.slot, change.token) in sought:
                causes[change.slot, change.token] = change.why
        if len(causes) == len(sought):
            break

    def with_cause(trouble: Trouble) -> Trouble:
        why = causes.get((trouble.slot, trouble.unready_token))
        return trouble._replace(text=f"it was ready, and then {why}") if why else trouble

    return list(map(with_cause, found))


def of_node(scene: Scene, node: str) -> Iterator[Trouble]:
    replica = scene.replica
    if node in scene.silent:
        lease = format_duration(replica.members[node].lease or 0)
        workers = counted(len(replica.claims_by_node.get(node, ())), "worker")
        text = f"its heartbeats have stopped, so nothing is known of its {workers}; its lease is {lease}"
        yield Trouble(Kind.SILENT, text, node=node, since=scene.silent[node])
    elif node not in replica.members:
        yield Trouble(Kind.ABSENT, scene.service(node)["reason"] or "it is no member", node=node)
    elif (node, False) in replica.operations.drains or _drain_awaits_a_halted_job(scene, node):
        yield Trouble(Kind.STUCK, f"its drain can't go on: {scene.service(node)['reason']}", node=node)


def _drain_awaits_a_halted_job(scene: Scene, node: str) -> bool:
    replica = scene.replica
    workers = replica.schedule.fleet.workers_on(node) if (node, True) in replica.operations.drains else ()
    return any((rollout := replica.jobs[each.job].deployment.rollout) and rollout.halted for each in workers)


def of_job(scene: Scene, job: Job) -> Iterator[Trouble]:
    replica, name, rollout = scene.replica, job.spec.id, job.deployment.rollout
    if job.state is JobState.FAILED and _has_just_ended(scene, job):
        yield Trouble(Kind.FAILED, reason_note(job.ending), job=name, since=job.tenure.ended_at)
    if job.state.has_ended:
        return
    if rollout and rollout.halted:
        yield Trouble(Kind.HALTED, job_note(describe_deployment(replica, job)), job=name)
    if job.waits_for_room and (job.tenure.ran or job.last_runs):
        why = why_waiting(replica, job, reasons_of(replica))
        yield Trouble(Kind.STOPPED, f"it has run, and waits again: {why}", job=name)
    if (present := job.revisions[-1]).origin is Origin.AUTO_REVERT:
        yield Trouble(Kind.REVERTED, f"its last update was undone, as {present.reason}", job=name, since=present.time)
    if lacking := count_nodes_without_worker(replica, job):
        yield Trouble(Kind.UNPLACED, f"it has no room on {counted(lacking, 'node')}", job=name)
    for slot in job.unplaced(replica.schedule):
        yield Trouble(Kind.UNPLACED, "no node has room for it", job=name, slot=slot)
    for node, slots in scene.held.get(name, Counter[str]()).items():
        yield Trouble(Kind.ABSENT, f"nothing runs in the {counted(slots, 'slot')} held for it", job=name, node=node)
    for task, array in job.arrays.items():
        if array.failed:
            yield Trouble(Kind.ITEMS_FAILED, f"{counted(array.failed, 'item')} of {task} failed for good", job=name)
    if job.state is JobState.RUNNING:
        crashing = {each.slot: each for each in _crashing(scene, job)}
        yield from crashing.values()
        yield from (each for each in _unhealthy(scene, job) if each.slot not in crashing)


def _has_just_ended(scene: Scene, job: Job) -> bool:
    if job.tenure.ended_at is None:  # rules 1 keep no time
        return job.spec.id in scene.replica.ended[-1:]
    return scene.now - job.tenure.ended_at < _FAILURE_SHOWN_FOR


def _crashing(scene: Scene, job: Job) -> Iterator[Trouble]:
    for slot in scene.crashing(job):
        exits, last = job.exits[slot], job.last_runs.get(slot)
        text = f"it {exits.ending}" + f", which makes {exits.streak} crashes in a row" * (exits.streak > 1)
        yield Trouble(Kind.CRASHING, text, job=slot.job, slot=slot, node=last and last.node)


def _unhealthy(scene: Scene, job: Job) -> Iterator[Trouble]:
    replica, tally = scene.replica, scene.replica.tallies.get(job.spec.id)
    if tally is None or tally.claims == tally.ready + tally.items or not gates_of(replica).replaces_unready_workers:
        return
    for slot in job.slots(replica.schedule):
        holder = replica.claims.get(slot)
        if holder is None or not _is_unready(scene, job, slot, holder):
            continue
        unhealthy = partial(Trouble, Kind.UNHEALTHY, job=slot.job, slot=slot, node=holder.node)
        if (starting := replica.starting.get(slot.job)) is None or slot not in starting:
            yield unhealthy("it was ready, and no longer is; its history says why", unready_token=holder.token)
        elif replica.clock - starting[slot] > job.spec.ready_timeout:
            yield unhealthy(f"it is not ready, past its ready_timeout of {format_duration(job.spec.ready_timeout)}")


def _is_unready(scene: Scene, job: Job, slot: Slot, holder: Holder) -> bool:
    """Whether the worker is not ready, although it is no item and the cluster has not asked it to stop."""
    is_to_stay = holder.is_to_stay(job, job.peer_of(scene.replica.schedule, slot))
    return is_to_stay and not holder.ready and holder.item is None
