"""The slots that the allocation gives to one node."""

from typing import NamedTuple

from ..replica.job_state import Job, JobState, slot_of
from ..replica.language.job_spec import JobSpec
from ..replica.language.task_spec import TaskSpec
from ..replica.slot import Slot
from ..replica.state import Replica
from ..scheduler.model.machine import WHOLE, Devices
from .messages import Identity

Use = tuple[tuple[str, str | int], int]
"""An amount of a peer, a resource or a device, each under a key of its kind and name."""


class Duty(NamedTuple):
    """A slot that the allocation gives to this node."""

    job: Job
    spec: JobSpec
    task: TaskSpec
    """Both are of the revision that the slot is at."""
    peer: int
    devices: Devices

    def uses(self) -> tuple[Use, ...]:
        resources = [(("resource", name), amount) for name, amount in self.task.resources]
        devices = [(("device", device), min(self.task.gpu, WHOLE)) for device in self.devices]
        return (("peer", self.peer), 1), *resources, *devices


def duties(me: Identity, replica: Replica) -> dict[Slot, Duty]:
    found: dict[Slot, Duty] = {}
    for peer, worker in enumerate(replica.schedule.fleet.host(me.name).workers):
        if worker is not None:
            job = replica.jobs[worker.job]
            slot = slot_of(replica.schedule, worker)
            if job.state is JobState.RUNNING and not job.has_finished(slot):
                spec = job.spec_of(slot)
                is_as_asked = spec is job.spec and worker.task < len(spec.tasks)
                task = spec.tasks[worker.task if is_as_asked else spec.task_index(slot.task) or 0]
                found[slot] = Duty(job, spec, task, peer, worker.devices)
    return found
