"""Moving a bookmark on without replacing its file, which takes several times as long. An array does so for each claim.

A file beside the bookmark has two pages, which are overwritten in turn. A power cut can spoil only the one that is
being written, and no worker has had that one's token. Each has a checksum that also covers the bookmark's own anchor,
so it counts only beside the bookmark that it was written for.
"""

import os
import struct
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from ..durable import replacing

_PAGE, _PAGES = 4096, 2
_CHECK_BYTES = 16
_RECORD = struct.Struct(">Q255p")


class Advance(NamedTuple):
    offset: int
    anchor: str


def _path(bookmark: Path) -> Path:
    return bookmark.with_suffix(".advances")


def _sealed(record: bytes, base: str) -> bytes:
    return record + blake2b(record + base.encode(), digest_size=_CHECK_BYTES).digest()


def write(bookmark: Path, base: str, advance: Advance, count: int) -> None:
    """`base` is the anchor in the bookmark's file, and `count` is how many advances have followed it."""
    if not (path := _path(bookmark)).exists():
        with replacing(path) as (file, _):
            file.write(bytes(_PAGE * _PAGES))
    with path.open("r+b") as file:
        file.seek(count % _PAGES * _PAGE)
        file.write(_sealed(_RECORD.pack(advance.offset, advance.anchor.encode()), base))
        file.flush()
        os.fdatasync(file.fileno())


def latest(bookmark: Path, base: str) -> Advance | None:
    try:
        data = _path(bookmark).read_bytes()
    except FileNotFoundError:
        return None
    pages = (data[start : start + _RECORD.size + _CHECK_BYTES] for start in range(0, len(data), _PAGE))
    records = (_RECORD.unpack_from(page) for page in pages if page == _sealed(page[: _RECORD.size], base))
    return max((Advance(offset, anchor.decode()) for offset, anchor in records), default=None)
