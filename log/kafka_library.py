"""The parts of kafka-python that peerfold uses. It ships no types, so they are named here once, as `Any`."""

import logging
from importlib import import_module
from typing import Any

kafka: Any = import_module("kafka")
errors: Any = import_module("kafka.errors")
codecs: Any = import_module("kafka.codec")
_crc32c: Any = import_module("google_crc32c")

ConfigResource: Any = import_module("kafka.admin").ConfigResource
Future: Any = import_module("kafka.future").Future
KafkaConnectionManager: Any = import_module("kafka.net.manager").KafkaConnectionManager
KafkaNetClient: Any = import_module("kafka.net.compat").KafkaNetClient
NetworkSelector: Any = import_module("kafka.net.selector").NetworkSelector
PartitionRecords: Any = import_module("kafka.consumer.fetcher").Fetcher.PartitionRecords
AbstractTokenProvider: Any = import_module("kafka.net.sasl.oauth").AbstractTokenProvider

CreateTopicsRequest: Any = import_module("kafka.protocol.admin").CreateTopicsRequest
DescribeClusterRequest: Any = import_module("kafka.protocol.admin").DescribeClusterRequest
MetadataRequest: Any = import_module("kafka.protocol.metadata").MetadataRequest


def _checksum(data: memoryview) -> int:
    return _crc32c.value(bytes(data))


# The library's own checksum is in Python, and takes 150 ms a MiB. The C package that it would use is under the LGPL.
_records: Any = import_module("kafka.record.default_records")
_records.calc_crc32c = _checksum

# At DEBUG these log a client's settings or its requests, with the passwords and tokens in them.
for _name in "admin.client", "consumer.group", "producer.kafka", "net.connection", "protocol.parser":
    logging.getLogger(f"kafka.{_name}").addFilter(lambda record: record.levelno > logging.DEBUG)
