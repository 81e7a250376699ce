"""Dropping a log's old entries, once two verified copies make them needless: an archive and a snapshot."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from ...log.protocol import Log, LogError, Trimmed
from ...reactions.snapshots import snapshot_interval
from ...replica.agreement import Agreement
from ...replica.language.entry import Entry
from ...replica.reducer import apply
from ...replica.snapshot.encoding import encode_snapshot
from ...replica.state import Replica
from .. import snapshots
from ..follower import Follower
from .archive import Archive, Replayed
from .index import storing
from .index.block import Block, Indexer
from .replay import read_entry, read_range

logger = logging.getLogger("peerfold")

_INTERVALS_A_SEGMENT = 16
"""A segment's length, in intervals between two snapshots."""


def trim(log: Log, folder: Path) -> range:
    """Move all but the last entry to the archive in `folder`, and return the offsets that it gained."""
    replica = Follower(log).catch_up()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    archive = Archive(folder)
    archived = archive.snapshot_before(log)
    base = archived.replica if archived else Replica()
    offsets = range(base.offset + 1, replica.offset + 1)
    if replica.offset < 0:
        return offsets
    try:
        _extend(archive, log, base, replica)
    except Trimmed as trimmed:
        raise LogError(f"{trimmed}, and {folder} lacks the earlier ones; use the same archive as before") from None
    snapshots.save(log, replica, read_entry(log, replica.offset))
    stored = snapshots.load_newest(log)
    if stored is None or stored.offset < replica.offset:
        raise LogError("the snapshot could not be read back, so nothing was trimmed")
    log.trim(replica.offset)
    snapshots.drop_before(log, replica.offset)
    try:
        storing.drop_until(log, replica.offset)
    except LogError as error:
        logger.warning("warning: the index of the trimmed entries stays in the store: %s", error)
    return offsets


def _extend(archive: Archive, log: Log, base: Replica, expected: Replica) -> None:
    """Archive in short segments, so that any moment is near a snapshot. If one fails, all are removed again."""
    length, replayer = _INTERVALS_A_SEGMENT * snapshot_interval(expected), _Replayer(log, base, expected)
    with ExitStack() as undo:
        while (first := replayer.replica.offset + 1) <= expected.offset:
            last = min(first - first % length + length, expected.offset)
            offsets = range(first, last + 1)
            archive.add(offsets, read_range(log, offsets), replayer.replay)
            undo.callback(archive.remove, offsets)
        undo.pop_all()


class _Replayer:
    def __init__(self, log: Log, base: Replica, expected: Replica) -> None:
        self.replica, self._agreement = base, Agreement.starting_at(base)
        self._log, self._expected = log, expected

    def replay(self, entries: Iterable[Entry]) -> Replayed:
        indexer, blocks = Indexer(self.replica), list[Block | None]()
        for entry in entries:
            step = apply(self.replica, entry)
            self.replica, self._agreement = step.replica, self._agreement.after(step)
            if block := indexer.note(step):
                blocks.append(block)
        if self.replica.offset == self._expected.offset:
            self._check_end()
        anchor = snapshots.anchor_of(read_entry(self._log, self.replica.offset))
        snapshot = snapshots.Snapshot(replica=self.replica, log=self._log.identity(), anchor=anchor)
        return Replayed(snapshot=snapshot, blocks=list(filter(None, [*blocks, indexer.cut()])))

    def _check_end(self) -> None:
        if names := ", ".join(self._agreement.dissenters):
            raise LogError(f"nothing was trimmed: {names} reached another digest; `peerfold verify` shows where")
        if encode_snapshot(self.replica) != encode_snapshot(self._expected):
            raise LogError("nothing was trimmed: replaying the archive does not lead to the log's snapshot")
