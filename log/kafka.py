"""A log in one partition of a Kafka topic."""

import time
from collections.abc import Sequence

from .kafka_admin import Admin, TopicFacts
from .kafka_clients import Consumer, OutOfRange, Producer
from .kafka_settings import parse_address
from .kafka_snapshots import SnapshotTopic
from .kafka_store import StoreTopic
from .kafka_topics import Topics
from .protocol import Diverged, Finding, LogError, Record, Section, Store, Trimmed, check_trim

_SILENCE_SECONDS = 0.1
_RECHECK_SECONDS = 5.0


class KafkaLog:
    def __init__(self, address: str) -> None:
        self.address, location = address, parse_address(address)
        self._topic, self._server = location.topic, location.servers[0]
        self._admin, self._producer = Admin(location), Producer(location)
        self._consumer = Consumer(location, self._topic, address)
        self._location, self._snapshots = location, location.topic_of(Section.SNAPSHOTS)
        self._topics = Topics(self._admin, self._server)
        self._topic_id: str | None = None
        self._last: Record | None = None
        self._heard_at = self._checked_at = 0.0

    def create(self) -> None:
        self._topics.create_missing([self._topic, self._snapshots])

    def inspect(self) -> Sequence[Finding]:
        findings = list(self._topics.inspect(self._topic, self._describe(self._topic)))
        if (facts := self._admin.describe(self._snapshots)) is None:
            return [*findings, Finding(f"{self._snapshots} is missing (`peerfold init` makes it)", fatal=True)]
        return [*findings, *self._topics.inspect(self._snapshots, facts)]

    def _describe(self, topic: str) -> TopicFacts:
        facts = self._admin.describe(topic)
        if facts is None:
            raise LogError(f"there is no topic {topic} at {self._server}; `peerfold init` makes it")
        return facts

    def identity(self) -> str:
        self._topic_id = self._topic_id or self._describe(self._topic).id
        return self._topic_id

    def bounds(self) -> range:
        self.identity()
        return self._admin.bounds(self._topic)

    def append(self, entries: Sequence[bytes]) -> int:
        self.identity()
        return self._producer.send(self._topic, entries)

    def read(self, offset: int, timeout: float) -> Sequence[Record]:
        self.identity()
        try:
            records = self._fetch(offset, timeout)
        except OutOfRange:
            self._last = None
            self._check_same_topic()
            bounds = self.bounds()
            if offset < bounds.start:
                raise Trimmed(self.address, offset, bounds.start) from None
            if offset > bounds.stop:
                raise Diverged(self.address, f"it ends at offset {bounds.stop}, before {offset}") from None
            return ()
        # The client fetches by name, and would read on in a new topic of that name. Deleting a topic and making it
        # again interrupts the records, so its id is checked after every pause, and now and then besides.
        now = time.monotonic()
        follows_a_pause = bool(records) and now - self._heard_at > _SILENCE_SECONDS
        if follows_a_pause or now - self._checked_at > _RECHECK_SECONDS:
            self._check_same_topic()
        if records:
            self._heard_at, self._last = now, records[-1]
            if records[-1].offset != offset + len(records) - 1:
                raise Diverged(self.address, f"offsets are missing between {offset} and {records[-1].offset}")
        return records

    def _fetch(self, offset: int, timeout: float) -> list[Record]:
        """The client notices a truncation only if it reads on. So after a seek, the last record is checked again."""
        last = self._last
        if last is None or last.offset != offset - 1 or self._consumer.stands_at(offset):
            return self._consumer.fetch(offset, timeout)
        if not (records := self._consumer.fetch(last.offset, timeout)):
            return []
        if records[0] != last:
            raise Diverged(self.address, f"the entry at offset {last.offset} has changed")
        return records[1:] or self._consumer.fetch(offset, timeout)

    def _check_same_topic(self) -> None:
        facts = self._admin.describe(self._topic)
        if facts is None:
            raise Diverged(self.address, "its topic has been deleted")
        if facts.id != self._topic_id:
            raise Diverged(self.address, "its topic has a new id")
        self._checked_at = time.monotonic()

    def reopened(self) -> "KafkaLog":
        return KafkaLog(self.address)

    def store(self, section: Section) -> Store:
        if section is Section.SNAPSHOTS:
            return SnapshotTopic(self._location, self._admin)
        return StoreTopic(self._location, section)

    def trim(self, start: int) -> None:
        check_trim(self, start)
        self._admin.delete_before(self._topic, start)

    def close(self) -> None:
        for client in self._producer, self._consumer, self._admin:
            client.close()
