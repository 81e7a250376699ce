"""A node's part in streams: telling each worker its wiring, and knowing when a worker's request is settled."""

from functools import cached_property

from ..replica.job_state import Flow, Job, JobState
from ..replica.language.commands import Checkpoint, FromWorker, Listen, Rewind
from ..replica.language.job_spec import TaskScheduler
from ..replica.language.task_spec import TaskSpec
from ..replica.short_ids import Channel
from ..replica.slot import Slot
from ..replica.state import Replica
from .wiring import NO_CHANNEL, Contact, Endpoint, Outlet, Wiring


def is_settled(request: FromWorker, job: Job) -> bool:
    """Whether it has been accepted, or never will be."""
    if job.flow is None or job.state is not JobState.RUNNING:
        return True
    match request:
        case Listen():
            return request.sender in job.flow.endpoints
        case Checkpoint(epoch=epoch, barrier=barrier):
            return epoch < job.epoch or (epoch, barrier) <= job.flow.barrier
        case Rewind(epoch=epoch):
            return epoch < job.epoch
        case _:
            return False


class Graph:
    """The workers of one running stream, in its present epoch."""

    def __init__(self, replica: Replica, job: Job, flow: Flow) -> None:
        self._replica, self._job, self._flow, self._tasks = replica, job, flow, job.spec.tasks

    @cached_property
    def _slots(self) -> dict[str, list[Slot]] | None:
        """By task. None unless every slot has a worker that listens, on the node that the allocation names."""
        replica, job, name = self._replica, self._job, self._job.spec.id
        if len(self._flow.endpoints) < sum(replica.schedule.jobs[name].counts):
            return None
        slots: dict[str, list[Slot]] = {task.name: [] for task in self._tasks}
        for index, task in enumerate(self._tasks):
            for number, peer in replica.schedule.peers_of(name, index).items():
                if (slot := Slot(name, task.name, number)) not in self._flow.endpoints:
                    return None
                if replica.claims[slot].node != peer.node or replica.claims[slot].token < job.since:
                    return None
                slots[task.name].append(slot)
        return slots

    def wiring(self, slot: Slot, task: TaskSpec) -> Wiring | None:
        job, slots = self._job, self._slots
        if slots is None or job.coordinator is None:
            return None
        senders = [
            self._contact(sender, self._channel(sender, task, slot))
            for source in task.after
            for sender in self._across(slots[source], task, slot)
        ]
        outlets = [self._outlet(slot, below, slots[below.name]) for below in self._tasks if task.name in below.after]
        worker = self._replica.schedule.fleet.host(job.coordinator.node).workers[job.coordinator.number]
        leader = Slot(slot.job, self._tasks[worker.task].name, worker.slot) if worker else slot
        everyone = ((each, member) for each in self._tasks for member in slots[each.name]) if leader == slot else ()
        return Wiring(
            version=job.version,
            epoch=job.epoch,
            position=self._flow.positions.get(slot),
            senders=senders,
            outlets=outlets,
            coordinator=self._contact(leader, self._channel(None, task, slot)),
            interval=job.spec.checkpoint_interval,
            roster=[self._contact(member, self._channel(None, each, member)) for each, member in everyone],
        )

    def _outlet(self, sender: Slot, task: TaskSpec, slots: list[Slot]) -> Outlet:
        receivers = self._across(slots, task, sender)
        return Outlet(task.group_by, [self._contact(each, self._channel(sender, task, each)) for each in receivers])

    def _across(self, others: list[Slot], receiving: TaskSpec, slot: Slot) -> list[Slot]:
        """The slots at the other end of an edge. In a colocated job, only a grouped task is fed from other sets."""
        if self._job.spec.task_scheduler is TaskScheduler.COLOCATED and receiving.group_by is None:
            return [slot._replace(task=others[0].task)]
        return others

    def _channel(self, sender: Slot | None, task: TaskSpec, receiver: Slot) -> int:
        """A sender of None is the coordinator, which has channels only to inputs."""
        if self._job.short_ids is None or (sender is None and task.after):
            return NO_CHANNEL
        source = sender and (sender.task, sender.number)
        return self._job.short_ids.id_of(Channel(source, task.name, receiver.number if task.group_by else None))

    def _contact(self, slot: Slot, channel: int) -> Contact:
        return Contact(f"{slot.task}/{slot.number}", channel, Endpoint(*self._flow.endpoints[slot]))
