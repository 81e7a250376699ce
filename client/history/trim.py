"""Dropping a log's head, once two verified copies make it needless: an archive and a snapshot."""

from collections.abc import Iterable
from pathlib import Path

from ...log.protocol import Log, LogError, Trimmed
from ...replica.agreement import Agreement
from ...replica.language.entry import Entry
from ...replica.reducer import apply
from ...replica.snapshot.encoding import encode_snapshot
from ...replica.state import Replica
from .. import snapshots
from ..follower import Follower
from .archive import Archive
from .replay import read_entry, read_range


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
    last = read_entry(log, replica.offset)
    if offsets:
        snapshot = snapshots.Snapshot(replica, log.identity(), snapshots.anchor_of(last))
        try:
            with archive.adding(offsets, read_range(log, offsets), snapshot) as read_back:
                _check_leads_to(replica, base, read_back)
        except Trimmed as trimmed:
            raise LogError(f"{trimmed}, and {folder} lacks the earlier ones; use the same archive as before") from None
    snapshots.save(log, replica, last)
    stored = snapshots.load_newest(log)
    if stored is None or stored.offset < replica.offset:
        raise LogError("the snapshot could not be read back, so nothing was trimmed")
    log.trim(replica.offset)
    snapshots.drop_before(log, replica.offset)
    return offsets


def _check_leads_to(expected: Replica, replica: Replica, entries: Iterable[Entry]) -> None:
    agreement = Agreement.starting_at(replica)
    for entry in entries:
        step = apply(replica, entry)
        replica, agreement = step.replica, agreement.after(step)
    if agreement.dissenters:
        names = ", ".join(agreement.dissenters)
        raise LogError(f"nothing was trimmed: {names} reached another digest; `peerfold verify` shows where")
    if encode_snapshot(replica) != encode_snapshot(expected):
        raise LogError("nothing was trimmed: replaying the archive does not lead to the log's snapshot")
