"""A log in an SQLite file, for any number of processes on one machine."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path

from . import sqlite_file
from .protocol import BATCH, Diverged, Finding, Record, Section, Store, Trimmed, check_trim
from .sqlite_handle import Handle
from .sqlite_store import SnapshotTable, StoreFile

_POLL_SECONDS = 0.01
_TRIM_AT_A_TIME = 50_000
_SELECT = "SELECT position, time, CAST(data AS BLOB) FROM entries"


class SqliteLog:
    def __init__(self, path: Path, *, unfreezable: bool = False) -> None:
        self.address, self._path = str(path), path
        self._file, self._unfreezable = Handle(path, unfreezable=unfreezable), unfreezable
        self._last: Record | None = None
        self._has_appended = threading.Event()
        """Wakes the reader, so that it sees this process's own entries without waiting for its next poll."""

    def create(self) -> None:
        sqlite_file.create(self._path, sqlite_file.LOG_SCHEMA)

    def inspect(self) -> Sequence[Finding]:
        self.identity()
        return sqlite_file.inspect_mode(self._path, "whoever can write to it can run code on every node")

    def identity(self) -> str:
        return self._file.query("SELECT id FROM identity")[0][0]

    def bounds(self) -> range:
        [(first, last)] = self._file.query(
            "SELECT (SELECT min(position) FROM entries), (SELECT max(position) FROM entries)"
        )
        return range(0) if first is None else range(first, last + 1)

    def append(self, entries: Sequence[bytes]) -> int:
        with self._file.writer() as writer:
            last = writer.append(entries)
        self._has_appended.set()
        return last

    def read(self, offset: int, timeout: float) -> Sequence[Record]:
        deadline = time.monotonic() + timeout
        query = f"{_SELECT} WHERE position >= ? ORDER BY position LIMIT ?"
        while not (rows := self._file.query(query, offset, BATCH)):
            if time.monotonic() >= deadline:
                if offset > (end := self.bounds().stop):
                    raise Diverged(self.address, f"it ends at offset {end}, before {offset}")
                return ()
            self._has_appended.wait(_POLL_SECONDS)
            self._has_appended.clear()
        if rows[-1][0] != offset + len(rows) - 1:
            if offset < (start := self.bounds().start):
                raise Trimmed(self.address, offset, start)
            raise Diverged(self.address, f"entries are missing between offsets {offset} and {rows[-1][0]}")
        self._check_continues(offset)
        records = list(map(Record._make, rows))
        self._last = records[-1]
        return records

    def _check_continues(self, offset: int) -> None:
        """A backup that is restored into the same file may have grown again to where this reader stands."""
        if self._last is not None and self._last.offset == offset - 1:
            rows = self._file.query(f"{_SELECT} WHERE position = ?", offset - 1)
            if rows and rows != [self._last]:  # a missing row has just been trimmed
                raise Diverged(self.address, f"the entry at offset {offset - 1} has changed")

    def reopened(self) -> "SqliteLog":
        return SqliteLog(self._path, unfreezable=self._unfreezable)

    def store(self, section: Section) -> Store:
        if section is Section.SNAPSHOTS:
            return SnapshotTable(self._file)
        return StoreFile(self._path, section, unfreezable=self._unfreezable)

    def trim(self, start: int) -> None:
        check_trim(self, start)
        # In pieces, so that heartbeats get their turns in between.
        for piece in [*range(self.bounds().start + _TRIM_AT_A_TIME, start, _TRIM_AT_A_TIME), start]:
            with self._file.writer() as writer:
                writer.drop_before(piece)
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self._file.close()
