"""The one place that touches kafka-python: its three clients, typed, with its errors made ours."""

import importlib
import logging
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from .kafka_settings import Location, security_settings
from .protocol import BATCH, Diverged, LogError, OutcomeUnknown, Record, Unavailable

kafka: Any = importlib.import_module("kafka")  # it ships no types
_errors: Any = importlib.import_module("kafka.errors")
_admin: Any = importlib.import_module("kafka.admin")

# At DEBUG the clients log their settings, passwords included.
for _name in "kafka.admin.client", "kafka.consumer.group", "kafka.producer.kafka":
    logging.getLogger(_name).addFilter(lambda record: record.levelno > logging.DEBUG)

T = TypeVar("T")

TIMEOUT_MS = 4000
_PAUSE_SECONDS = 0.1
_DOUBTS = 20
_EARLIEST, _LATEST = -2, -1


class OutOfRange(Exception):
    """The topic has no such offset."""


class TopicFacts(NamedTuple):
    id: str
    partitions: int
    replicas: int


class _ConnectionFailures(logging.Handler):
    """A client that cannot connect ends in a bare timeout. Only its logging tells of a wrong password."""

    def __init__(self) -> None:
        super().__init__()
        self.last: Exception | None = None
        self.hung_up = False

    def emit(self, record: logging.LogRecord) -> None:
        causes = [each for each in record.args or () if isinstance(each, Exception)]
        self.hung_up |= any("socket disconnected" in str(cause) for cause in causes)
        if causes and not _is_refusal(self.last):
            self.last = causes[0]


def _is_refusal(error: Exception | None) -> bool:
    signs = "Authoriz", "Authenticat", "SaslMechanism", "CERTIFICATE", "TooLarge"
    return any(sign in f"{type(error).__name__} {error}" for sign in signs)


class _Client:
    """Made on first use, and again after a failure: one refusal can leave a client broken for good."""

    def __init__(self, location: Location, kind: Any, **settings: object) -> None:
        self._servers, self._kind = ",".join(location.servers), kind
        self._settings: dict[str, object] = {
            "bootstrap_servers": location.servers,
            "client_id": "peerfold",
            "bootstrap_timeout_ms": TIMEOUT_MS,
            "request_timeout_ms": TIMEOUT_MS,
            # Well below any lease, so that all nodes are back soon after the brokers are.
            "reconnect_backoff_max_ms": 200,
            **security_settings(),
            **settings,
        }
        self._client: Any = None
        self._lock = threading.RLock()

    @contextmanager
    def _using(self, failure: type[Unavailable] = Unavailable) -> Generator[Any]:
        with self._lock:
            if self._client is None:
                self._client = self._connect()
            try:
                yield self._client
            except (_errors.KafkaError, OSError) as error:
                self.close()
                raise self._translate(error, failure) from None

    def _connect(self) -> Any:
        networks: list[Any] = []

        def network(**settings: object) -> Any:
            networks.append(self._kind.DEFAULT_CONFIG["kafka_client"](**settings))
            return networks[0]

        failures, logger = _ConnectionFailures(), logging.getLogger("kafka.net")
        logger.addHandler(failures)
        try:
            return self._kind(**self._settings, kafka_client=network)
        except (_errors.KafkaError, OSError) as error:
            # Its thread and sockets would stay, and in a long outage pile up.
            for each in networks:
                each.close()
            # Over TLS the client drops the broker's refusal if that arrives together with the hanging up.
            if failures.hung_up and "sasl_mechanism" in self._settings and not _is_refusal(failures.last):
                advice = "check the user name and password, and that this port speaks SASL"
                raise Unavailable(f"Kafka at {self._servers} hung up during authentication: {advice}") from None
            raise self._translate(failures.last if _is_refusal(failures.last) else error, Unavailable) from None
        finally:
            logger.removeHandler(failures)

    def _translate(self, error: Exception | None, failure: type[Unavailable]) -> LogError:
        if isinstance(error, _errors.KafkaTimeoutError):
            return failure(
                f"no answer from Kafka at {self._servers} within {TIMEOUT_MS // 1000} s: check the address, "
                "that a broker is up, and the TLS and SASL settings"
            )
        kind = LogError if _is_refusal(error) else failure
        return kind(f"Kafka at {self._servers}: {str(error) or type(error).__name__}")

    def close(self) -> None:
        with self._lock:
            client, self._client = self._client, None
            if client is not None:
                with suppress(_errors.KafkaError, OSError):
                    self._close(client)

    def _close(self, client: Any) -> None:
        client.close()


