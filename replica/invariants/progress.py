"""The scheduler's picture of finished slots, of those that a rollout has yet to move, and of cordoned GPUs is true."""

from collections.abc import Iterator

from ...scheduler.base.bits import members
from ...scheduler.model.machine import GPU, WHOLE
from ...scheduler.model.schedule import Move
from ..budget import unit_of
from ..changes import Released
from ..reducer import Step
from ..rules import gates_of
from ..slot import Slot
from ..state import Replica


def check_parts(replica: Replica) -> Iterator[str]:
    for name, scheduled in replica.schedule.jobs.items():
        job, demand = replica.jobs[name], scheduled.demand
        if not demand.minimum:
            yield f"{name} needs no worker, and has not ended"
        for task in demand.own_tasks:
            for slot in (Slot(name, task.name, number) for number in members(task.finished).tolist()):
                if not job.has_finished(slot):
                    yield f"{slot} has not finished, and is left out of its job's demand"
                if job.peer_of(replica.schedule, slot) is not None:
                    yield f"{slot} is left out of its job's demand, and has a peer"
        behind = job.deployment.rollout.behind if job.deployment.rollout else ()
        for part in demand.former_parts:
            for slot in (Slot(name, part.name, number) for number in members(part.slots).tolist()):
                if slot not in behind:
                    yield f"{slot} needs what an earlier revision did, and no rollout is to reach it"
        for slot in behind:
            if not any(task.name == slot.task and slot.number < task.high for task in job.spec_of(slot).tasks):
                yield f"{slot} is to run a revision that has no such slot"


def check_finished_slots(before: Replica, step: Step) -> Iterator[str]:
    """A slot gives up its peer as it finishes, unless a halted rollout may yet want it run again."""
    after = step.replica
    if not gates_of(before).frees_finished_slots:
        return
    for slot in (change.slot for change in step.changes if isinstance(change, Released) and change.exit == 0):
        job, earlier = after.jobs.get(slot.job), before.jobs.get(slot.job)
        if job is None or earlier is None or earlier.has_finished(slot) or job.peer_of(after.schedule, slot) is None:
            continue
        has_halted = job.deployment.rollout is not None and job.deployment.rollout.halted
        if not has_halted and all(map(job.has_finished, unit_of(job, slot.task, slot.number))):
            yield f"{slot} has finished, and keeps its peer"


def check_cordoned_gpus(before: Replica, step: Step) -> Iterator[str]:
    after, fleet = step.replica, step.replica.schedule.fleet
    for node, row in fleet.rows.items() if fleet.closed_gpus or after.operations.cordoned_gpus else ():
        gpus = dict(fleet.hosts[row].machine.resources).get(GPU, 0) // WHOLE
        if fleet.closed_gpus.get(row, ()) != tuple(gpu for gpu in after.operations.gpus_out(node) if gpu < gpus):
            yield f"the scheduler does not know which GPUs of {node} are cordoned"
    for move in (change for change in step.changes if isinstance(change, Move) and change.started and change.devices):
        cordoned = {*before.operations.gpus_out(move.node)} & {*after.operations.gpus_out(move.node)}
        if out := cordoned.intersection(move.devices):
            yield f"{move.job}/{move.task}/{move.slot} was given GPU {min(out)} of {move.node}, which is cordoned"
