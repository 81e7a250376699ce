"""Whether a job that is about to be submitted would survive the loss of one node."""

from collections import Counter

from ...replica.job_state import JobState
from ...replica.language.commands import Leave, Submit
from ...replica.language.job_spec import JobSpec
from ...replica.state import Replica
from ..identity import signed
from .rehearsal import Rehearsal

_NODES_TRIED = 3


def node_that_would_stop(replica: Replica, spec: JobSpec) -> str | None:
    """A node without which the job would have to wait. Only those that would have the most of its slots are tried."""
    rehearsal = Rehearsal(replica)
    rehearsal.append(signed(Submit(job=spec)))
    submitted = rehearsal.come_to_rest()
    if (job := submitted.jobs.get(spec.id)) is None or job.state is not JobState.RUNNING:
        return None
    peers = (job.peer_of(submitted.schedule, slot) for slot in job.slots(submitted.schedule))
    slots_by_node = Counter(peer.node for peer in peers if peer and peer.node in submitted.members)
    for node, _ in slots_by_node.most_common(_NODES_TRIED):
        loss = Rehearsal(submitted)
        loss.append(Leave(node=node, process=submitted.members[node].process))
        if loss.come_to_rest().jobs[spec.id].state is JobState.WAITING:
            return node
    return None
