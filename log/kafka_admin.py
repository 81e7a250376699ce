"""Questions about topics, and making and trimming them."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from .kafka_clients import Client
from .kafka_failures import Access
from .kafka_library import ConfigResource, DescribeClusterRequest, errors, kafka
from .kafka_settings import Location
from .protocol import Unavailable

T = TypeVar("T")

_PAUSE_SECONDS = 0.1
_RETRIES_IF_EMPTY = 20
_EARLIEST, _LATEST = -2, -1


class TopicFacts(NamedTuple):
    id: str
    partitions: int
    replicas: int


class NotCreated(Exception):
    """The brokers refuse to make a topic. The message says why."""


class Admin(Client):
    def __init__(self, location: Location) -> None:
        super().__init__(location, kafka.KafkaAdminClient)

    def _ask(self, question: Callable[[Any], T], needs: Access | None = None) -> T:
        """After a failover the first answers may be stale, so a failure that is no timeout is tried again."""
        deadline = time.monotonic() + self._translator.timeout_ms / 1000
        while True:
            try:
                with self._using(needs) as admin:
                    return question(admin)
            except Unavailable:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(_PAUSE_SECONDS)

    def brokers(self) -> int:
        """How many brokers there are. From Kafka 4 on, that includes those that are down."""

        def count(_: object) -> int:
            # The library's `describe_cluster` expects a field that only newer brokers send.
            request, connections = DescribeClusterRequest(include_fenced_brokers=True), self._network.connections
            try:
                listed = connections.run(connections.send, request).brokers
            except errors.IncompatibleBrokerVersion:
                listed = None
            return len(listed or connections.cluster.brokers())

        return self._ask(count)

    def create(self, topic: str, partitions: int, replicas: int, configs: Mapping[str, str]) -> None:
        """Raises `NotCreated`."""

        def create(admin: Any) -> None:
            options = {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}
            [result] = admin.create_topics({topic: options}, raise_errors=False)["topics"]
            error = errors.for_code(result["error_code"])
            if issubclass(error, errors.RetriableError):
                raise error(topic)
            if issubclass(error, errors.AuthorizationError):
                raise NotCreated("this user lacks the Create ACL")
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise NotCreated(result["error_message"] or error.__name__)
            admin.wait_for_topics([topic])

        self._ask(create)

    def describe(self, topic: str) -> TopicFacts | None:
        return _look_up(lambda: self.glance_at(topic))

    def glance_at(self, topic: str) -> TopicFacts | None:
        """Quicker than `describe` if there is no such topic, but it may miss a new one."""

        def describe(admin: Any) -> TopicFacts | None:
            [found] = admin.describe_topics([topic])
            if found["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                return None
            if found["error_code"]:
                raise errors.for_code(found["error_code"])(topic)
            partitions = found["partitions"]
            return TopicFacts(
                id=str(found["topic_id"]), partitions=len(partitions), replicas=len(partitions[0]["replica_nodes"])
            )

        # It needs only the Describe ACL. The advice names Read, which implies that, and which everyone needs anyway.
        return self._ask(describe, Access("Read", topic))

    def configs(self, topic: str) -> dict[str, str]:
        """The topic's settings. There are none if this user may not read them."""

        def configs(admin: Any) -> dict[str, str]:
            found = admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
            entries = found.get("topic", {}).get(topic, {})
            return {key: entry["value"] for key, entry in entries.items() if entry["value"] is not None}

        return _look_up(lambda: self._ask(configs))

    def bounds(self, topic: str, number: int = 0) -> range:
        partition = kafka.TopicPartition(topic, number)

        def offset(end: int) -> int:
            return self._ask(lambda admin: admin.list_partition_offsets({partition: end})[partition].offset)

        return range(offset(_EARLIEST), offset(_LATEST))

    def delete_before(self, topic: str, start: int, number: int = 0) -> None:
        if start > 0:  # to Kafka, -1 means everything
            partition = kafka.TopicPartition(topic, number)
            self._ask(lambda admin: admin.delete_records({partition: start}), Access("Delete", topic))


def _look_up(question: Callable[[], T]) -> T:
    """Ask again for a while if the answer is empty. The broker that answers may not have heard of a topic yet."""
    for _ in range(_RETRIES_IF_EMPTY):
        if answer := question():
            return answer
        time.sleep(_PAUSE_SECONDS)
    return question()
