"""Handlers for taking nodes out of service: cordons, asking for drains, and holding a node's slots."""

from typing import TypeVar

from attrs import evolve

from ...scheduler.base.maps import Map
from ...scheduler.model.edits import DropNode, SetClosed, SetClosedGpus
from ...scheduler.model.machine import GPU, WHOLE, Machine
from ...scheduler.model.quantities import counted
from ...scheduler.model.schedule import Fleet
from .. import effort, limits
from ..changes import DrainBegun, GpuMarked, NodeMarked
from ..job_state import JobState
from ..language.commands import Cordon, Drain, Hold, Uncordon
from ..language.job_spec import RestartScope
from ..language.schema import suggestion
from ..lifecycle import LOST_IMMOVABLE_WORKER, end, restarted
from ..operations import Cordoned, CordonedGpus, Operations
from ..state import RINGING, Replica, Service
from ..update import Rejected, Update
from .avoidance import forgive
from .reservations import note_departure

AnyCordon = TypeVar("AnyCordon", Cordoned, CordonedGpus)


def why_unknown(state: Replica | Update, node: str) -> str | None:
    known = state.schedule.fleet.rows
    if node in known or node in state.operations.cordoned or node in state.operations.cordoned_gpus:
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


def with_cordon(update: Update, fleet: Fleet, node: str, *, drained: bool) -> Operations:
    cordoned = update.operations.cordoned.set(node, Cordoned(update.offset, drained))
    return evolve(update.operations, cordoned=_without_long_departed(cordoned, fleet))


def _without_long_departed(cordoned: Map[str, AnyCordon], fleet: Fleet) -> Map[str, AnyCordon]:
    """Machines that are drained and never come back must not add up for ever."""
    present = fleet.rows
    if len(cordoned) > len(present) + 2 * limits.CORDONS_OF_DEPARTED:
        departed = sorted((each.since, name) for name, each in cordoned.items() if name not in present)
        for _, name in departed[: -limits.CORDONS_OF_DEPARTED]:
            cordoned = cordoned.discard(name)
    return cordoned


def cordon(update: Update, command: Cordon) -> None:
    _check_known(update, node := command.node)
    if command.gpu is not None:
        _mark_gpu(update, node, command.gpu, cordoned=True)
    elif node not in update.operations.cordoned:
        operations = with_cordon(update, update.schedule.fleet, node, drained=False)
        mark(update, NodeMarked(node, Service.CORDONED), operations)


def uncordon(update: Update, command: Uncordon) -> None:
    _check_known(update, node := command.node)
    if command.gpu is not None:
        _mark_gpu(update, node, command.gpu, cordoned=False)
        return
    operations = without_drain(update.operations, node)
    mark(update, NodeMarked(node, Service.READY), evolve(operations, cordoned=operations.cordoned.discard(node)))
    forgive(update, node)


def _mark_gpu(update: Update, node: str, gpu: int, *, cordoned: bool) -> None:
    fleet, out = update.schedule.fleet, update.operations.gpus_out(node)
    if node in fleet.rows and gpu not in out:
        gpus = dict(fleet.host(node).machine.resources).get(GPU, 0) // WHOLE
        if gpu >= gpus:
            raise Rejected(f"node {node} has no GPU {gpu}: it has {counted(gpus, 'GPU')}, numbered from 0")
    if cordoned == (gpu in out):
        return
    devices, table = tuple(sorted({*out} ^ {gpu})), update.operations.cordoned_gpus
    table = table.set(node, CordonedGpus(update.offset, devices)) if devices else table.discard(node)
    update.operations = evolve(update.operations, cordoned_gpus=_without_long_departed(table, fleet))
    update.changes.append(GpuMarked(node, gpu, cordoned))
    update.edit(SetClosedGpus(node, devices))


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
    operations, under_way = update.operations, False
    closed = {node: False}
    for name, begun in operations.drains:
        closed[name], under_way = begun or not under_way, under_way or begun
    for name, is_draining in closed.items():
        wanted = is_draining or name in operations.cordoned or name not in update.members
        # An edit that changes nothing would still cost a cycle, unless there is to be one anyway.
        if update.has_edits or wanted != _is_closed(update.schedule.fleet, name):
            update.edit(SetClosed(name, wanted))
    update.effort += effort.STEP * len({worker.job for worker in update.before.schedule.fleet.workers_on(node)})


def _is_closed(fleet: Fleet, node: str) -> bool:
    return node in fleet.rows and fleet.is_closed(node)


def keep_slots(update: Update, node: str) -> None:
    """A held node has gone. Its slots wait for it, but the workers that it had are lost all the same."""
    follow_marks(update, node)
    before = update.before.schedule
    for worker in before.fleet.workers_on(node):
        job, task = update.jobs[worker.job], before.jobs[worker.job].demand.tasks[worker.task]
        if task.immovable and not job.state.has_ended:
            end(update, job, JobState.KILLED, LOST_IMMOVABLE_WORKER)
        elif job.spec.restart is RestartScope.JOB and job.since < update.offset:
            update.put(restarted(update, before, job))


def give_up(update: Update, machine: Machine) -> None:
    note_departure(update, machine)
    update.edit(DropNode(machine.name))


def end_lapsed_holds(update: Update) -> None:
    before = update.before
    for node, until in update.operations.held.items():
        if until <= update.clock:
            update.operations = evolve(update.operations, held=update.operations.held.discard(node))
            was_absent = node not in before.members and node in before.schedule.fleet.rows
            if was_absent and node not in update.members:
                give_up(update, before.schedule.fleet.host(node).machine)
