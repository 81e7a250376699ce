"""Snapshots beside a log: sealed with a checksum, and tied to the log and the entry that they follow."""

import logging
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from ..log.protocol import Blob, Diverged, Log, Record, Section, Store, Stored, Trimmed, Unavailable
from ..replica.language.entry import Entry
from ..replica.language.schema import Invalid
from ..replica.state import Replica
from .checksums import checked, checksum, with_checksum

logger = logging.getLogger("peerfold")

_READ_TIMEOUT = 5.0


class Snapshot(NamedTuple):
    replica: Replica
    log: str
    """The identity of its log."""
    anchor: bytes
    """The hash of the entry at its offset."""


def anchor_of(entry: Entry | Record) -> bytes:
    return checksum(b"%d %d " % (entry.offset, entry.time) + entry.data)


def seal(snapshot: Snapshot) -> bytes:
    from ..replica.snapshot.encoding import encode_snapshot  # a short command pays only for the import that it needs

    return with_checksum([snapshot.log, snapshot.anchor, encode_snapshot(snapshot.replica)])


def unseal(data: bytes) -> Snapshot:
    """Raises `Invalid`."""
    from ..replica.snapshot.decoding import decode_snapshot

    fields = checked(data)
    try:
        log, anchor, replica = fields
    except (ValueError, TypeError):
        raise Invalid("it is not in the format of a snapshot") from None
    return Snapshot(decode_snapshot(replica), log, anchor)


def save(log: Log, replica: Replica, entry: Entry, most_bytes: int | None = None) -> bool:
    """Store a snapshot. Returns False, and saves nothing, if it is over `most_bytes`."""
    data = seal(Snapshot(replica, log.identity(), anchor_of(entry)))
    if fits := most_bytes is None or len(data) <= most_bytes:
        put(log, replica.offset, data)
    return fits


def put(log: Log, offset: int, data: bytes) -> None:
    with closing(log.store(Section.SNAPSHOTS)) as store:
        store.put([Blob(name=str(offset), data=data)])


def stored(log: Log, until: int | None = None) -> Iterator[tuple[int, bytes | None]]:
    """The newest first, each with its offset. One of which only a part was written has no data.

    After one snapshot that is later than `until`, it skips the other such ones.
    """
    with closing(log.store(Section.SNAPSHOTS)) as store:
        for each in store.newest_first():
            yield int(each.name), each.read()
            if until is not None and int(each.name) > until:
                yield from ((int(each.name), each.read()) for each in _skip_to(log, store, until, each.position))
                return


def _skip_to(log: Log, store: Store, until: int, too_late: int) -> Iterator[Stored]:
    """Bisect for the snapshots up to `until`. A year has thousands, saved nearly in the order of their offsets."""

    def is_too_late(position: int) -> bool:
        nearest = next(store.newest_first(before=position + 1), None)
        return nearest is not None and int(nearest.name) > until

    if until < (start := log.bounds().start):
        return
    edge = bisect_left(range(too_late), True, key=is_too_late)
    yield from store.newest_first(before=edge)
    if start:  # a trimmed log can't do without one, and that may have been saved out of order
        yield from store.newest_first(after=edge, before=too_late)


def drop_before(log: Log, offset: int) -> None:
    """Drop the snapshots that were saved before the first one that is at this offset or later."""
    with closing(log.store(Section.SNAPSHOTS)) as store:
        if kept := [each.position for each in store.newest_first() if int(each.name) >= offset]:
            store.drop_before(min(kept))


def load_newest(log: Log, until: int | None = None, *, is_restored: bool = False) -> Replica | None:
    """The newest snapshot that is whole and that the log continues. Damaged ones are passed over with a warning.

    If the log does not continue the newest, it has gone back, and this raises `Diverged` unless the caller knows that
    it `is_restored`. Older ones that it does not continue are what a recovery has left behind.
    """
    is_newest = not is_restored
    for offset, data in stored(log, until):
        if until is not None and offset > until:
            is_newest = False
            continue
        try:
            if data is None:
                raise Invalid("only part of it was written")
            snapshot = unseal(data)
            if snapshot.log != log.identity():
                raise Invalid("it is of an earlier log at this address")
            check_anchor(log, snapshot)
            return snapshot.replica
        except (Invalid, Trimmed) as problem:
            logger.warning("passing over the snapshot at offset %d: %s", offset, problem)
        except Diverged:
            if is_newest:
                raise
    return None


def check_anchor(log: Log, snapshot: Snapshot) -> None:
    """Raises unless the log has the very entry that the snapshot follows."""
    offset = snapshot.replica.offset
    if offset >= (end := log.bounds().stop):
        raise Diverged(log.address, f"a snapshot of it is at offset {offset}, but it ends at {end}")
    if not (records := log.read(offset, _READ_TIMEOUT)):
        raise Unavailable(f"no answer from {log.address}")
    if anchor_of(records[0]) != snapshot.anchor:
        raise Diverged(log.address, f"the entry at offset {offset} is not the one that its snapshot follows")
