"""When a node saves a snapshot. Each works that out from the offset, without a word to the others."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..replica.state import Replica

if TYPE_CHECKING:
    from .messages import Identity

SNAPSHOT_INTERVAL = 4096
"""The fewest entries between two snapshots. A power of two."""


def snapshot_interval(replica: Replica) -> int:
    """A large replica takes long to encode, so it is considered less often."""
    size = len(replica.claims) + 4 * len(replica.jobs) + len(replica.members)
    return max(SNAPSHOT_INTERVAL, 1 << size.bit_length())


def is_my_turn(me: Identity, replica: Replica) -> bool:
    turn, off_beat = divmod(replica.offset, snapshot_interval(replica))
    return not off_beat and me.is_member(replica) and list(replica.members)[turn % len(replica.members)] == me.name


def most_bytes(offset: int, interval_bytes: int) -> int:
    """How large a snapshot at this offset may be, if the entries of one `SNAPSHOT_INTERVAL` have so many bytes.

    An offset that 2^n divides comes once in 2^n entries, and allows half of their bytes. So snapshots of any size
    take at most half as much room as the log.
    """
    entries_between = offset & -offset
    return entries_between * interval_bytes // SNAPSHOT_INTERVAL // 2
