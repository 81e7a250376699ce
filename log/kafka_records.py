"""From the batches that a broker sends to records, one for every offset."""

from collections.abc import Iterator
from typing import Any

from .kafka_library import PartitionRecords, codecs, errors
from .protocol import LogError, Record

_CODECS = {2: "snappy", 3: "lz4", 4: "zstd"}
"""Those that Python lacks, by their number in a batch."""
_PACKAGES = {"snappy": "python-snappy", "lz4": "lz4", "zstd": "zstandard"}


def missing_package(codec: str | None) -> str | None:
    """What must be installed here to read what a codec has compressed."""
    return _PACKAGES[codec] if codec in _PACKAGES and not getattr(codecs, f"has_{codec}")() else None


class EveryOffset(PartitionRecords):
    """The library leaves out the marker that ends a transaction, which makes a gap that looks like a loss.

    Here a marker is a record with no data, which the reducer rejects, and with the time that is stored in it.
    So it is the same for every reader. So are a transaction's own records, since none waits to see if it commits.
    """

    def _unpack_records(self, partition: Any, batches: Any, *_deserializers: object) -> Iterator[Record]:
        while (batch := batches.next_batch()) is not None:
            _check_readable(partition.topic, batch)
            # The fetcher reads on from these two, and checks them against a new leader's log.
            self.leader_epoch = batch.leader_epoch
            is_marker = batch.is_control_batch
            for record in batch:
                self.next_fetch_offset = record.offset + 1
                yield Record(record.offset, record.timestamp, b"" if is_marker else record.value or b"")
            self.next_fetch_offset = batch.next_offset
        self.drain()


def _check_readable(topic: str, batch: Any) -> None:
    if not batch.validate_crc():
        raise errors.CorruptRecordError(f"the checksum at offset {batch.base_offset} of {topic} is wrong")
    if package := missing_package(codec := _CODECS.get(batch.compression_type)):
        raise LogError(
            f"offset {batch.base_offset} of {topic} is compressed with {codec}: run `pip install {package}` wherever "
            "peerfold reads it. With compression.type=producer on the topic, brokers compress no new entries"
        )
