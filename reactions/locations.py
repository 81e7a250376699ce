"""Where a worker is to be found, and what it is told of where others are."""

from ..replica.job_state import Job
from ..replica.language.placeholders import ITEM, SIZE, SLOT, Reference
from ..replica.language.ports import Ports
from ..replica.rules import gates_of
from ..replica.slot import Slot
from ..replica.state import Location, Replica
from .duties import Duty
from .messages import Identity


def location_to_claim(me: Identity, replica: Replica, duty: Duty, ports: Ports) -> Location | None:
    """None unless the job has ports or names an address, so that other jobs' claims stay small."""
    has_a_use = duty.spec.has_ports or (gates_of(replica).fills_placeholders and duty.spec.has_references)
    return Location(me.worker_address, ports) if has_a_use else None


def own_values(replica: Replica, slot: Slot, duty: Duty, location: Location) -> dict[str, str]:
    """The values of the placeholders that are about the worker itself."""
    if not gates_of(replica).fills_placeholders:
        return {}
    numbers = {SLOT: slot.number, SIZE: duty.task.size, ITEM: replica.claims[slot].item}
    references = duty.spec.references[slot.task].items()
    own = {placeholder: _value(location, each) for placeholder, each in references if each.task is None}
    return {name: str(value) for name, value in (numbers | own).items() if value is not None}


def named_values(replica: Replica, slot: Slot, duty: Duty) -> dict[str, str | None]:
    """The values of the placeholders that are about slot 0 of a task. None while that has no worker that is to stay."""
    references = duty.spec.references[slot.task].items() if gates_of(replica).fills_placeholders else ()
    return {
        placeholder: _value(location_of(replica, duty.job, Slot(slot.job, each.task, 0)), each)
        for placeholder, each in references
        if each.task is not None
    }


def leader(replica: Replica, duty: Duty) -> str | None:
    """For a task of a fixed size, the address of the node that has its slot 0."""
    job, slot = duty.job, Slot(duty.job.spec.id, duty.task.name, 0)
    # Slot 0 may have finished, and given up its peer.
    first = job.peer_of(replica.schedule, slot) or job.last_runs.get(slot)
    if duty.task.low != duty.task.high or first is None:
        return None
    member = replica.members.get(first.node)
    return (member and member.address) or first.node


def location_of(replica: Replica, job: Job, slot: Slot) -> Location | None:
    """Where a slot's worker is, if it is to stay. Rank 0 of a distributed task keeps its location when it finishes."""
    if job.has_finished(slot) and (last := job.last_runs.get(slot)) and last.location:
        return Location(*last.location)
    holder = replica.claims.get(slot)
    if holder is None or not holder.is_to_stay(job, job.peer_of(replica.schedule, slot)):
        return None
    # It may have been claimed before anything named it.
    return holder.location or Location(replica.members[holder.node].address or holder.node, ())


def _value(location: Location | None, reference: Reference) -> str | None:
    if location is None or reference.port is None:
        return location and location.address
    return next((str(number) for name, number in location.ports if name == reference.port), None)
