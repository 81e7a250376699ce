"""A block as it is stored: a name that has its two marks, and data under a checksum."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ....replica.digest import digest_after
from ....replica.language.schema import Invalid
from ...checksums import checked, with_checksum
from .block import Block, Mark, Row

_FORMAT = "1"
_MARK = r"(-1|\d{1,19}),(-?\d{1,19}),(\d{1,19}),([0-9a-f]{32})"


class Listed(NamedTuple):
    """A stored block. Its data is fetched only when it is asked for."""

    before: Mark
    after: Mark
    read: Callable[[], bytes | None]


def name_of(block: Block | Listed) -> str:
    return "/".join([_FORMAT, *(",".join(map(str, mark)) for mark in (block.before, block.after))])


def listed_as(name: str, read: Callable[[], bytes | None]) -> Listed | None:
    """None for a name of any other form, as a later release may give."""
    if (found := re.fullmatch(f"{_FORMAT}/{_MARK}/{_MARK}", name)) is None:
        return None
    before, after = _mark(*found.groups()[:4]), _mark(*found.groups()[4:])
    return Listed(before=before, after=after, read=read) if before.offset < after.offset else None


def _mark(offset: str, time: str, clock: str, digest: str) -> Mark:
    return Mark(offset=int(offset), time=int(time), clock=int(clock), digest=digest)


def seal_block(block: Block) -> bytes:
    return with_checksum(block.rows, name_of(block))


def unseal_block(listed: Listed) -> Block:
    """Raises `Invalid` unless its changes lead from the digest of its first mark to that of its second."""
    stored, digest = checked(listed.read() or b"", name_of(listed)), listed.before.digest
    try:
        rows = list(map(Row._make, stored))
        for row in rows:
            digest = digest_after(digest, row.changes) if row.changes else digest
    except TypeError:
        raise Invalid("it is not in the format of a block") from None
    if digest != listed.after.digest:
        raise Invalid("its changes do not lead to the log's digest")
    return Block(before=listed.before, after=listed.after, rows=rows)
