"""A block has the events of a stretch of the log, and says which replicas that stretch lies between."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgpack

from ....reactions.snapshots import SNAPSHOT_INTERVAL, snapshot_interval
from ....replica.digest import pack_changes
from ....replica.event import event_of, is_routine
from ....replica.reducer import Step
from ....replica.state import Replica
from .standing import standings_after

UNICODE_ERRORS = "surrogatepass"
"""Why a line of a file was rejected may quote any text."""
_FULL_BYTES = 4 << 20


class Mark(NamedTuple):
    """Enough of a replica to tell it from that of any other history."""

    offset: int
    time: int
    clock: int
    digest: str

    @classmethod
    def of(cls, replica: Replica) -> Mark:
        return cls(offset=replica.offset, time=replica.time, clock=replica.clock, digest=replica.digest)


class Row(NamedTuple):
    """One event. Its parts stay packed until someone asks about it."""

    offset: int
    heading: bytes
    """The fields of `Event` but the last."""
    changes: bytes
    """The very bytes that went into the digest. Empty if there are none."""
    standings: bytes
    """Empty if it touched no job."""

    @property
    def size(self) -> int:
        return len(self.heading) + len(self.changes) + len(self.standings)


class Block(NamedTuple):
    before: Mark
    after: Mark
    rows: Sequence[Row]

    @property
    def size(self) -> int:
        return sum(row.size for row in self.rows)


class Indexer:
    """Makes blocks of the steps that follow a replica. All indexers cut at the offsets where a snapshot may be."""

    def __init__(self, replica: Replica) -> None:
        self.restart(replica)

    def restart(self, replica: Replica) -> None:
        """Forget what was noted since the last block, and go on after this replica."""
        self.replica, self._before = replica, Mark.of(replica)
        self._rows: list[Row] = []
        self._size = 0

    def note(self, step: Step) -> Block | None:
        """Returns the block that ends with this step, if one does."""
        replica = self.replica = step.replica
        if not is_routine(step):
            self._rows.append(row := _row_of(step))
            self._size += row.size
        is_at_a_snapshot = replica.offset % SNAPSHOT_INTERVAL == 0 and replica.offset % snapshot_interval(replica) == 0
        return self.cut() if is_at_a_snapshot or self._size > _FULL_BYTES else None

    def cut(self) -> Block | None:
        """All that was noted since the last block."""
        block = Block(before=self._before, after=Mark.of(self.replica), rows=self._rows)
        self.restart(self.replica)
        return block if block.before != block.after else None


def _row_of(step: Step) -> Row:
    offset, standings = step.entry.offset, standings_after(step)
    return Row(
        offset=offset,
        heading=msgpack.packb(event_of(step)[:-1], unicode_errors=UNICODE_ERRORS),
        changes=pack_changes(offset, step.changes) if step.changes else b"",
        standings=msgpack.packb(standings) if standings else b"",
    )
