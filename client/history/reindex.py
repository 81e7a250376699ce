"""Building the index from the log, where it is missing or damaged."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from ...log.protocol import Log, LogError, Section, Store, Unavailable
from ...replica.language.schema import Invalid
from ...replica.state import Replica
from .. import snapshots
from .archive import Archive
from .index import storing
from .index.block import Block, Indexer
from .index.sealing import Listed, unseal_block
from .moment import Moment, Past
from .replay import read_entry


class Built(NamedTuple):
    offsets: range
    written: int
    """How many blocks were missing or wrong."""


def build(past: Past, since: Moment | None = None) -> Built:
    """Index the log from the last snapshot before `since`, or from its start."""
    if not (past.is_live or past.archive):
        raise Invalid(f"{past.source} is a .jsonl file, which has no place for an index")
    start = past.before(Moment(past.earliest())) if since is None else past.start_before(past.offset_before(since))
    indexer, written = Indexer(start), 0
    if past.archive:
        written += _index_archive(past, past.archive, indexer)
    if past.is_live:
        written += _index_log(past, indexer)
    return Built(offsets=range(start.offset + 1, indexer.replica.offset + 1), written=written)


def _index_archive(past: Past, archive: Archive, indexer: Indexer) -> int:
    written = 0
    for segment in archive.segments():
        if segment[-1] > indexer.replica.offset:
            if segment.start <= indexer.replica.offset:  # a segment's file is written whole
                indexer.restart(past.up_to(segment.start - 1))
            blocks = list(past.blocks(indexer, segment[-1]))
            if wrong := sum(1 for _ in _not_among(archive.blocks(segment), blocks)):
                archive.write_index(segment, blocks)
                written += wrong
    return written


def _index_log(past: Past, indexer: Indexer) -> int:
    log, written = past.log, 0
    with closing(log.store(Section.INDEX)) as store:
        _prepare(log, store)
        for block in _not_among(storing.newest_first(log, store), past.blocks(indexer, None)):
            storing.put(log, store, [block])
            written += 1
    _save_if_newest(log, indexer.replica)
    return written


def _prepare(log: Log, store: Store) -> None:
    try:
        store.create()
    except LogError as error:
        if isinstance(error, Unavailable) or "://" in log.address:
            raise
        raise LogError(f"{error}; if that file is damaged, delete it and run this again") from None


def _not_among(newest_first: Iterable[Listed], blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks that are not stored as they are. Of several that end at one mark, readers take the newest."""
    stored = {listed.after: listed for listed in reversed(list(newest_first))}
    return (block for block in blocks if not _is_stored_as(block, stored.get(block.after)))


def _is_stored_as(block: Block, listed: Listed | None) -> bool:
    with suppress(Invalid):
        return listed is not None and unseal_block(listed) == block
    return False


def _save_if_newest(log: Log, replica: Replica) -> None:
    """A reader folds from the newest snapshot before it uses the index, so a recent one keeps that short."""
    newest = snapshots.load_newest(log)
    if replica.offset > (newest.offset if newest else -1):
        snapshots.save(log, replica, read_entry(log, replica.offset))
