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
    """When the newest beat that has been folded, accepted or not, was sent."""
    until: int = NEVER

    def in_contact(self, me: Identity, now: int) -> bool:
        """False once the beat after the last one heard has gone unread for two more: it is cut off, or busy folding."""
        return now - self.heard <= 3 * me.beat

    def sent_at(self, number: int) -> int | None:
        age = self.beats - number
        return self.sent[-1 - age] if 0 <= age < len(self.sent) else None


def send_beat(
    lease: Lease, me: Identity, replica: Replica, now: int, *, joined: bool
) -> tuple[Lease, Join | Heartbeat]:
    """A beat is never sent twice, so its number tells when it was sent."""
    number = lease.beats + 1
    lease = evolve(lease, next_beat=now + me.beat, beats=number, sent=(*lease.sent[-2 * BEATS_A_LEASE :], now))
    if joined:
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


def renewed(lease: Lease, me: Identity, accepted: int) -> Lease:
    """The lease runs from the sending of an accepted beat. Others count from their reading, which cannot be earlier."""
    sent = lease.sent_at(accepted)
    return lease if sent is None or sent + me.lease <= lease.until else evolve(lease, until=sent + me.lease)


def heard(lease: Lease, number: int) -> Lease:
    sent = lease.sent_at(number)
    return lease if sent is None else evolve(lease, heard=max(lease.heard, sent))
