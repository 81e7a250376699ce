"""Snapshots in a topic of their own, in chunks that fit a Kafka record. Every release reads and writes this format."""

import struct
import uuid
from collections.abc import Iterator, Sequence

from .kafka_admin import Admin, TopicFacts
from .kafka_clients import Consumer, Producer
from .kafka_settings import Location
from .kafka_topics import Topics
from .protocol import LAST_POSITION, Blob, Finding, NoStore, Section, Stored

CHUNK_BYTES = 512 * 1024
HEADER = struct.Struct(">16sqII")
"""Before each chunk: an id of this write, the snapshot's offset, the chunk's index, and their count."""
_WINDOW = 4
"""How many chunks are read at a time, going backwards."""


class SnapshotTopic:
    def __init__(self, location: Location, admin: Admin) -> None:
        self._topic, self._admin = location.topic_of(Section.SNAPSHOTS), admin
        self._topics = Topics(admin, location.servers[0])
        self._producer, self._consumer = Producer(location), Consumer(location, self._topic, self._topic, wait_ms=10)

    def create(self) -> None:
        self._topics.create_missing([self._topic])

    def require(self) -> None:
        self._describe()

    def _describe(self) -> TopicFacts:
        if (facts := self._admin.describe(self._topic)) is None:
            raise NoStore(Section.SNAPSHOTS, self._topic)
        return facts

    def inspect(self) -> Sequence[Finding]:
        return list(self._topics.inspect(self._topic, self._describe()))

    def put(self, blobs: Sequence[Blob]) -> None:
        for name, data, _ in blobs:
            starts, write_id = range(0, len(data) or 1, CHUNK_BYTES), uuid.uuid4().bytes
            for number, start in enumerate(starts):
                header = HEADER.pack(write_id, int(name), number, len(starts))
                self._producer.send(self._topic, [header + data[start : start + CHUNK_BYTES]])

    def newest_first(self, group: str = "", after: int = -1, before: int = LAST_POSITION) -> Iterator[Stored]:
        """Two nodes may write at once, so chunks are gathered by the id of their write. The last chunk comes first."""
        self.require()
        gathering: dict[bytes, dict[int, bytes]] = {}
        bounds = self._admin.bounds(self._topic)
        offsets = range(max(bounds.start, after + 1), min(bounds.stop, before))
        for record in self._consumer.backwards(offsets, _WINDOW):
            if len(record.data) < HEADER.size:
                continue
            write_id, offset, number, count = HEADER.unpack_from(record.data)
            if number == count - 1:
                gathering[write_id] = {}
            if write_id in gathering:
                gathering[write_id][number] = record.data[HEADER.size :]
            if number == 0:
                parts = gathering.pop(write_id, {})
                data = b"".join(parts[each] for each in sorted(parts)) if len(parts) == count else None
                size = len(data or b"")
                yield Stored(record.offset, time=record.time, name=str(offset), size=size, read=lambda data=data: data)

    def drop_before(self, position: int) -> None:
        self._admin.delete_before(self._topic, position)

    def close(self) -> None:
        self._producer.close()
        self._consumer.close()
