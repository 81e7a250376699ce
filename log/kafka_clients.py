"""kafka-python's producer and consumer, typed, with its errors made ours."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .kafka_failures import Access, Translator
from .kafka_library import errors, kafka
from .kafka_network import Network
from .kafka_records import EveryOffset
from .kafka_settings import Location, parse_extensions, security_settings
from .kafka_tokens import TokenFile
from .protocol import BATCH, Diverged, LogError, OutcomeUnknown, Record, Unavailable

TIMEOUT_MS = 4000


class OutOfRange(Exception):
    """The topic has no such offset."""


def _library_settings(security: dict[str, str]) -> dict[str, object]:
    settings: dict[str, object] = {**security}
    settings.pop("sasl_extensions", None)
    if settings.pop("sasl_token_file", None):
        extensions = parse_extensions(security.get("sasl_extensions", ""))
        settings["sasl_oauth_token_provider"] = TokenFile(Path(security["sasl_token_file"]), extensions)
    return settings


class Client:
    """One of the library's clients. It is made on first use, and again after a failure, which can break it for good."""

    def __init__(self, location: Location, kind: Any, **settings: object) -> None:
        security = security_settings()
        self._kind = kind
        self._settings: dict[str, object] = {
            "bootstrap_servers": location.servers,
            "client_id": "peerfold",
            "bootstrap_timeout_ms": TIMEOUT_MS,
            "request_timeout_ms": TIMEOUT_MS,
            # Well below any lease, so that all nodes are back soon after the brokers are.
            "reconnect_backoff_max_ms": 200,
            **_library_settings(security),
            **settings,
        }
        self._translator = Translator(
            servers=",".join(location.servers), sasl_mechanism=security.get("sasl_mechanism"), timeout_ms=TIMEOUT_MS
        )
        self._client: Any = None
        self._network: Any = None
        self._lock = threading.RLock()

    @contextmanager
    def _using(self, needs: Access | None, failure: type[Unavailable] = Unavailable) -> Generator[Any]:
        with self._lock:
            if self._client is None:
                self._client = self._connect()
            try:
                yield self._client
            except (errors.KafkaError, OSError) as error:
                self._network.connections.demote_last_broker()
                self.close()
                raise self._translator.of_request(error, needs, failure) from None

    def _connect(self) -> Any:
        def network(**settings: object) -> Network:
            self._network = Network(**settings)
            return self._network

        try:
            return self._kind(**self._settings, kafka_client=network)
        except (errors.KafkaError, OSError) as error:
            # Its thread and sockets would stay, and in a long outage pile up.
            if self._network is not None:
                self._network.close()
            self._network = None
            raise self._translator.of_connecting(error) from None

    def close(self) -> None:
        with self._lock:
            client, self._client, self._network = self._client, None, None
            if client is not None:
                with suppress(errors.KafkaError, OSError):
                    self._close(client)

    def _close(self, client: Any) -> None:
        client.close()


class Producer(Client):
    def __init__(self, location: Location) -> None:
        super().__init__(
            location,
            kafka.KafkaProducer,
            enable_idempotence=True,
            acks="all",
            allow_auto_create_topics=False,
            max_block_ms=TIMEOUT_MS,
            delivery_timeout_ms=TIMEOUT_MS + 1000,
            metrics_enabled=False,
        )

    def send(self, topic: str, values: Sequence[bytes], partition: int = 0) -> int:
        """Returns the offset of the last value."""
        with self._using(Access("Write", topic), OutcomeUnknown) as producer:
            answers = [producer.send(topic, value, partition=partition) for value in values]
            written = [answer.get(TIMEOUT_MS / 1000 + 2) for answer in answers]
            return written[-1].offset

    def _close(self, client: Any) -> None:
        try:
            client.close(timeout=0)
        finally:
            client._sender.force_close()  # with records unanswered, `close` raises before it gets to this


class Consumer(Client):
    """It reads one partition at a time, and is in no consumer group."""

    def __init__(
        self, location: Location, topic: str, address: str, wait_ms: int = 500, fetch_bytes: int = 4 << 20
    ) -> None:
        super().__init__(
            location,
            kafka.KafkaConsumer,
            group_id=None,
            enable_auto_commit=False,
            # Any other policy skips or repeats entries without a word.
            auto_offset_reset="none",
            # Otherwise anyone's open transaction would hold back every heartbeat.
            isolation_level="read_uncommitted",
            allow_auto_create_topics=False,
            max_poll_records=BATCH,
            fetch_max_wait_ms=wait_ms,
            # `poll` sleeps this long between two fetches whenever its caller was slower than the network.
            retry_backoff_ms=10,
            max_partition_fetch_bytes=fetch_bytes,
            metrics_enabled=False,
        )
        self._partition, self._address = kafka.TopicPartition(topic, 0), address
        self._position: int | None = None

    def _connect(self) -> Any:
        consumer = super()._connect()
        consumer._fetcher.PartitionRecords = EveryOffset
        return consumer

    def stands_at(self, offset: int) -> bool:
        return self._client is not None and self._position == offset

    def fetch(self, offset: int, timeout: float, partition: int = 0) -> list[Record]:
        must_seek = not self.stands_at(offset) or partition != self._partition.partition
        self._partition = self._partition._replace(partition=partition)
        with self._using(Access("Read", self._partition.topic)) as consumer:
            if must_seek:
                consumer.assign([self._partition])
                consumer.seek(self._partition, offset)
            self._position = None
            try:
                records: list[Record] = consumer.poll(int(timeout * 1000)).get(self._partition, [])
            except errors.LogTruncationError:
                raise Diverged(self._address, f"a new leader lacks entries before offset {offset}") from None
            except errors.OffsetOutOfRangeError:
                raise OutOfRange from None
            except LogError:
                self.close()  # or it would pass over the batch that it could not read
                raise
            self._position = records[-1].offset + 1 if records else offset
            return records

    def read_from(self, offset: int, partition: int = 0) -> list[Record]:
        """At least the record at this offset, which the partition is known to have had."""
        if not (records := self.fetch(offset, TIMEOUT_MS / 1000, partition)):
            raise Unavailable(f"no answer from Kafka for the topic {self._partition.topic}")
        return records

    def backwards(self, offsets: range, window: int, partition: int = 0) -> Iterator[Record]:
        """Kafka reads only forwards, so this goes by windows of so many records. It ends at any that are gone."""
        with suppress(OutOfRange):
            for stop in range(offsets.stop, offsets.start, -window):
                start, records = max(stop - window, offsets.start), list[Record]()
                while start + len(records) < stop:
                    records += self.read_from(start + len(records), partition)
                yield from reversed(records[: stop - start])
