"""What a log's topics must be like: making them so, and finding where they are not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .kafka_admin import Admin, NotCreated, TopicFacts
from .kafka_records import missing_package
from .protocol import Finding, LogError, Retention

REQUIRED = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "message.timestamp.type": "LogAppendTime",
    "unclean.leader.election.enable": "false",
}
_AS_SENT = {"compression.type": "producer"}
"""Keeps the brokers from applying a codec of their own. It isn't required, since any installed codec can be read."""
_REPLICAS = 3


class Shape(NamedTuple):
    partitions: int = 1
    retention: Retention | None = None
    """The limits for all partitions together. A topic without them must lose nothing."""

    def configs(self, replicas: int) -> dict[str, str]:
        if self.retention is None:
            # With no second copy, only a flush makes an acknowledgement mean anything.
            durability = {"min.insync.replicas": "2"} if replicas > 1 else {"flush.messages": "1"}
            return REQUIRED | _AS_SENT | durability
        size, age = self.retention.size // self.partitions, self.retention.milliseconds
        # Kafka drops whole segments, and never the one that it is writing.
        limits = {"retention.bytes": size, "retention.ms": age, "segment.bytes": size // 8, "segment.ms": age // 8}
        return REQUIRED | _AS_SENT | {key: str(limit) for key, limit in limits.items()}


_LIKE_A_LOG = Shape()


class Topics:
    def __init__(self, admin: Admin, server: str) -> None:
        self._admin, self._server = admin, server

    def create_missing(self, topics: Sequence[str], shape: Shape = _LIKE_A_LOG) -> None:
        if not (missing := [topic for topic in topics if self._admin.glance_at(topic) is None]):
            return
        replicas = min(self._admin.brokers(), _REPLICAS)
        refusals: dict[str, NotCreated] = {}
        for topic in missing:
            try:
                self._admin.create(topic, shape.partitions, replicas, shape.configs(replicas))
            except NotCreated as refusal:
                if self._admin.describe(topic) is None:  # an administrator may have made it a moment ago
                    refusals[topic] = refusal
        if refusals:
            reasons = "; ".join(dict.fromkeys(map(str, refusals.values())))
            commands = " && ".join(self._create_command(topic, shape, replicas) for topic in refusals)
            raise LogError(
                f"cannot create {' and '.join(refusals)}: {reasons}. "
                f"Run `peerfold init` again once that is mended, or once an administrator has run: {commands}"
            )

    def inspect(self, topic: str, facts: TopicFacts) -> Iterator[Finding]:
        if facts.partitions != 1:
            fix = "partitions can't be removed, so run `peerfold init` on a new topic"
            yield Finding(f"{topic} has {facts.partitions} partitions, and order needs exactly one ({fix})", fatal=True)
        yield from self.inspect_durability(topic, facts)

    def inspect_durability(self, topic: str, facts: TopicFacts) -> Iterator[Finding]:
        if not (configs := self._admin.configs(topic)):
            yield Finding(f"the settings of {topic} can't be read (grant DescribeConfigs on it)", fatal=True)
            return
        yield from self._wrong_settings(topic, configs, facts.replicas)
        yield from _unreported_settings(topic, configs, facts.replicas)
        if facts.replicas < _REPLICAS:
            copies = "1 replica" if facts.replicas == 1 else f"{facts.replicas} replicas"
            yield Finding(f"{topic} has {copies}; it takes {_REPLICAS} to ride out the loss of a broker", fatal=False)

    def _wrong_settings(self, topic: str, configs: Mapping[str, str], replicas: int) -> Iterator[Finding]:
        if wrong := {key: value for key, value in REQUIRED.items() if key in configs and configs[key] != value}:
            found = ", ".join(f"{key}={configs[key]}" for key in wrong)
            yield Finding(f"{topic} has {found} (run: {self._alter_command(topic, wrong)})", fatal=True)
        if replicas > 1 and "min.insync.replicas" in configs and int(configs["min.insync.replicas"]) < 2:
            fix = self._alter_command(topic, {"min.insync.replicas": "2"})
            yield Finding(f"{topic} acknowledges entries that only one broker has (run: {fix})", fatal=True)
        if package := missing_package(codec := configs.get("compression.type")):
            fix = f"run `pip install {package}` on every machine, or: {self._alter_command(topic, _AS_SENT)}"
            yield Finding(f"{topic} has compression.type={codec}, which can't be read here ({fix})", fatal=True)

    def _create_command(self, topic: str, shape: Shape, replicas: int) -> str:
        settings = " ".join(f"--config {key}={value}" for key, value in shape.configs(replicas).items())
        counts = f"--partitions {shape.partitions} --replication-factor {replicas}"
        return f"kafka-topics.sh --bootstrap-server {self._server} --create --topic {topic} {counts} {settings}"

    def _alter_command(self, topic: str, configs: Mapping[str, str]) -> str:
        settings = ",".join(f"{key}={value}" for key, value in configs.items())
        return f"kafka-configs.sh --bootstrap-server {self._server} --alter --topic {topic} --add-config {settings}"


def _unreported_settings(topic: str, configs: Mapping[str, str], replicas: int) -> Iterator[Finding]:
    """Other makes of broker lack some. Redpanda, for one, replicates by Raft and has no set of in-sync replicas."""
    expected = [*REQUIRED, "min.insync.replicas"] if replicas > 1 else REQUIRED
    if unreported := [key for key in expected if key not in configs]:
        advice = "make sure that these brokers keep every entry that they acknowledge"
        yield Finding(f"{topic} has no {' or '.join(unreported)} to check; {advice}", fatal=False)
