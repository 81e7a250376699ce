"""A log in one process's memory, for tests."""

import threading
import time
import uuid
from collections.abc import Iterator, Sequence

from .protocol import BATCH, Diverged, Finding, Record, StoredSnapshot, Trimmed, check_trim


class MemoryLog:
    def __init__(self) -> None:
        self.address = f"memory-{uuid.uuid4().hex}"
        self._grown = threading.Condition()
        self._start = 0
        self._records: list[Record] = []
        self._snapshots: list[StoredSnapshot] = []

    def create(self) -> None:
        """It exists from the start."""

    def inspect(self) -> Sequence[Finding]:
        return ()

    def identity(self) -> str:
        return self.address

    def bounds(self) -> range:
        with self._grown:
            return range(self._start, self._start + len(self._records))

    def append(self, entries: Sequence[bytes]) -> int:
        with self._grown:
            now, end = time.time_ns() // 1_000_000, self.bounds().stop
            self._records += [Record(offset, now, data) for offset, data in enumerate(entries, end)]
            self._grown.notify_all()
            return end + len(entries) - 1

    def read(self, offset: int, timeout: float) -> Sequence[Record]:
        with self._grown:
            if offset > (end := self.bounds().stop):
                raise Diverged(self.address, f"it ends at offset {end}, before {offset}")
            self._grown.wait_for(lambda: offset < self.bounds().stop, timeout)
            if offset < self._start:
                raise Trimmed(self.address, offset, self._start)
            return self._records[offset - self._start : offset - self._start + BATCH]

    def put_snapshot(self, offset: int, data: bytes) -> None:
        with self._grown:
            self._snapshots.append(StoredSnapshot(offset, data))

    def snapshots(self) -> Iterator[StoredSnapshot]:
        return iter(self._snapshots[::-1])

    def trim(self, start: int) -> None:
        with self._grown:
            check_trim(self, start)
            self._records, self._start = self._records[start - self._start :], start
            self._snapshots = [snapshot for snapshot in self._snapshots if snapshot.offset >= start]

    def close(self) -> None:
        """Readers that share it may go on."""
