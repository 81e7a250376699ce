"""What the allocation asks of the nodes, for the dry run and the what-if, which both play their part."""

from collections.abc import Iterator

from ..replica.handlers.preparing import awaiting_code
from ..replica.language.commands import Prepared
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
    return holder.node != node_of(replica, slot) or not holder.is_current(replica.jobs[slot.job])


def preparations(replica: Replica) -> Iterator[Prepared]:
    """What the nodes would send if they had at once all the code for which rollouts wait."""
    for job, rollout in awaiting_code(replica):
        if code := job.spec.code:
            for node in rollout.unprepared:
                yield Prepared(node=node, process=replica.members[node].process, job=job.spec.id, code=code)
