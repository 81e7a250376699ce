"""Blocks in the store beside a log."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

from ....log.protocol import Blob, Log, NoStore, Section, Store, Stored
from .block import Block
from .sealing import Listed, listed_as, name_of, seal_block


def _listed(log: Log, stored: Stored) -> Listed | None:
    """The store may outlive its log, so a name begins with the log's identity."""
    identity, _, name = stored.name.partition(" ")
    return listed_as(name, stored.read) if identity == log.identity() else None


def newest_first(log: Log, store: Store) -> Iterator[Listed]:
    return filter(None, (_listed(log, stored) for stored in store.newest_first()))


def put(log: Log, store: Store, blocks: Sequence[Block]) -> None:
    store.put([Blob(name=f"{log.identity()} {name_of(block)}", data=seal_block(block)) for block in blocks])


def put_missing(log: Log, blocks: Sequence[Block]) -> None:
    """Store those of a node's latest blocks that are missing, as they are if another node was dead at its turn."""
    with closing(log.store(Section.INDEX)) as store:
        present = {name_of(each) for each in islice(newest_first(log, store), 4 * len(blocks))}
        put(log, store, [block for block in blocks if name_of(block) not in present])


def drop_until(log: Log, offset: int) -> None:
    """Drop the blocks that were stored before the first one that goes past this offset."""
    with suppress(NoStore), closing(log.store(Section.INDEX)) as store:
        blocks = [(stored.position, _listed(log, stored)) for stored in store.newest_first()]
        kept = [position for position, listed in blocks if listed and listed.after.offset > offset]
        if blocks:
            store.drop_before(min(kept, default=blocks[0][0] + 1))
