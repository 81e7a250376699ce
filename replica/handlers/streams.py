"""Handlers for what the workers of a stream ask: to be found, to record a checkpoint, to go back to one, to give up."""

from attrs import evolve

from ..changes import Checkpointed, Listening, Rewound
from ..job_state import Flow, Job, JobState
from ..language.commands import Checkpoint, Fail, FromWorker, Listen, Rewind
from ..lifecycle import end
from ..slot import Slot
from ..update import Rejected, Update
from .membership import member


def _job_of(update: Update, command: FromWorker) -> tuple[Job, Flow]:
    member(update, command.node, command.process)
    slot, job = command.sender, update.jobs.get(command.job)
    if (holder := update.claims.get(slot)) is None or holder[:2] != (command.node, command.token):
        raise Rejected(f"{command.node} does not hold {slot} with token {command.token}")
    if job is None or job.state is not JobState.RUNNING or command.token < job.since:
        raise Rejected(f"the run of job {command.job} that {slot} belongs to is over")
    if job.flow is None:
        raise Rejected(f"job {command.job} is no stream")
    return job, job.flow


def _in_epoch(job: Job, epoch: int) -> None:
    if epoch != job.epoch:
        raise Rejected(f"job {job.spec.id} is in epoch {job.epoch}, not {epoch}")


def listen(update: Update, command: Listen) -> None:
    (job, flow), slot = _job_of(update, command), command.sender
    if slot in flow.endpoints:
        raise Rejected(f"{slot} listens already")
    endpoint = command.host, command.port, command.key, command.curve
    update.set_flow(job, evolve(flow, changed=update.offset, endpoints=flow.endpoints.set(slot, endpoint)))
    update.changes.append(Listening(slot, *endpoint))


def rewind(update: Update, command: Rewind) -> None:
    job, flow = _job_of(update, command)
    _in_epoch(job, command.epoch)
    update.set_flow(job, evolve(flow, changed=update.offset))
    update.changes.append(Rewound(command.sender, command.why))


def fail(update: Update, command: Fail) -> None:
    end(update, _job_of(update, command)[0], JobState.FAILED, command.why)


def checkpoint(update: Update, command: Checkpoint) -> None:
    job, flow = _job_of(update, command)
    if command.version != job.version:
        raise Rejected(f"job {command.job} is at version {job.version}, not {command.version}")
    _in_epoch(job, command.epoch)
    if update.peer_of(job, command.sender) != job.coordinator:
        raise Rejected(f"{command.sender} is not the coordinator of job {command.job}")
    if (command.epoch, command.barrier) <= flow.barrier:
        raise Rejected(f"barrier {flow.barrier[1]} of that epoch is checkpointed already")
    positions = {Slot(command.job, task, number): position for task, number, position in command.positions}
    inputs = {task.name: task for task in job.spec.tasks if not task.after}
    for slot in positions:
        if (task := inputs.get(slot.task)) is None or not slot.number < task.low == task.high:
            raise Rejected(f"{slot} is no slot of an input with a fixed size, so it has no position")
    barrier, kept = (command.epoch, command.barrier), flow.positions.update(positions)
    clock = update.clock if update.gates.times_checkpoints else None
    flow = evolve(flow, barrier=barrier, checkpointed=update.offset, checkpointed_at=clock, positions=kept)
    job = update.set_flow(job, flow)
    update.changes.append(Checkpointed(command.job, command.positions))
    if command.final:
        end(update, job, JobState.COMPLETED, "its inputs ended, and the end has passed every task")
