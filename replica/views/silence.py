"""Which members' heartbeats have stopped.

A node stays a member until it is evicted, and its workers go on counting as ready. If all nodes have died, nobody
evicts them, so only the time since their last heartbeats shows it.
"""

from ..state import Replica


def is_silent(unheard_for: int, lease: int | None, *, for_whole_lease: bool = False) -> bool:
    """People are told after half a lease. An alert waits for a whole one, by when the node has lost its lease."""
    return lease is not None and unheard_for > (lease if for_whole_lease else lease // 2)


def silent_members(replica: Replica, now: int, *, for_whole_lease: bool = False) -> dict[str, int]:
    """When each silent member was last heard. Those times and `now` are by the log's clock."""
    return {
        name: replica.beats[name].time
        for name, member in replica.members.items()
        if is_silent(now - replica.beats[name].time, member.lease, for_whole_lease=for_whole_lease)
    }
