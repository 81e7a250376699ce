"""Code, output or the index in a topic of its own.

Kafka can't look a record up, so to find a blob is to read its partition backwards. Two things keep that short. Groups
are dealt out over several pairs of partitions. And the first of a pair only lists the blobs, with the data of small
ones, while the second has the chunks of the large ones.
"""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, cast

import msgpack

from .kafka_admin import Admin, TopicFacts
from .kafka_clients import Consumer, OutOfRange, Producer
from .kafka_settings import Location
from .kafka_topics import Shape, Topics
from .protocol import LAST_POSITION, RETENTION, Blob, Finding, LogError, NoStore, Record, Section, Stored

CHUNK_BYTES = 256 * 1024
"""It is small enough for a laptop with a slow link to send within a request's timeout."""
_WINDOW = 1000
"""How many records of a list are read at a time, going backwards."""


class _Layout(NamedTuple):
    pairs: int
    small: int
    """A blob of at most this many bytes is kept in the list itself."""


_LAYOUTS = {
    Section.CODE: _Layout(pairs=1, small=0),
    Section.OUTPUT: _Layout(pairs=8, small=4096),
    Section.INDEX: _Layout(pairs=1, small=4096),
}


class _Listed(NamedTuple):
    """A record in the first partition of a pair, as msgpack."""

    group: str
    name: str
    size: int
    small: bytes
    chunks: Sequence[int]
    """The offsets of a large blob's chunks in the second partition."""


def _parse(record: Record) -> _Listed | None:
    """Returns None for a record that peerfold has not written."""
    try:
        fields = msgpack.unpackb(record.data)
    except ValueError:
        return None
    match fields:
        case [str(group), str(name), int(size), bytes(small), [*chunks]]:
            offsets = cast("list[object]", chunks)
            if all(type(offset) is int and 0 <= offset < 2**63 for offset in offsets):
                return _Listed(group=group, name=name, size=size, small=small, chunks=cast("list[int]", offsets))
        case _:
            pass
    return None


class StoreTopic:
    def __init__(self, location: Location, section: Section) -> None:
        self._section, self._topic, self._layout = section, location.topic_of(section), _LAYOUTS[section]
        self._shape = Shape(partitions=2 * self._layout.pairs, retention=RETENTION.get(section))
        # It has its own clients, so that no heartbeat queues behind it.
        self._admin, self._producer = Admin(location), Producer(location)
        self._consumer = Consumer(location, self._topic, self._topic, wait_ms=10, fetch_bytes=CHUNK_BYTES)
        self._topics = Topics(self._admin, location.servers[0])
        self._read_ahead: dict[tuple[int, int], bytes] = {}
        """The chunks that came with the last one that was fetched, by partition and offset."""

    def create(self) -> None:
        self._topics.create_missing([self._topic], self._shape)

    @cached_property
    def _facts(self) -> TopicFacts:
        if (facts := self._admin.describe(self._topic)) is None:
            raise NoStore(self._section, self._topic)
        if facts.partitions < self._shape.partitions:
            fix = f"kafka-topics.sh --alter --topic {self._topic} --partitions {self._shape.partitions}"
            raise LogError(f"{self._topic} needs {self._shape.partitions} partitions (run: {fix})")
        return facts

    def require(self) -> None:
        _ = self._facts

    def inspect(self) -> Sequence[Finding]:
        self.require()
        return () if self._shape.retention else list(self._topics.inspect_durability(self._topic, self._facts))

    def _list_of(self, group: str) -> int:
        """The partition that lists the group's blobs. The next one has their chunks."""
        return 2 * (zlib.crc32(group.encode()) % self._layout.pairs)

    def put(self, blobs: Sequence[Blob]) -> None:
        self.require()
        records: dict[int, list[bytes]] = {}
        for name, data, group in blobs:
            partition = self._list_of(group)
            small, large = (data, b"") if len(data) <= self._layout.small else (b"", data)
            chunks = [large[start : start + CHUNK_BYTES] for start in range(0, len(large), CHUNK_BYTES)]
            offsets = [self._producer.send(self._topic, [chunk], partition + 1) for chunk in chunks]
            listed = _Listed(group=group, name=name, size=len(data), small=small, chunks=offsets)
            records.setdefault(partition, []).append(msgpack.packb(listed))
        for partition, values in records.items():
            self._producer.send(self._topic, values, partition)

    def _backwards(self, group: str, after: int = -1, before: int = LAST_POSITION) -> Iterator[tuple[Record, _Listed]]:
        self.require()
        bounds = self._admin.bounds(self._topic, partition := self._list_of(group))
        offsets = range(max(bounds.start, after + 1), min(bounds.stop, before))
        for record in self._consumer.backwards(offsets, _WINDOW, partition):
            if listed := _parse(record):
                yield record, listed

    def newest_first(self, group: str = "", after: int = -1, before: int = LAST_POSITION) -> Iterator[Stored]:
        for record, listed in self._backwards(group, after, before):
            read = partial(self._read, listed)
            yield Stored(
                position=record.offset,
                time=record.time,
                name=listed.name,
                size=listed.size,
                read=read,
                group=listed.group,
            )

    def _read(self, listed: _Listed) -> bytes | None:
        partition = self._list_of(listed.group) + 1
        try:
            return listed.small + b"".join(self._chunk(partition, offset) for offset in listed.chunks)
        except OutOfRange:
            return None

    def _chunk(self, partition: int, offset: int) -> bytes:
        if (partition, offset) not in self._read_ahead:
            records = self._consumer.read_from(offset, partition)
            self._read_ahead = {(partition, record.offset): record.data for record in records}
        return self._read_ahead.get((partition, offset), b"")

    def drop_before(self, position: int) -> None:
        """Chunks after the last dropped one all stay. They may belong to a blob that is not listed yet."""
        kept, dropped = list[int](), list[int]()
        for record, listed in self._backwards(""):
            (dropped if record.offset < position else kept).extend(listed.chunks)
        partition = self._list_of("")
        self._admin.delete_before(self._topic, position, partition)
        after_dropped = max(dropped, default=-1) + 1
        self._admin.delete_before(self._topic, min([after_dropped, *kept]), partition + 1)

    def close(self) -> None:
        for client in self._producer, self._consumer, self._admin:
            client.close()
