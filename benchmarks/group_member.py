"""One member of a kafka-python consumer group, which records when it gains and loses partitions."""

import json
import os
import signal
import sys
import time

from kafka import ConsumerRebalanceListener, KafkaConsumer

servers, topic, timeout_ms, path = sys.argv[1:]
record = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_APPEND)


class Recorder(ConsumerRebalanceListener):
    def note(self, event: str, partitions: list) -> None:
        lines = (json.dumps([time.monotonic(), event, each.partition, os.getpid()]) + "\n" for each in partitions)
        os.write(record, "".join(lines).encode())

    def on_partitions_assigned(self, assigned: list) -> None:
        self.note("gains", assigned)

    def on_partitions_revoked(self, revoked: list) -> None:
        self.note("loses", revoked)


stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
timeouts = {"session_timeout_ms": int(timeout_ms), "heartbeat_interval_ms": int(timeout_ms) // 5}
consumer = KafkaConsumer(bootstrap_servers=servers, group_id=topic, enable_auto_commit=False, **timeouts)
consumer.subscribe([topic], listener=Recorder())
while not stopping:
    consumer.poll(50)
consumer.close()
