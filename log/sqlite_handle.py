"""One process's connections to an SQLite file: one that reads, and one that writes."""

import sqlite3
import threading
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import sqlite_file
from .protocol import Diverged
from .sqlite_file import Writer
from .sqlite_scribe import Scribe


class Handle:
    """Threads may share it."""

    def __init__(self, path: Path, *, unfreezable: bool) -> None:
        self.path = path
        self._writer = Scribe(path) if unfreezable else Writer(path)
        self._reader: sqlite3.Connection | None = None
        self._inode = 0
        self._writing, self._reading = threading.Lock(), threading.Lock()

    def query(self, statement: str, *parameters: int | str) -> list[Any]:
        with self._reading, sqlite_file.translated(self.path):
            if self._reader is None:
                self._reader, self._inode = sqlite_file.connect(self.path), self.path.stat().st_ino
            # An open connection would go on reading a deleted file for ever.
            if not self.path.exists() or self.path.stat().st_ino != self._inode:
                raise Diverged(str(self.path), "the file has been deleted or replaced")
            return self._reader.execute(statement, parameters).fetchall()

    @contextmanager
    def writer(self) -> Generator[Writer | Scribe]:
        with self._writing:
            yield self._writer

    def close(self) -> None:
        with self._reading:
            if self._reader is not None:
                self._reader.close()
                self._reader = None
        with self._writing:
            self._writer.close()
