"""Opening the files of an SQLite log and its store, and writing to them in turn with other processes."""

import os
import shutil
import sqlite3
import time
from collections.abc import Generator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from .protocol import Blob, Finding, LogError, OutcomeUnknown, Retention, Unavailable

FORMAT = 1
LOCK_TIMEOUT = 5.0
_APPLICATION_ID = int.from_bytes(b"pfld")
LOG_SCHEMA = (
    "CREATE TABLE identity (id TEXT NOT NULL)",
    "INSERT INTO identity VALUES (lower(hex(randomblob(16))))",
    "CREATE TABLE entries (position INTEGER PRIMARY KEY, time INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE TABLE snapshots (position INTEGER NOT NULL, data BLOB NOT NULL)",
)
STORE_SCHEMA = (
    "CREATE TABLE blobs (position INTEGER PRIMARY KEY AUTOINCREMENT, time INTEGER NOT NULL, "
    "in_group TEXT NOT NULL, name TEXT NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX blobs_by_group ON blobs (in_group)",
)
_STAMP = f"PRAGMA application_id = {_APPLICATION_ID}", f"PRAGMA user_version = {FORMAT}"
_ROW_BYTES = 256
"""Roughly how much room a blob takes beside its data."""
_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")


@contextmanager
def translated(path: Path, transient: type[Unavailable] = Unavailable) -> Generator[None]:
    """Turn errors of SQLite and the system into a `LogError`. Those of SQLite that may pass become `transient`."""
    try:
        yield
    except sqlite3.Error as error:
        name: str = getattr(error, "sqlite_errorname", "")
        raise (transient if name.startswith(_TRANSIENT_ERRORS) else LogError)(f"{path}: {error}") from None
    except OSError as error:
        kind = LogError if isinstance(error, PermissionError | FileNotFoundError | IsADirectoryError) else Unavailable
        raise kind(f"{error.filename or path}: {error.strerror}") from None


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=rw"
    connection = sqlite3.connect(uri, LOCK_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True)
    connection.execute("PRAGMA synchronous = FULL")
    return connection


def connect(path: Path) -> sqlite3.Connection:
    """A connection to a log that exists."""
    if not path.is_file():
        raise LogError(f"there is no log at {path}; `peerfold init` makes one")
    connection = _connect(path)
    [(application, version)] = connection.execute("SELECT * FROM pragma_application_id, pragma_user_version")
    if (application, version) != (_APPLICATION_ID, FORMAT):
        connection.close()
        is_newer = application == _APPLICATION_ID
        raise LogError(f"{path} is {'the log of a newer release of peerfold' if is_newer else 'not a peerfold log'}")
    return connection


def create(path: Path, schema: Sequence[str], like: Path | None = None) -> None:
    """A new file is private, or has the mode of the file that it is `like`."""
    with translated(path):
        # SQLite gives its side files the mode of this one. A file that exists must not be opened: closing any
        # descriptor of it drops the locks of all this process's connections, and others then delete their WAL.
        with suppress(FileExistsError):
            path.resolve().touch(mode=0o600, exist_ok=False)
            if like:
                shutil.copymode(like, path)
        with _turn(path), closing(_connect(path)) as connection:
            if connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                return
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("BEGIN IMMEDIATE")
            for statement in *schema, *_STAMP:
                connection.execute(statement)
            connection.execute("COMMIT")


def inspect_mode(path: Path, risk: str) -> Sequence[Finding]:
    if os.name == "posix" and (mode := path.stat().st_mode & 0o777) & 0o007:
        return [Finding(f"the file's mode is {mode:o}, and {risk} (chmod 600)", fatal=False)]
    return ()


@contextmanager
def _turn(path: Path) -> Generator[None]:
    """Wait for a turn to write. With SQLite's own lock a writer can starve for seconds, and a node lose its lease."""
    from filelock import FileLock, Timeout  # a reader does not pay for the import

    path = path.resolve()
    mode, holder = path.stat().st_mode & 0o666, Path(f"{path}-writer")
    try:
        with FileLock(f"{path}-lock", mode=mode).acquire(LOCK_TIMEOUT, poll_interval=0.002):
            with suppress(OSError), os.fdopen(os.open(holder, os.O_CREAT | os.O_WRONLY, mode), "wb") as note:
                note.write(b"%10d" % os.getpid())
            yield
    except Timeout:
        raise Unavailable(f"{path} has been locked for {LOCK_TIMEOUT:g} s by {_describe(holder)}") from None


def _describe(holder: Path) -> str:
    import psutil

    try:
        process = psutil.Process(int(holder.read_bytes()))
        return f"process {process.pid} ({process.name()}, {process.status()}); resume it or end it"
    except (OSError, ValueError, psutil.Error):
        return "another process"


class Writer:
    """Every write to a log's or a store's file. Each method is one transaction."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def _transaction(self) -> Generator[sqlite3.Connection]:
        with translated(self._path):
            connection = self._connection = self._connection or connect(self._path)
            with _turn(self._path):
                connection.execute("BEGIN IMMEDIATE")
                try:
                    yield connection
                    with translated(self._path, OutcomeUnknown):
                        connection.execute("COMMIT")
                finally:
                    connection.rollback()

    def append(self, entries: Sequence[bytes]) -> int:
        with self._transaction() as connection:
            [(end,)] = connection.execute("SELECT coalesce(max(position) + 1, 0) FROM entries")
            now = time.time_ns() // 1_000_000
            rows = [(offset, now, data) for offset, data in enumerate(entries, end)]
            connection.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
        return end + len(entries) - 1

    def put_snapshot(self, offset: int, data: bytes) -> None:
        with self._transaction() as connection:
            connection.execute("INSERT INTO snapshots VALUES (?, ?)", [offset, data])

    def drop_before(self, start: int) -> None:
        with self._transaction() as connection:
            connection.execute("DELETE FROM entries WHERE position < ?", [start])

    def drop_snapshots(self, before: int) -> None:
        with self._transaction() as connection:
            connection.execute("DELETE FROM snapshots WHERE rowid < ?", [before])

    def put_blobs(self, blobs: Sequence[Blob], retention: Retention | None) -> None:
        """A blob's position counts the bytes up to its end, so the newest so many bytes are a range of positions."""
        with self._transaction() as connection:
            [(position,)] = connection.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence")
            now = time.time_ns() // 1_000_000
            for name, data, group in blobs:
                position += len(data) + _ROW_BYTES
                connection.execute("INSERT INTO blobs VALUES (?, ?, ?, ?, ?)", [position, now, group, name, data])
            if retention:
                size, milliseconds = retention
                kept = "SELECT position FROM blobs WHERE position - length(data) >= ? AND time >= ?"
                dropping = f"DELETE FROM blobs WHERE position < ({kept} ORDER BY position LIMIT 1)"
                connection.execute(dropping, [position - size, now - milliseconds])

    def drop_blobs(self, before: int) -> None:
        with self._transaction() as connection:
            connection.execute("DELETE FROM blobs WHERE position < ?", [before])

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
