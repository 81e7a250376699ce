"""Emptying the nodes that are being drained, within their jobs' budgets."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
from attrs import evolve

from ...scheduler.base.arrays import where
from ...scheduler.engine import Engine
from ...scheduler.model.edits import Displace, EmptyNodes, Outcome
from ...scheduler.model.schedule import GAP, PEER_BITS, Cause, Schedule
from ...scheduler.model.task import Sizing
from .. import effort
from ..budget import allows_all, is_per_node, lost_shards, movable, unavailable
from ..changes import DrainBegun, NodeMarked
from ..job_state import Job, slot_of
from ..operations import Chore, ChoreKind
from ..stages import adopt, attempt, run_stages, schedule_for_step
from ..state import Replica, Service
from ..update import Update
from .maintenance import mark, with_cordon, without_drain
from .moving import Unit, batches, displacing, down_among, note_lack_of_room


def drain_step(update: Update, node: str, tried: int) -> None:
    """A drain begins only when all its work has somewhere to go, and ends when its last worker has stopped."""
    drains = dict(update.operations.drains)
    update.effort += effort.of_looking_at(len(drains))
    if node not in drains:
        return
    if not drains[node]:
        if not _has_room_without(update, _with_those_under_way(update, node)):
            return
        _begin(update, node)
    _stop_per_node_workers(update, node)
    _end_if_empty(update, node)


def _stop_per_node_workers(update: Update, node: str) -> None:
    """They stop once the node's other workers, which may need them, have exited.

    They go nowhere else, so no budget counts them.
    """
    schedule = schedule_for_step(update)
    if not all(is_per_node(schedule, worker) for worker in schedule.fleet.workers_on(node)):
        return
    workers = {slot_of(schedule, worker): worker for worker in schedule.fleet.workers_on(node)}
    if not workers or any(slot not in workers for slot in update.claims_by_node.get(node, ())):
        return
    by_job: dict[str, list[Unit]] = {}
    for worker in workers.values():
        by_job.setdefault(worker.job, []).append((worker.task, worker.slot))
    outcome = attempt(update, *(Displace(name, tuple(units), Cause.DRAINED) for name, units in by_job.items()))
    if awaited_jobs(update, outcome):
        note_lack_of_room(update, Chore(ChoreKind.DRAIN, node))
    else:
        adopt(update, outcome)


def awaited_jobs(state: Replica | Update, outcome: Outcome) -> list[str]:
    """The jobs that a drain would stop, and so waits for. A per-node job does not count if it loses its last node."""
    runs_elsewhere = {move.job for move in outcome.moves if move.cause is Cause.STARVED}
    stopped = outcome.stopped_for_room
    return [name for name in stopped if name in runs_elsewhere or not state.jobs[name].spec.is_per_node]


def _with_those_under_way(update: Update, node: str) -> tuple[str, ...]:
    return (*(name for name, has_begun in update.operations.drains if has_begun), node)


def _has_room_without(update: Update, nodes: tuple[str, ...]) -> bool:
    if update.engine.surely_stops_a_job(update.schedule, nodes):
        return False
    outcome = attempt(update, EmptyNodes(nodes))
    return not (awaited_jobs(update, outcome) or lost_shards(update.schedule, outcome.moves))


def _begin(update: Update, node: str) -> None:
    drains = tuple((name, has_begun or name == node) for name, has_begun in update.operations.drains)
    mark(update, DrainBegun(node), evolve(update.operations, drains=drains))


def _end_if_empty(update: Update, node: str) -> None:
    fleet = schedule_for_step(update).fleet
    if not any(fleet.workers_on(node)) and node not in update.claims_by_node:
        operations = without_drain(with_cordon(update, fleet, node, drained=True), node)
        mark(update, NodeMarked(node, Service.DRAINED), operations)


def vacate_step(update: Update, name: str, tried: int) -> int | None:
    """Move some of a job's workers off one node."""
    job, count = update.jobs[name], 0
    for count, units in islice(enumerate(_next_to_vacate(update, job), 1), tried, None):
        outcome = attempt(update, *displacing(job, units, Cause.DRAINED))
        if not outcome.stopped_for_room and allows_all(update, outcome.moves):
            adopt(update, outcome)
            return 0
        if not update.has_effort_left:
            return count
    if count or tried:
        note_lack_of_room(update, Chore(ChoreKind.VACATE, name))
    return None


def _next_to_vacate(update: Update, job: Job) -> Iterator[Sequence[Unit]]:
    """The batches of workers to try to move, node by node, in the order in which the drains were asked for."""
    scheduled, fleet = update.schedule.jobs[job.spec.id], update.schedule.fleet
    # A per-node worker is stopped last, and an item is left to end.
    staying = Sizing.PER_NODE, Sizing.ITEMS
    parts = (part for part in scheduled.demand.leading_parts if scheduled.demand.sizing_of(part) not in staying)
    if not (rows := {part: scheduled.seats[part] >> PEER_BITS for part in parts}):
        return
    occupied = set[int](np.unique(np.concatenate(list(rows.values()))).tolist()) - {GAP}
    may_be_down = job.finished or unavailable(update, update.schedule, job)
    update.effort += effort.of_looking_at(len(update.operations.drains) + len(occupied))
    for node, begun in update.operations.drains:
        if begun and (row := fleet.rows.get(node)) in occupied:
            units: list[Unit] = [(part, slot) for part in rows for slot in where(rows[part] == row).tolist()]
            update.effort += effort.of_looking_at(len(rows))
            yield from batches(update, job, units, down_among(update, job, units) if may_be_down else ())


# Under rules without an agenda, every entry takes every drain as far as it goes, one worker at a time.


def advance_drains(update: Update) -> None:
    for node, begun in update.operations.drains:
        if not begun:
            if not _can_empty(update, _with_those_under_way(update, node)):
                continue
            _begin(update, node)
        while _move_some(update, node):
            pass
        _end_if_empty(update, node)


def _can_empty(update: Update, nodes: tuple[str, ...]) -> bool:
    """A waiting drain asks this after every change, so a cycle is run only if there is no cheaper way to know."""
    run_stages(update)
    schedule = update.schedule
    # Only queues make a cycle depend on the time.
    known = _answers_for(update.engine, schedule, update.clock if schedule.queue_state else None)
    if nodes not in known:
        known[nodes] = _has_room_without(update, nodes)
    return known[nodes]


@lru_cache(maxsize=1)
def _answers_for(engine: Engine, schedule: Schedule, clock: int | None) -> dict[tuple[str, ...], bool]:
    """The same table for as long as the arguments stay the same, as they do through claims and releases."""
    return {}


def _move_some(update: Update, node: str) -> bool:
    for job, slots in list(movable(update, schedule_for_step(update), node)):
        # With `steps_ahead_of_edits`, the list is older than the pending edits, and those may end or shrink the job.
        run_stages(update)
        if job not in update.schedule.jobs or not all(update.schedule.peer_of(job, *slot) for slot in slots):
            continue
        outcome = attempt(update, Displace(job, tuple(slots), Cause.DRAINED))
        if not outcome.stopped_for_room and allows_all(update, outcome.moves):
            adopt(update, outcome)
            return True
    return False
