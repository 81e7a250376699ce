"""The oldest entries of a log, kept in a folder once the log has dropped them.

A trim adds segments. Each is `FIRST-LAST.entries.gz`, with the snapshot at its end, `LAST.snapshot`, and its blocks of
the index, `FIRST-LAST.index`.
"""

import gzip
import logging
import re
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgpack

from ...log.protocol import Diverged, Log, LogError, Trimmed
from ...replica.language.entry import Entry
from ...replica.language.schema import Invalid
from ...replica.state import Replica
from ..durable import replacing
from ..snapshots import Snapshot, check_anchor, seal, unseal
from .index.block import Block
from .index.sealing import Listed, listed_as, name_of, seal_block

logger = logging.getLogger("peerfold")

_SEGMENT = re.compile(r"(\d{20})-(\d{20})\.entries\.gz")


class Replayed(NamedTuple):
    """What comes of folding a segment."""

    snapshot: Snapshot
    blocks: list[Block]


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def segments(self) -> list[range]:
        """The offsets in each segment. They follow each other from 0."""
        if not self.folder.is_dir():
            raise LogError(f"there is no archive at {self.folder}")
        names = (_SEGMENT.fullmatch(path.name) for path in sorted(self.folder.iterdir()))
        segments = [range(int(name[1]), int(name[2]) + 1) for name in names if name]
        for expected, segment in zip([0, *(each.stop for each in segments)], segments, strict=False):
            if segment.start != expected:
                raise LogError(f"the archive at {self.folder} lacks the segment from offset {expected}")
        return segments

    def _segment_path(self, offsets: range) -> Path:
        return self.folder / f"{offsets[0]:020}-{offsets[-1]:020}.entries.gz"

    def _snapshot_path(self, offset: int) -> Path:
        return self.folder / f"{offset:020}.snapshot"

    def _index_path(self, offsets: range) -> Path:
        return self.folder / f"{offsets[0]:020}-{offsets[-1]:020}.index"

    def _files(self, offsets: range) -> list[Path]:
        """The files that a segment has. Its entries come first, since without them it is not in the archive."""
        paths = self._segment_path(offsets), self._snapshot_path(offsets[-1]), self._index_path(offsets)
        return [path for path in paths if path.exists()]

    def last_segment_begun_by(self, time: int) -> int:
        """The first offset of the last segment that begins no later than this time, or 0."""
        segments = self.segments()
        begun = bisect_right(segments, time, key=lambda each: next(read_segment(self._segment_path(each), each)).time)
        return segments[begun - 1].start if begun else 0

    def blocks(self, offsets: range) -> Iterator[Listed]:
        """The index's blocks for the segments that have any of these offsets, the latest first."""
        for segment in reversed(self.segments()):
            if segment.start < offsets.stop and offsets.start < segment.stop:
                yield from reversed(_read_index(self._index_path(segment)))

    def write_index(self, offsets: range, blocks: Iterable[Block]) -> None:
        with replacing(self._index_path(offsets)) as (file, _):
            file.write(msgpack.packb({name_of(block): seal_block(block) for block in blocks}))

    def entries(self, start: int = 0) -> Iterator[Entry]:
        for offsets in self.segments():
            if start < offsets.stop:
                yield from islice(
                    read_segment(self._segment_path(offsets), offsets), max(0, start - offsets.start), None
                )

    def _snapshot(self, offset: int) -> Snapshot:
        try:
            return unseal(self._snapshot_path(offset).read_bytes())
        except (OSError, Invalid) as error:
            raise LogError(f"{self._snapshot_path(offset)} is damaged: {error}") from None

    def _own_snapshot(self, offset: int, log: Log) -> Snapshot:
        if (snapshot := self._snapshot(offset)).log != log.identity():
            raise LogError(f"the archive at {self.folder} is of another log than {log.address}")
        return snapshot

    def replica_before(self, offset: int | None) -> Replica | None:
        """The replica at the end of the last segment that goes no further than this offset."""
        ends = [offsets[-1] for offsets in self.segments() if offset is None or offsets[-1] <= offset]
        return self._snapshot(ends[-1]).replica if ends else None

    def snapshot_before(self, log: Log) -> Snapshot | None:
        """The snapshot at the archive's end, from which the log goes on. None if nothing is archived yet."""
        if not (segments := self.segments()):
            return None
        snapshot = self._own_snapshot(segments[-1][-1], log)
        try:
            check_anchor(log, snapshot)
        except Trimmed as trimmed:
            raise LogError(f"{trimmed}, and the archive at {self.folder} ends before that") from None
        return snapshot

    def lost_segments(self, log: Log) -> list[range]:
        """The segments that were archived after the backup from which the log has been restored."""
        lost: list[range] = []
        for offsets in reversed(self.segments()):
            try:
                check_anchor(log, self._own_snapshot(offsets[-1], log))
                break
            except Trimmed:
                break
            except Diverged:
                lost.append(offsets)
        return lost

    def set_aside(self, offsets: range, folder: Path) -> None:
        """Move the files of the last segment there."""
        folder.mkdir(mode=0o700, exist_ok=True)
        for path in self._files(offsets):
            path.rename(folder / path.name)

    def remove(self, offsets: range) -> None:
        """Delete the last segment, whose entries the log must still have."""
        for path in self._files(offsets):
            path.unlink()

    def add(self, offsets: range, entries: Iterable[Entry], replay: Callable[[Iterator[Entry]], Replayed]) -> None:
        """Write a segment, and `replay` it as read back from disk. It joins the archive only if that goes well."""
        with replacing(self._segment_path(offsets)) as (file, temporary):
            with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=6, mtime=0) as zipped:
                for entry in entries:
                    zipped.write(msgpack.packb(entry))
            file.flush()
            replayed = replay(read_segment(temporary, offsets))
            self.write_index(offsets, replayed.blocks)
            with replacing(self._snapshot_path(offsets[-1])) as (sealed, _):
                sealed.write(seal(replayed.snapshot))


def _read_index(path: Path) -> list[Listed]:
    """The blocks in a segment's index. A missing or damaged index has none."""
    import msgspec  # `status` does not pay for the import

    try:
        blocks = msgspec.msgpack.decode(path.read_bytes(), type=dict[str, bytes])
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        logger.warning("passing over %s: %s; `peerfold index` mends it", path, error)
        return []
    return list(filter(None, (listed_as(name, partial(blocks.get, name)) for name in blocks)))


def read_segment(path: Path, offsets: range) -> Iterator[Entry]:
    try:
        with gzip.open(path) as file:
            for offset, stored in zip(offsets, msgpack.Unpacker(file), strict=True):
                entry = Entry(*stored)
                if (entry.offset, type(entry.time), type(entry.data)) != (offset, int, bytes):
                    raise ValueError(f"the entry at offset {offset} is not one")
                yield entry
    except (OSError, EOFError, zlib.error, ValueError, TypeError) as error:
        raise LogError(f"{path} is damaged: {error}") from None