class Admin(_Client):
    def __init__(self, location: Location) -> None:
        super().__init__(location, kafka.KafkaAdminClient)

    def _ask(self, question: Callable[[Any], T]) -> T:
        """After a failover the first answers may be stale, so a failure that is no timeout is tried again."""
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while True:
            try:
                with self._using() as admin:
                    return question(admin)
            except Unavailable:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(_PAUSE_SECONDS)

    def _look_up(self, question: Callable[[Any], T]) -> T:
        """Any broker may answer, and learns of a topic late if either is new. So an empty answer must persist."""
        for _ in range(_DOUBTS):
            if answer := self._ask(question):
                return answer
            time.sleep(_PAUSE_SECONDS)
        return self._ask(question)

    def brokers(self) -> int:
        return self._ask(lambda admin: len(admin.describe_cluster()["brokers"]))

    def create(self, topic: str, replicas: int, configs: Mapping[str, str]) -> None:
        def create(admin: Any) -> None:
            with suppress(_errors.TopicAlreadyExistsError):
                admin.create_topics({topic: {"num_partitions": 1, "replication_factor": replicas, "configs": configs}})
            admin.wait_for_topics([topic])

        self._ask(create)

    def describe(self, topic: str) -> TopicFacts | None:
        def describe(admin: Any) -> TopicFacts | None:
            [found] = admin.describe_topics([topic])
            if found["error_code"] == _errors.UnknownTopicOrPartitionError.errno:
                return None
            if found["error_code"]:
                raise _errors.for_code(found["error_code"])(topic)
            partitions = found["partitions"]
            return TopicFacts(str(found["topic_id"]), len(partitions), len(partitions[0]["replica_nodes"]))

        return self._look_up(describe)

    def configs(self, topic: str) -> dict[str, str]:
        """Empty if they may not be read."""

        def configs(admin: Any) -> dict[str, str]:
            found = admin.describe_configs([_admin.ConfigResource("topic", topic)], config_filter="all")
            return {key: entry["value"] for key, entry in found.get("topic", {}).get(topic, {}).items()}

        return self._look_up(configs)

    def bounds(self, topic: str) -> range:
        partition = kafka.TopicPartition(topic, 0)

        def offset(end: int) -> int:
            return self._ask(lambda admin: admin.list_partition_offsets({partition: end})[partition].offset)

        return range(offset(_EARLIEST), offset(_LATEST))

    def delete_before(self, topic: str, start: int) -> None:
        if start > 0:  # to Kafka, -1 means everything
            self._ask(lambda admin: admin.delete_records({kafka.TopicPartition(topic, 0): start}))


class Producer(_Client):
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

    def send(self, topic: str, values: Sequence[bytes]) -> int:
        with self._using(OutcomeUnknown) as producer:
            answers = [producer.send(topic, value, partition=0) for value in values]
            return [answer.get(TIMEOUT_MS / 1000 + 2) for answer in answers][-1].offset

    def _close(self, client: Any) -> None:
        try:
            client.close(timeout=0)
        finally:
            client._sender.force_close()  # with records unanswered, `close` raises before it gets to this


class Consumer(_Client):
    """Of one topic's only partition, in no group."""

    def __init__(self, location: Location, topic: str, address: str, wait_ms: int = 500) -> None:
        super().__init__(
            location,
            kafka.KafkaConsumer,
            group_id=None,
            enable_auto_commit=False,
            # Any other policy skips or repeats entries without a word.
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            max_poll_records=BATCH,
            fetch_max_wait_ms=wait_ms,
            # `poll` sleeps this long between two fetches whenever its caller was slower than the network.
            retry_backoff_ms=10,
            max_partition_fetch_bytes=4 << 20,
            metrics_enabled=False,
        )
        self._partition, self._address = kafka.TopicPartition(topic, 0), address
        self._position: int | None = None

    def stands_at(self, offset: int) -> bool:
        return self._client is not None and self._position == offset

    def fetch(self, offset: int, timeout: float) -> list[Record]:
        must_seek = not self.stands_at(offset)
        with self._using() as consumer:
            if must_seek:
                consumer.assign([self._partition])
                consumer.seek(self._partition, offset)
            self._position = None
            try:
                found: Sequence[Any] = consumer.poll(int(timeout * 1000)).get(self._partition, ())
            except _errors.LogTruncationError:
                raise Diverged(self._address, f"a new leader lacks entries before offset {offset}") from None
            except _errors.OffsetOutOfRangeError:
                raise OutOfRange from None
            self._position = found[-1].offset + 1 if found else offset
            return [Record(each.offset, each.timestamp, each.value or b"") for each in found]
