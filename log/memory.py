"""A log in one process's memory, for tests."""

import itertools
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from .protocol import (
    BATCH,
    LAST_POSITION,
    RETENTION,
    Blob,
    Diverged,
    Finding,
    Record,
    Retention,
    Section,
    Store,
    Stored,
    Trimmed,
    check_trim,
)


class MemoryLog:
    def __init__(self) -> None:
        self.address = f"memory-{uuid.uuid4().hex}"
        self._grown = threading.Condition()
        self._start = 0
        self._records: list[Record] = []
        self._stores = {section: _MemoryStore(RETENTION.get(section)) for section in Section}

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

    def reopened(self) -> "MemoryLog":
        return self

    def store(self, section: Section) -> Store:
        return self._stores[section]

    def trim(self, start: int) -> None:
        with self._grown:
            check_trim(self, start)
            self._records, self._start = self._records[start - self._start :], start

    def close(self) -> None:
        """Readers that share it may go on."""


class _MemoryStore:
    def __init__(self, retention: Retention | None) -> None:
        self._retention, self._lock, self._positions = retention, threading.Lock(), itertools.count()
        self._blobs: deque[Stored] = deque()
        self._size = 0

    def create(self) -> None:
        """It exists from the start."""

    def require(self) -> None:
        """It exists from the start."""

    def inspect(self) -> Sequence[Finding]:
        return ()

    def put(self, blobs: Sequence[Blob]) -> None:
        now = time.time_ns() // 1_000_000
        with self._lock:
            for name, data, group in blobs:
                stored = Stored(
                    next(self._positions), time=now, name=name, size=len(data), read=lambda data=data: data, group=group
                )
                self._blobs.append(stored)
                self._size += len(data)
            if limit := self._retention:
                self._drop_while(lambda oldest: self._size > limit.size or oldest.time < now - limit.milliseconds)

    def newest_first(self, group: str = "", after: int = -1, before: int = LAST_POSITION) -> Iterator[Stored]:
        with self._lock:
            return reversed([each for each in self._blobs if each.group == group and after < each.position < before])

    def drop_before(self, position: int) -> None:
        with self._lock:
            self._drop_while(lambda oldest: oldest.position < position)

    def _drop_while(self, must_go: Callable[[Stored], bool]) -> None:
        while self._blobs and must_go(self._blobs[0]):
            self._size -= self._blobs.popleft().size

    def close(self) -> None:
        """Others that share it may go on."""
