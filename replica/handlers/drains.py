"""Emptying the nodes that are being drained, within their jobs' budgets."""

from functools import lru_cache

from attrs import evolve

from ...scheduler.engine import Engine
from ...scheduler.model.edits import Displace, EmptyNodes
from ...scheduler.model.schedule import Cause, Schedule
from ..budget import allows_all, movable
from ..changes import DrainBegun, NodeMarked
from ..stages import adopt, attempt, run_stages, schedule_for_step
from ..state import Service
from ..update import Update
from .maintenance import mark, with_cordon, without_drain


def advance_drains(update: Update) -> None:
    """In the order in which they were asked for. One begins only when all its work has somewhere to go."""
    for node, begun in update.operations.drains:
        if not begun:
            under_way = (name for name, has_begun in update.operations.drains if has_begun)
            if not _can_empty(update, (*under_way, node)):
                continue
            drains = tuple((name, has_begun or name == node) for name, has_begun in update.operations.drains)
            mark(update, DrainBegun(node), evolve(update.operations, drains=drains))
        while _move_some(update, node):
            pass
        fleet = schedule_for_step(update).fleet
        if not any(fleet.workers_on(node)) and node not in update.claims_by_node:
            operations = without_drain(with_cordon(update, fleet, node, drained=True), node)
            mark(update, NodeMarked(node, Service.DRAINED), operations)


def _can_empty(update: Update, nodes: tuple[str, ...]) -> bool:
    """A waiting drain asks this after every change, so a cycle is run only if there is no cheaper way to know."""
    run_stages(update)
    schedule = update.schedule
    # Only queues make a cycle depend on the time.
    known = _answers_for(update.engine, schedule, update.clock if schedule.queue_state else None)
    if nodes not in known:
        hopeless = update.engine.surely_stops_a_job(schedule, nodes)
        known[nodes] = not (hopeless or attempt(update, EmptyNodes(nodes)).stopped_for_room)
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
