"""Handlers for taking nodes out of service: cordons, asking for drains, and holding a node's slots."""

from collections.abc import Iterator
from functools import partial

from attrs import evolve

from ...scheduler.model.schedule import Schedule, Worker
from ...scheduler.v1.draft.draft import Draft
from ...scheduler.v1.editing.nodes import close_node, drop_node, open_node
from .. import limits
from ..changes import DrainBegun, NodeMarked
from ..language.commands import Cordon, Drain, Hold, Uncordon
from ..language.job_spec import RestartScope
from ..language.schema import suggestion
from ..state import RINGING, Cordoned, JobState, Operations, Replica, Service
from ..update import Rejected, Update
from .avoidance import forgive
from .jobs import end, restarted
from .reservations import note_departure


def why_unknown(state: Replica | Update, node: str) -> str | None:
    known = state.schedule.fleet.rows
    if node in known or node in state.operations.cordoned:
        return None
    return f"there is no node {node}" + (f"; {suggestion(node, known)}" if known else "")


def _check_known(update: Update, node: str) -> None:
    if problem := why_unknown(update, node):
        raise Rejected(problem)


def mark(update: Update, change: NodeMarked | DrainBegun, operations: Operations) -> None:
    if operations != update.operations:
        update.operations = operations
        update.changes.append(change)
        follow_marks(update, change.node)


def without_drain(operations: Operations, node: str) -> Operations:
    return evolve(operations, drains=tuple(drain for drain in operations.drains if drain[0] != node))


def with_cordon(update: Update, node: str, *, drained: bool) -> Operations:
    """Machines that are drained and never come back must not add up for ever."""
    cordoned = update.operations.cordoned.set(node, Cordoned(update.offset, drained))
    present = update.schedule.fleet.rows
    if len(cordoned) > len(present) + 2 * limits.CORDONS_OF_DEPARTED:
        departed = sorted((each.since, name) for name, each in cordoned.items() if name not in present)
        for _, name in departed[: -limits.CORDONS_OF_DEPARTED]:
            cordoned = cordoned.discard(name)
    return evolve(update.operations, cordoned=cordoned)


def cordon(update: Update, command: Cordon) -> None:
    _check_known(update, node := command.node)
    if node not in update.operations.cordoned:
        mark(update, NodeMarked(node, Service.CORDONED), with_cordon(update, node, drained=False))


def uncordon(update: Update, command: Uncordon) -> None:
    _check_known(update, node := command.node)
    operations = without_drain(update.operations, node)
    mark(update, NodeMarked(node, Service.READY), evolve(operations, cordoned=operations.cordoned.discard(node)))
    forgive(update, node)


def drain(update: Update, command: Drain) -> None:
    _check_known(update, node := command.node)
    drains = update.operations.drains
    if node not in dict(drains) and not update.operations.cordoned.get(node, Cordoned(0, False)).drained:
        mark(update, NodeMarked(node, Service.DRAINING), evolve(update.operations, drains=(*drains, (node, False))))


def hold(update: Update, command: Hold) -> None:
    if (node := command.node) not in update.schedule.fleet.rows:
        _check_known(update, node)
        raise Rejected(f"node {node} has gone already, and its slots with it")
    held = update.operations.held.set(node, update.clock + command.duration)
    mark(update, NodeMarked(node, Service.HELD), evolve(update.operations, held=held))
    update.alarm = RINGING


def follow_marks(update: Update, node: str) -> None:
    """Open and close nodes to match. A drain that waits leaves its node open while an earlier one may need it."""
    operations, fleet, under_way = update.operations, update.schedule.fleet, False
    closed = {node: False}
    for name, begun in operations.drains:
        closed[name], under_way = begun or not under_way, under_way or begun
    for name, is_draining in closed.items():
        wanted = is_draining or name in operations.cordoned or name not in update.members
        if wanted != (name in fleet.rows and fleet.is_closed(name)) or update.edits:
            update.edits.append(partial(_set_closed, node=name, closed=wanted))


def _set_closed(draft: Draft, node: str, *, closed: bool) -> None:
    if node in draft.room.rows and draft.room.has(node) == closed:
        (close_node if closed else open_node)(draft, node)


def keep_slots(update: Update, node: str) -> None:
    """A held node has gone. Its slots wait for it, but its workers are lost all the same."""
    follow_marks(update, node)
    for worker in workers_on(update.schedule, node):
        job, task = update.jobs[worker.job], update.schedule.jobs[worker.job].demand.tasks[worker.task]
        if task.immovable and not job.state.has_ended:
            end(update, job, JobState.KILLED, "it lost a worker of a task whose flux is kill")
        elif job.spec.restart is RestartScope.JOB and job.since < update.offset:
            update.put(restarted(update, job))


def give_up(update: Update, node: str) -> None:
    note_departure(update, update.schedule.fleet.host(node).machine)
    update.edits.append(lambda draft: drop_node(draft, node))


def end_lapsed_holds(update: Update) -> None:
    for node, until in update.operations.held.items():
        if until <= update.clock:
            update.operations = evolve(update.operations, held=update.operations.held.discard(node))
            if node not in update.members and node not in update.before.members and node in update.schedule.fleet.rows:
                give_up(update, node)


def workers_on(schedule: Schedule, node: str) -> Iterator[Worker]:
    return filter(None, schedule.fleet.host(node).workers if node in schedule.fleet.rows else ())
