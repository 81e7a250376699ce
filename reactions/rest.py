"""Bringing the cluster to rest.

Any accepted entry goes on with the work that an earlier one had no budget for. So that this need not wait for
heartbeats, one node appends a `tick` after each. If that node is dead or behind, the heartbeats still do it.
"""

from collections.abc import Iterator

from ..replica.state import Replica
from .lease import Lease
from .messages import Identity


def real_processes(replica: Replica) -> Iterator[str]:
    """The members' processes, in the order of their nodes' names. A node that a file merely describes has none."""
    return (member.process for member in replica.members.values() if member.process and member.lease)


def sends_the_ticks(me: Identity, replica: Replica) -> bool:
    return next(real_processes(replica), None) == me.process


def is_in_flight(tick_sent_at: int | None, lease: Lease) -> bool:
    """Whether a tick has been sent and not read back. Once a later beat has overtaken it, it counts as lost."""
    return tick_sent_at is not None and lease.heard <= tick_sent_at
