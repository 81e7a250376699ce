"""Handlers for taking nodes out of service: cordons, drains, and holding a node's slots through a restart."""

from collections.abc import Iterator, Sequence
from functools import partial

from attrs import evolve

from ...scheduler.cycle import Edit
from ...scheduler.draft import Draft
from ...scheduler.edits import close_node, displace, drop_node, open_node
from ...scheduler.state import Cause, Schedule, Worker
from .. import limits
from ..budget import allows_all, allows_moving, is_down, unit_of
from ..changes import DrainBegun, NodeMarked
from ..language.commands import Cordon, Drain, Hold, Uncordon
from ..language.job_spec import RestartScope
from ..language.schema import suggestion
from ..stages import adopt, attempt, stopped_by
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


def _mark(update: Update, change: NodeMarked | DrainBegun, operations: Operations) -> None:
    if operations != update.operations:
        update.operations = operations
        update.changes.append(change)
        follow_marks(update, change.node)


def _without_drain(operations: Operations, node: str) -> Operations:
    return evolve(operations, drains=tuple(drain for drain in operations.drains if drain[0] != node))


def _with_cordon(update: Update, node: str, *, drained: bool) -> Operations:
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
        _mark(update, NodeMarked(node, Service.CORDONED), _with_cordon(update, node, drained=False))


def uncordon(update: Update, command: Uncordon) -> None:
    _check_known(update, node := command.node)
    operations = _without_drain(update.operations, node)
    _mark(update, NodeMarked(node, Service.READY), evolve(operations, cordoned=operations.cordoned.discard(node)))
    forgive(update, node)


def drain(update: Update, command: Drain) -> None:
    _check_known(update, node := command.node)
    drains = update.operations.drains
    if node not in dict(drains) and not update.operations.cordoned.get(node, Cordoned(0, False)).drained:
        _mark(update, NodeMarked(node, Service.DRAINING), evolve(update.operations, drains=(*drains, (node, False))))


def hold(update: Update, command: Hold) -> None:
    if (node := command.node) not in update.schedule.fleet.rows:
        _check_known(update, node)
        raise Rejected(f"node {node} has gone already, and its slots with it")
    held = update.operations.held.set(node, update.clock + command.duration)
    _mark(update, NodeMarked(node, Service.HELD), evolve(update.operations, held=held))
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
        job, task = update.jobs[worker.job], update.schedule.tenants[worker.job].demand.tasks[worker.task]
        if task.rooted and not job.state.has_ended:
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


def emptying(nodes: Sequence[str]) -> Edit:
    """What drains would come to, in one step."""

    def edit(draft: Draft) -> None:
        for node in nodes:
            if node in draft.room.rows:
                drop_node(draft, node)
        draft.peers_lost = False  # no job is stopped for another

    return edit


def movable(state: Replica | Update, node: str) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """For each job on a node, the tasks and slots that its budget lets go next, if any."""
    by_job: dict[str, list[tuple[int, int]]] = {}
    for worker in workers_on(state.schedule, node):
        by_job.setdefault(worker.job, []).append((worker.task, worker.slot))
    for name, workers in by_job.items():
        job = state.jobs[name]
        if free := [worker for worker in workers if all(is_down(state, job, slot) for slot in unit_of(job, *worker))]:
            yield name, free
        elif allows_moving(state, job, *workers[0]):
            yield name, workers if job.spec.restart is RestartScope.JOB else workers[:1]


def advance_drains(update: Update) -> None:
    """In the order in which they were asked for. One begins only when all its work has somewhere to go."""
    for node, begun in update.operations.drains:
        earlier = [name for name, has_begun in update.operations.drains if has_begun]
        if not begun and stopped_by(attempt(update, emptying([*earlier, node]))):
            continue
        if not begun:
            drains = tuple((name, has_begun or name == node) for name, has_begun in update.operations.drains)
            _mark(update, DrainBegun(node), evolve(update.operations, drains=drains))
        while _move_some(update, node):
            pass
        if not any(workers_on(update.schedule, node)) and node not in update.claims_by_node:
            operations = _without_drain(_with_cordon(update, node, drained=True), node)
            _mark(update, NodeMarked(node, Service.DRAINED), operations)


def _move_some(update: Update, node: str) -> bool:
    for job, slots in list(movable(update, node)):
        outcome = attempt(update, partial(displace, job=job, slots=slots, cause=Cause.DRAINED))
        if not stopped_by(outcome) and allows_all(update, outcome.moves):
            adopt(update, outcome)
            return True
    return False
