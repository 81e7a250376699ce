"""Other nodes' liveness: evicting those whose heartbeats have stopped."""

from bisect import bisect_left, bisect_right

from attrs import evolve, field, frozen

from ..replica.language.commands import Evict
from ..replica.state import Replica
from ..scheduler.base.maps import Map
from .lease import NEVER
from .messages import Identity

_LAST_TURN = 4
_FOREVER = 1 << 62


def patience(lease: int) -> int:
    """How long after reading a heartbeat its sender's workers are surely dead, even if clocks drift."""
    return lease + (lease + 9) // 10


@frozen
class Watch:
    read_at: Map[str, int] = field(factory=Map[str, int])
    """When each member's last heartbeat was read."""
    since: int = NEVER
    """No timer starts earlier. It moves on while this node is cut off, so that an outage evicts nobody."""
    asked_at: Map[str, int] = field(factory=Map[str, int])
    next_check: int = NEVER
    """No eviction is due before then, so that most steps look at nobody."""

    def heard_from(self, node: str, lease: int | None, now: int) -> "Watch":
        next_check = min(self.next_check, now + patience(lease)) if lease else self.next_check
        return Watch(
            read_at=self.read_at.set(node, now), since=self.since, asked_at=self.asked_at, next_check=next_check
        )

    def without(self, node: str) -> "Watch":
        return evolve(self, read_at=self.read_at.discard(node), asked_at=self.asked_at.discard(node))


def evictions(watch: Watch, me: Identity, replica: Replica, now: int) -> tuple[Watch, list[Evict]]:
    if now < watch.next_check:
        return watch, []
    leases = {node: member.lease for node, member in replica.members.items() if member.lease}
    deadlines = {
        node: max(watch.read_at.get(node, NEVER), watch.since) + patience(lease)
        for node, lease in leases.items()
        if replica.members[node].process != me.process
    }
    alive = [node for node, deadline in deadlines.items() if deadline > now]
    evicts: list[Evict] = []
    asked_at, next_check = watch.asked_at, _FOREVER
    for node, due in deadlines.items():
        if due <= now:
            due += _turn(me, replica, node, alive) * leases[node] // 50
            due = max(due, asked_at.get(node, NEVER) + me.beat)
        if due <= now:
            evicts.append(Evict(node=node, heartbeat=replica.beats[node].offset, by=me.name))
            asked_at, due = asked_at.set(node, now), now + me.beat
        next_check = min(next_check, due)
    return evolve(watch, asked_at=asked_at, next_check=next_check), evicts


def _turn(me: Identity, replica: Replica, silent: str, alive: list[str]) -> int:
    """How many live nodes come between the silent one and this one on the ring of names.

    Taking turns makes a death cost the log one eviction, and not one from every node.
    """
    if not me.is_member(replica):
        return min(len(alive), _LAST_TURN)
    between = bisect_left(alive, me.name) - bisect_right(alive, silent)
    return min(between if silent < me.name else between + len(alive), _LAST_TURN)
