"""A log in an SQLite file, for any number of processes on one machine."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from . import sqlite_file
from .protocol import BATCH, Diverged, Finding, Record, StoredSnapshot, Trimmed, check_trim
from .sqlite_scribe import Scribe

_POLL_SECONDS = 0.01
_TRIM_AT_A_TIME = 50_000
_SELECT = "SELECT position, time, CAST(data AS BLOB) FROM entries"


class SqliteLog:
    def __init__(self, path: Path, *, unfreezable: bool = False) -> None:
        self.address, self._path = str(path), path
        self._writer = Scribe(path) if unfreezable else sqlite_file.Writer(path)
        self._reader: sqlite3.Connection | None = None
        self._inode = 0
        self._last: Record | None = None
        self._writing, self._reading = threading.Lock(), threading.Lock()
        self._has_appended = threading.Event()
        """A reader need not poll for what this process has written."""

    def _query(self, statement: str, *parameters: int) -> list[Any]:
        with self._reading, sqlite_file.translated(self._path):
            if self._reader is None:
                self._reader, self._inode = sqlite_file.connect(self._path), self._path.stat().st_ino
            # An open connection would go on reading a deleted file for ever.
            if not self._path.exists() or self._path.stat().st_ino != self._inode:
                raise Diverged(self.address, "the file has been deleted or replaced")
            return self._reader.execute(statement, parameters).fetchall()

    def create(self) -> None:
        sqlite_file.create(self._path)

    def inspect(self) -> Sequence[Finding]:
        self.identity()
        if os.name == "posix" and (mode := self._path.stat().st_mode & 0o777) & 0o007:
            problem = f"the file's mode is {mode:o}, and whoever can write to it can run code on every node"
            return [Finding(f"{problem} (chmod 600)", fatal=False)]
        return ()

    def identity(self) -> str:
        return self._query("SELECT id FROM identity")[0][0]

    def bounds(self) -> range:
        [(first, last)] = self._query("SELECT (SELECT min(position) FROM entries), (SELECT max(position) FROM entries)")
        return range(0) if first is None else range(first, last + 1)

    def append(self, entries: Sequence[bytes]) -> int:
        with self._writing:
            last = self._writer.append(entries)
        self._has_appended.set()
        return last

    def read(self, offset: int, timeout: float) -> Sequence[Record]:
        deadline = time.monotonic() + timeout
        query = f"{_SELECT} WHERE position >= ? ORDER BY position LIMIT ?"
        while not (rows := self._query(query, offset, BATCH)):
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
            rows = self._query(f"{_SELECT} WHERE position = ?", offset - 1)
            if rows and rows != [self._last]:  # with none, it has just been trimmed
                raise Diverged(self.address, f"the entry at offset {offset - 1} has changed")

    def put_snapshot(self, offset: int, data: bytes) -> None:
        with self._writing:
            self._writer.put_snapshot(offset, data)

    def snapshots(self) -> Iterator[StoredSnapshot]:
        query = "SELECT rowid, position, CAST(data AS BLOB) FROM snapshots WHERE rowid < ? ORDER BY rowid DESC LIMIT 1"
        row = 2**63 - 1
        while found := self._query(query, row):
            [(row, offset, data)] = found
            yield StoredSnapshot(offset, data)

    def trim(self, start: int) -> None:
        check_trim(self, start)
        # In pieces, so that heartbeats get their turns in between.
        for piece in [*range(self.bounds().start + _TRIM_AT_A_TIME, start, _TRIM_AT_A_TIME), start]:
            with self._writing:
                self._writer.drop_before(piece)
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        with self._reading:
            if self._reader is not None:
                self._reader.close()
                self._reader = None
        with self._writing:
            self._writer.close()
