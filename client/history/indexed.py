"""The events of any stretch of a log: from the index where that is sound, and by folding the log where it is not.

Trust goes backwards from the stretch's end, whose replica comes from the log. A stored block is taken only if it ends
at a mark that is known to be true. Its changes must lead there from its first mark, which is then known to be true too.
What is in no digest, such as an entry's sender, has only the block's checksum.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from ...log.protocol import LogError, NoStore, Section
from ...replica.language.schema import Invalid
from .index import storing
from .index.block import Block, Indexer, Mark, Row
from .index.rows import RowTest, Unpacked, any_row, unpack
from .index.sealing import Listed, unseal_block
from .moment import END, Moment, Past

logger = logging.getLogger("peerfold")


class _Gap(NamedTuple):
    """The index lacks the entries after one offset, up to another."""

    after: int
    until: int


_Part = Block | Listed | _Gap


def offsets_between(past: Past, since: Moment, until: Moment = END) -> range:
    """The offsets of the entries that `Past.between` would fold. It raises the same errors."""
    before = past.offset_before(since)  # first, since the log may grow meanwhile
    last = past.up_to(past.offset_of(until), may_be_restored=True).offset
    before = last if before is None else before
    if not past.earliest() - 1 <= before <= last:
        past.before(since)  # this raises, with the reason, if the log does not have that moment
        if before > last:
            raise Invalid("the stretch ends before it begins")
    return range(before + 1, last + 1)


def read(past: Past, offsets: range, wanted: RowTest = any_row) -> Iterator[Unpacked]:
    """The events at these offsets, in order. Routine entries have none."""
    with ExitStack() as stack:
        catalogue = _Catalogue(_stored_blocks(past, offsets, stack))
        for part, stop in reversed(list(_plan(past, catalogue, offsets))):
            yield from map(unpack, _rows_of(past, part, range(offsets.start, stop + 1), wanted))


def read_back(past: Past, offsets: range, wanted: RowTest = any_row) -> Iterator[Unpacked]:
    """As `read`, but the latest first. It reads only as far back as the caller iterates."""
    with ExitStack() as stack:
        for part, stop in _plan(past, _Catalogue(_stored_blocks(past, offsets, stack)), offsets):
            for piece in _pieces_backwards(past, part) if isinstance(part, _Gap) else [part]:
                yield from map(unpack, reversed(list(_rows_of(past, piece, range(offsets.start, stop + 1), wanted))))


def _pieces_backwards(past: Past, gap: _Gap) -> Iterator[_Gap]:
    """Split a gap into pieces that each begin at a snapshot or checkpoint."""
    until = gap.until
    while until > gap.after:
        yield (piece := _Gap(after=max(past.start_before(until - 1).offset, gap.after), until=until))
        until = piece.after


def _stored_blocks(past: Past, offsets: range, stack: ExitStack) -> Iterator[Listed]:
    """The newest first. The store stays open for their data."""
    if past.is_live:
        try:
            store = stack.enter_context(closing(past.log.store(Section.INDEX)))
            yield from storing.newest_first(past.log, store)
        except NoStore:
            pass
        except LogError as error:
            logger.warning("doing without the index: %s", error)
    if past.archive:
        yield from past.archive.blocks(offsets)


class _Catalogue:
    """The stored blocks by their last mark. It lists the store lazily, no further back than it must."""

    def __init__(self, newest_first: Iterator[Listed]) -> None:
        self._unseen, self._by_end = newest_first, dict[Mark, Listed]()

    def ending_at(self, mark: Mark) -> Listed | None:
        while mark not in self._by_end and (listed := next(self._unseen, None)):
            self._by_end.setdefault(listed.after, listed)
        return self._by_end.get(mark)

    def last_end_before(self, offset: int) -> int:
        """As in `Cache`, among the blocks listed so far. Those are all of them once `ending_at` has found none."""
        return max((mark.offset for mark in self._by_end if mark.offset < offset), default=-1)


def _plan(past: Past, catalogue: _Catalogue, offsets: range) -> Iterator[tuple[_Part, int]]:
    """From the end backwards: where to find each part of the stretch, and the last offset to take from there."""
    if not offsets:
        return
    mark = Mark.of(past.up_to(offsets[-1]))
    while mark.offset >= offsets.start:
        if block := past.cache.block_with(mark.offset) or catalogue.ending_at(mark):
            yield block, mark.offset
            mark = block.before
            continue
        resumes = max(past.cache.last_end_before(mark.offset), catalogue.last_end_before(mark.offset))
        yield _Gap(after=max(resumes, offsets.start - 1), until=mark.offset), mark.offset
        if resumes < offsets.start:
            return
        mark = Mark.of(past.up_to(resumes))


def _rows_of(past: Past, part: _Part, offsets: range, wanted: RowTest) -> Iterator[Row]:
    return (row for block in _blocks_of(past, part) for row in block.rows if row.offset in offsets and wanted(row))


def _blocks_of(past: Past, part: _Part) -> Iterator[Block]:
    match part:
        case Block():
            yield part
        case _Gap(after, until):
            yield from past.blocks(Indexer(past.up_to(after)), until)
        case Listed(before, after):
            try:
                block = unseal_block(part)
            except (Invalid, LogError) as problem:
                stretch = f"offsets {before.offset + 1} to {after.offset}"
                logger.warning("passing over the index of %s: %s; `peerfold index` mends it", stretch, problem)
                yield from _blocks_of(past, _Gap(after=max(before.offset, past.earliest() - 1), until=after.offset))
            else:
                past.cache.add_block(block)
                yield block
