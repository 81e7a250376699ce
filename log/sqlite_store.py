"""The store of an SQLite log.

Snapshots are in the log's own file. Each other section has a file beside it, since a file has one writer at a time,
and no heartbeat may wait for them.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from . import sqlite_file
from .protocol import BATCH, LAST_POSITION, RETENTION, Blob, Finding, NoStore, Section, Stored
from .sqlite_handle import Handle


def store_path(log: Path, section: Section) -> Path:
    real = log.resolve()
    return real.with_name(f"{real.name}.{section}")


class StoreFile:
    """Code, output or the index, in a file of its own."""

    def __init__(self, log: Path, section: Section, *, unfreezable: bool) -> None:
        self._log, self._section = log, section
        self._file = Handle(store_path(log, section), unfreezable=unfreezable)
        self._inode = 0

    def create(self) -> None:
        sqlite_file.create(self._file.path, sqlite_file.STORE_SCHEMA, like=self._log)

    def require(self) -> None:
        """It also reconnects if the file is a new one, since someone may delete it to free its room."""
        if not self._file.path.exists():
            raise NoStore(self._section, str(self._file.path))
        if (inode := self._file.path.stat().st_ino) != self._inode:
            self._file.close()
            self._inode = inode

    def inspect(self) -> Sequence[Finding]:
        self.require()
        self._file.query("SELECT position FROM blobs LIMIT 1")  # it raises if the file is damaged
        return sqlite_file.inspect_mode(self._file.path, f"any user can read the {self._section} in it")

    def put(self, blobs: Sequence[Blob]) -> None:
        self.require()
        with self._file.writer() as writer:
            writer.put_blobs(blobs, RETENTION.get(self._section))

    def newest_first(self, group: str = "", after: int = -1, before: int = LAST_POSITION) -> Iterator[Stored]:
        self.require()
        query = (
            "SELECT position, time, name, length(data) FROM blobs "
            "WHERE in_group = ? AND position > ? AND position < ? ORDER BY position DESC LIMIT ?"
        )
        while rows := self._file.query(query, group, after, before, BATCH):
            for position, time, name, size in rows:
                read = partial(self._read, position)
                yield Stored(position=position, time=time, name=name, size=size, read=read, group=group)
                before = position

    def _read(self, position: int) -> bytes | None:
        rows = self._file.query("SELECT CAST(data AS BLOB) FROM blobs WHERE position = ?", position)
        return rows[0][0] if rows else None

    def drop_before(self, position: int) -> None:
        self.require()
        with self._file.writer() as writer:
            writer.drop_blobs(position)

    def close(self) -> None:
        self._file.close()


class SnapshotTable:
    """The snapshots, in a table of the log's file. It is created, inspected and closed with the log."""

    def __init__(self, file: Handle) -> None:
        self._file = file

    def create(self) -> None:
        pass

    def require(self) -> None:
        pass

    def inspect(self) -> Sequence[Finding]:
        return ()

    def put(self, blobs: Sequence[Blob]) -> None:
        for blob in blobs:
            with self._file.writer() as writer:
                writer.put_snapshot(int(blob.name), blob.data)

    def newest_first(self, group: str = "", after: int = -1, before: int = LAST_POSITION) -> Iterator[Stored]:
        query = (
            "SELECT rowid, position, length(data) FROM snapshots "
            "WHERE rowid > ? AND rowid < ? ORDER BY rowid DESC LIMIT 1"
        )
        row = before
        while found := self._file.query(query, after, row):
            [(row, offset, size)] = found
            yield Stored(position=row, time=0, name=str(offset), size=size, read=partial(self._read, row))

    def _read(self, row: int) -> bytes | None:
        rows = self._file.query("SELECT CAST(data AS BLOB) FROM snapshots WHERE rowid = ?", row)
        return rows[0][0] if rows else None

    def drop_before(self, position: int) -> None:
        with self._file.writer() as writer:
            writer.drop_snapshots(position)

    def close(self) -> None:
        pass
