"""Snapshots in a topic of their own, in chunks that fit a Kafka record."""

import struct
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from .kafka_admin import Admin
from .kafka_clients import TIMEOUT_MS, Consumer, OutOfRange, Producer
from .kafka_settings import Location
from .protocol import Record, StoredSnapshot, Unavailable

CHUNK_BYTES = 512 * 1024
HEADER = struct.Struct(">16sqII")
"""Before each chunk: an id of this writing, the snapshot's offset, the chunk's index, and their count."""
_WINDOW = 4


class _Chunk(NamedTuple):
    position: int
    writing: bytes
    offset: int
    number: int
    of: int
    data: bytes


class SnapshotTopic:
    def __init__(self, location: Location, admin: Admin) -> None:
        self.topic, self._location, self._admin = f"{location.topic}.snapshots", location, admin
        # Its own producer, so that no heartbeat queues behind a snapshot.
        self._producer = Producer(location)

    def put(self, offset: int, data: bytes) -> None:
        starts, writing = range(0, len(data) or 1, CHUNK_BYTES), uuid.uuid4().bytes
        try:
            for number, start in enumerate(starts):
                header = HEADER.pack(writing, offset, number, len(starts))
                self._producer.send(self.topic, [header + data[start : start + CHUNK_BYTES]])
        finally:
            self._producer.close()

    def newest_first(self) -> Iterator[StoredSnapshot]:
        """Two nodes may write at once, so chunks are gathered by the id of their writing."""
        gathering: dict[bytes, dict[int, bytes]] = {}
        for chunk in self._backwards():
            if chunk.number == chunk.of - 1:
                gathering[chunk.writing] = {}
            if chunk.writing in gathering:
                gathering[chunk.writing][chunk.number] = chunk.data
            if chunk.number == 0:
                parts = gathering.pop(chunk.writing, {})
                whole = len(parts) == chunk.of
                yield StoredSnapshot(chunk.offset, b"".join(parts[i] for i in sorted(parts)) if whole else None)

    def trim(self, start: int) -> None:
        kept = self._admin.bounds(self.topic).stop
        for chunk in self._backwards():
            if chunk.offset >= start:
                kept = chunk.position
        self._admin.delete_before(self.topic, kept)

    def _backwards(self) -> Iterator[_Chunk]:
        bounds, consumer = (
            self._admin.bounds(self.topic),
            Consumer(self._location, self.topic, self.topic, wait_ms=10),
        )
        try:
            for stop in range(bounds.stop, bounds.start, -_WINDOW):
                for record in reversed(self._read(consumer, max(stop - _WINDOW, bounds.start), stop)):
                    if len(record.data) >= HEADER.size:
                        writing, offset, number, of = HEADER.unpack_from(record.data)
                        yield _Chunk(record.offset, writing, offset, number, of, record.data[HEADER.size :])
        except OutOfRange:
            return  # trimmed meanwhile
        finally:
            consumer.close()

    def _read(self, consumer: Consumer, start: int, stop: int) -> list[Record]:
        records: list[Record] = []
        while start < stop:
            if not (found := consumer.fetch(start, TIMEOUT_MS / 1000)):
                raise Unavailable(f"no answer from Kafka for the topic {self.topic}")
            records += [record for record in found if record.offset < stop]
            start = found[-1].offset + 1
        return records
