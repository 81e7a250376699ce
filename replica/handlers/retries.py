"""Trying a slot that fails on another node, or on other GPUs, for as long as the place may be to blame."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from attrs import evolve

from ...scheduler.base.maps import Map
from ...scheduler.model.edits import Avoid, Edit, SetClosedGpus
from ...scheduler.model.machine import Devices
from ...scheduler.model.schedule import Cause
from .. import effort
from ..budget import allows_all, is_available
from ..job_state import Job, JobState, Place
from ..language.job_spec import RestartScope
from ..slot import Slot
from ..stages import adopt, attempt, run_stages
from ..state import Holder
from ..update import Update
from .avoidance import consider_avoiding
from .halting import halt_if_failing, keeps_failing
from .moving import Unit, displacing

PLACES_TO_TRY = 4
"""A slot that has failed in so many places is itself at fault, and stays in the last."""
_FAILING_ALL_OVER = 16
"""With more slots than this that have exited and none that is ready, it is the job, and moves would be in vain."""


class _Relocation(NamedTuple):
    """Workers on one node, and what they are to keep off."""

    units: Sequence[Unit]
    nodes: frozenset[str]
    devices: Devices = ()


def note_failure(update: Update, job: Job, slot: Slot, holder: Holder) -> Job:
    """A worker has crashed. If it never was ready, or crashes again and again, its place is suspect."""
    exits, schedule = job.exits[slot], update.before.schedule
    peer = job.peer_of(schedule, slot)
    if peer is None or peer.node != holder.node or (holder.ready and not keeps_failing(job, exits)):
        return job
    if job.spec.tasks[job.spec.task_index(slot.task) or 0].per_node:
        return job  # it has no other place
    retrying = update.operations.retrying
    slots = retrying.get(slot.job, Map[Slot, str]()).set(slot, peer.node)
    update.operations = evolve(update.operations, retrying=retrying.set(slot.job, slots))
    worker = schedule.fleet.host(peer.node).workers[peer.number]
    place = Place(peer.node, worker.devices if worker else ())
    if place in exits.failed_in or len(exits.failed_in) >= PLACES_TO_TRY:
        return job
    return update.put(evolve(job, exits=job.exits.set(slot, exits._replace(failed_in=(*exits.failed_in, place)))))


def retry_step(update: Update, name: str, tried: int) -> int | None:
    """Deal with the job's failures on one node."""
    if (pending := update.operations.retrying.get(name)) is None:
        return None
    update.effort += effort.of_looking_at(len(pending))
    node = min(pending.values())
    slots = [slot for slot, failed_on in pending.items() if failed_on == node]
    if not tried and not update.jobs[name].deployment.rollout:
        for slot in {slot.task: slot for slot in _still_failing(update, slots, node)}.values():
            consider_avoiding(update, slot, node)
            run_stages(update)
    relocations = _relocations(update, _still_failing(update, slots, node), node)
    for count, each in islice(enumerate(relocations, 1), tried, None):
        if _move(update, update.jobs[name], node, each):
            break
        if not update.has_effort_left:
            return count
    for slot in _still_failing(update, slots, node):
        halt_if_failing(update, update.jobs[name], slot)
    if name in (retrying := update.operations.retrying):
        others = Map((slot, failed_on) for slot, failed_on in pending.items() if failed_on != node)
        retrying = retrying.set(name, others) if others else retrying.discard(name)
        update.operations = evolve(update.operations, retrying=retrying)
    return 0 if name in retrying else None


def _still_failing(update: Update, slots: Sequence[Slot], node: str) -> list[Slot]:
    """The slots that are still on the node, and have had neither a ready worker since, nor new code."""
    job = update.jobs[slots[0].job]
    return [
        slot
        for slot in (slots if job.state is JobState.RUNNING else ())
        if (exits := job.exits.get(slot)) and exits.failed_in and not is_available(update, job, slot)
        if (peer := update.peer_of(job, slot)) and peer.node == node
    ]


def _relocations(update: Update, slots: Sequence[Slot], node: str) -> Iterator[_Relocation]:
    """The moves that might get these slots running, the best first, and none twice."""
    if not slots:
        return
    job = update.jobs[slots[0].job]
    slots = [slot for slot in slots if _is_worth_moving(update, job, slot)]
    if not slots:
        return
    update.effort += effort.of_looking_at(len(job.exits))
    units, own = _units(update, job, slots), [place for slot in slots for place in job.exits[slot].failed_in]
    tried = frozenset({node, *(place.node for place in own)})
    # A node that the job's other slots have left for failing is the emptiest, and would be chosen first.
    suspect = tried | {place.node for exits in job.exits.values() for place in exits.failed_in}
    tries = [_Relocation(units, suspect), _Relocation(units, tried), _Relocation(units[:1], tried)]
    if job.spec.restart is RestartScope.JOB:
        # Only its first failure is ever seen. It restarts anyway, so its other workers on the node go too.
        workers = update.schedule.fleet.workers_on(node)
        tries.insert(
            0, _Relocation(tuple((each.task, each.slot) for each in workers if each.job == job.spec.id), suspect)
        )
    if devices := tuple(sorted({device for place in own if place.node == node for device in place.devices})):
        tries += [_Relocation(some, tried - {node}, devices) for some in (units, units[:1])]
    yield from dict.fromkeys(tries)


def _is_worth_moving(update: Update, job: Job, slot: Slot) -> bool:
    rollout, tally = job.deployment.rollout, update.tallies.get(slot.job)
    if rollout and rollout.halted and slot not in rollout.behind:
        return False  # the new revision has been found at fault
    none_is_ready = job.spec.restart is RestartScope.SLOT and not (tally and tally.ready)
    fails_all_over = none_is_ready and len(job.exits) - job.finished > _FAILING_ALL_OVER
    return len(job.exits[slot].failed_in) < PLACES_TO_TRY and not fails_all_over


def _units(update: Update, job: Job, slots: Sequence[Slot]) -> tuple[Unit, ...]:
    scheduled = update.schedule.jobs[job.spec.id]
    parts = (scheduled.part_with(job.spec.task_index(slot.task) or 0, slot.number) or 0 for slot in slots)
    return tuple((part, slot.number) for part, slot in zip(parts, slots, strict=True))


def _move(update: Update, job: Job, node: str, each: _Relocation) -> bool:
    """The places are kept off for this one move. It is made only if the job has as many workers after it."""
    name, before = job.spec.id, update.schedule.jobs[job.spec.id]
    avoided, out = before.demand.restrictions.avoided, update.operations.gpus_out(node)
    keep_off: list[Edit] = [Avoid(name, tuple(sorted(each.nodes.union(avoided))))]
    as_before: list[Edit] = [Avoid(name, avoided)]
    if each.devices:
        keep_off.append(SetClosedGpus(node, tuple(sorted({*out, *each.devices}))))
        as_before.append(SetClosedGpus(node, out))
    outcome = attempt(update, *keep_off, *displacing(job, each.units, Cause.AVOIDED))
    if outcome.stopped_for_room or sum(outcome.schedule.jobs[name].counts) < sum(before.counts):
        return False
    if not allows_all(update, outcome.moves):
        return False
    adopt(update, outcome)
    for edit in as_before:
        update.edit(edit)
    run_stages(update)
    return True
