"""A job's slots as plain data: where their workers are to be found, and how each is doing."""

from typing import Any

from ..job_state import Job
from ..rules import gates_of
from ..slot import Slot
from ..state import Replica, Tally

Table = dict[str, Any]


def describe_endpoints(replica: Replica, job: Job) -> list[Table]:
    """An endpoint for each slot that has a peer or a worker, or is an unplaced shard. A finished slot has none."""
    return [_endpoint(replica, job, slot) for slot in sorted(_unfinished(replica, job))]


def _unfinished(replica: Replica, job: Job) -> set[Slot]:
    schedule, name = replica.schedule, job.spec.id
    slots = {slot for slot in (*job.slots(schedule), *job.unplaced(schedule)) if not job.has_finished(slot)}
    claimed = sum(slot in replica.claims for slot in slots)
    if replica.tallies.get(name, Tally()).claims == claimed:
        return slots
    return slots.union(slot for slot in replica.claims if slot.job == name)  # some workers have lost their peers


def _endpoint(replica: Replica, job: Job, slot: Slot) -> Table:
    holder, peer = replica.claims.get(slot), job.peer_of(replica.schedule, slot)
    location = holder and holder.location
    return {
        "task": slot.task,
        "slot": slot.number,
        "node": holder.node if holder else peer and peer.node,
        "token": holder and holder.token,
        "ready": holder is not None and holder.ready,
        "address": location.address if location else holder and replica.members[holder.node].address,
        "ports": dict(location.ports) if location else {},
    }


def describe_slots(replica: Replica, job: Job) -> list[Table]:
    return [describe_slot(replica, job, slot) for slot in listed_slots(replica, job)]


def listed_slots(replica: Replica, job: Job) -> list[Slot]:
    """The slots that have endpoints, those that have finished, and once the job has ended, those that have crashed."""
    over = (slot for slot in job.exits if job.has_finished(slot) or job.state.has_ended)
    return sorted(_unfinished(replica, job).union(over))


def describe_slot(replica: Replica, job: Job, slot: Slot) -> Table:
    exits = job.exits.get(slot)
    state = _state(replica, job, slot)
    return {
        **_endpoint(replica, job, slot),
        "state": state,
        "waits_for_slot": _awaited(replica, job, slot) if state == "starting" else None,
        "item": (holder := replica.claims.get(slot)) and holder.item,
        "revision": job.revision_of(slot),
        "crashes": exits.crashes if exits else 0,
        "ending": exits and exits.ending,
    }


def _awaited(replica: Replica, job: Job, slot: Slot) -> str | None:
    """A slot that its placeholders name, and that has no worker."""
    if not gates_of(replica).fills_placeholders:
        return None
    references = job.spec_of(slot).references[slot.task].values()
    named = (Slot(slot.job, each.task, 0) for each in references if each.task)
    named = (each for each in named if not (job.is_rank_0(each) and job.has_finished(each)))
    return next((f"{each.task}/0" for each in named if _state(replica, job, each) not in ("starting", "ready")), None)


def _state(replica: Replica, job: Job, slot: Slot) -> str:
    holder, peer = replica.claims.get(slot), job.peer_of(replica.schedule, slot)
    if holder is not None:
        if holder.ready:
            return "ready"
        has_been_ready = gates_of(replica).replaces_unready_workers and slot not in replica.starting.get(slot.job, ())
        return "starting" if holder.is_to_stay(job, peer) and not has_been_ready else "stopping"
    if job.has_finished(slot):
        return "finished"
    if job.state.has_ended:
        return "ended"
    if peer is None:
        return "unplaced"
    return "backing-off" if slot in job.exits and job.exits[slot].back_off else "unclaimed"
