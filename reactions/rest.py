"""Bringing the cluster to rest.

Any accepted entry goes on with the work that an earlier one had no budget for. So that this need not wait for
heartbeats, one node appends a `tick` after each. If that node is dead or behind, the heartbeats still do it.
"""

from collections.abc import Iterator

from ..replica.state import Replica
from .lease import Lease
from .messages import Identity


def real_processes(replica: Replica) -> Iterator[str]:
    """Of the members by name, leaving aside those that a file or a test merely describes."""
    return (member.process for member in replica.members.values() if member.process and member.lease)


def sends_the_ticks(me: Identity, replica: Replica) -> bool:
    return next(real_processes(replica), None) == me.process


def is_in_flight(tick_sent_at: int | None, lease: Lease) -> bool:
    """Of a tick that has not been read back. Once a later beat has overtaken it, it counts as lost."""
    return tick_sent_at is not None and lease.heard <= tick_sent_at
