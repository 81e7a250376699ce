"""What the allocation asks of the nodes, for the dry run and the what-if, which both play their part."""

from ..replica.slot import Slot
from ..replica.state import Holder, Replica


def node_of(replica: Replica, slot: Slot) -> str | None:
    """The member that should be running it."""
    job = replica.jobs.get(slot.job)
    if job is None or job.has_finished(slot):
        return None
    peer = job.peer_of(replica.schedule, slot)
    return peer.node if peer and peer.node in replica.members else None


def must_release(replica: Replica, slot: Slot, holder: Holder) -> bool:
    """Whether the claim is on the wrong node, or was made for an earlier revision or run."""
    return holder.node != node_of(replica, slot) or holder.retired or holder.token < replica.jobs[slot.job].since
