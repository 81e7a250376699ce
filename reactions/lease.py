"""A node's own liveness: the beats that it sends, and the lease that it earns by reading them back."""

from attrs import evolve, frozen

from ..replica.language.commands import Heartbeat, Join
from ..replica.state import Replica
from .messages import BEATS_A_LEASE, Identity

NEVER = -(1 << 62)


@frozen
class Lease:
    next_beat: int = NEVER
    beats: int = 0
    sent: tuple[int, ...] = ()
    """When the latest beats were sent, the last being number `beats`. Older ones could earn nothing."""
    heard: int = NEVER
    """When the newest beat that has been read back, accepted or not, was sent."""
    until: int = NEVER

    def in_contact(self, me: Identity, now: int) -> bool:
        """False once the beat after the last one heard has gone unread for two more."""
        return now - self.heard <= 3 * me.beat


def send_beat(lease: Lease, me: Identity, replica: Replica, now: int) -> tuple[Lease, Join | Heartbeat]:
    """A beat is never sent twice, so its number tells when it was sent."""
    number = lease.beats + 1
    lease = evolve(lease, next_beat=now + me.beat, beats=number, sent=(*lease.sent[-2 * BEATS_A_LEASE :], now))
    if me.is_member(replica):
        return lease, Heartbeat(
            node=me.name, process=me.process, beat=number, offset=replica.offset, digest=replica.digest
        )
    return lease, Join.offering(
        me.machine,
        address=me.address,
        data_dir=me.data_dir,
        process=me.process,
        lease=me.lease,
        beat=number,
        rules=me.rules,
    )


def read_back(lease: Lease, me: Identity, number: int, *, accepted: bool) -> Lease:
    """The lease runs from the sending. Others count from their reading, which cannot be earlier."""
    age = lease.beats - number
    if not 0 <= age < len(lease.sent):
        return lease
    sent = lease.sent[-1 - age]
    until = max(lease.until, sent + me.lease) if accepted else lease.until
    return evolve(lease, heard=max(lease.heard, sent), until=until)
