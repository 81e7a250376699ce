"""Opening an SQLite log's file, and writing to it in turn with other processes."""

import os
import sqlite3
import time
import uuid
from collections.abc import Generator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .protocol import LogError, OutcomeUnknown, Unavailable

FORMAT = 1
LOCK_TIMEOUT = 5.0
_APPLICATION_ID = int.from_bytes(b"pfld")
_SCHEMA = (
    "CREATE TABLE identity (id TEXT NOT NULL)",
    "CREATE TABLE entries (position INTEGER PRIMARY KEY, time INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE TABLE snapshots (position INTEGER NOT NULL, data BLOB NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")


@contextmanager
def translated(path: Path, passing: type[Unavailable] = Unavailable) -> Generator[None]:
    try:
        yield
    except sqlite3.Error as error:
        name: str = getattr(error, "sqlite_errorname", "")
        raise (passing if name.startswith(_PASSING) else LogError)(f"{path}: {error}") from None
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
        newer = application == _APPLICATION_ID
        raise LogError(f"{path} is {'the log of a newer release of peerfold' if newer else 'not a peerfold log'}")
    return connection


def create(path: Path) -> None:
    with translated(path):
        # SQLite gives its side files the mode of this one. A file that exists must not be opened: closing any
        # descriptor of it drops the locks of all this process's connections, and others then delete their WAL.
        with suppress(FileExistsError):
            path.resolve().touch(mode=0o600, exist_ok=False)
        with _turn(path), closing(_connect(path)) as connection:
            if connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                return
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("BEGIN IMMEDIATE")
            for statement in _SCHEMA:
                connection.execute(statement)
            connection.execute("INSERT INTO identity VALUES (?)", [uuid.uuid4().hex])
            connection.execute("COMMIT")


@contextmanager
def _turn(path: Path) -> Generator[None]:
    """SQLite's own waiting lets one writer starve for seconds, which would cost a node its lease."""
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
            connection.execute("DELETE FROM snapshots WHERE position < ?", [start])

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
