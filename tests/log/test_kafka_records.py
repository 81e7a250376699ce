"""Records as brokers and other producers may leave them: compressed, in transactions, or with gaps."""

from contextlib import closing

import google_crc32c
import pytest
from kafka import KafkaProducer
from kafka.admin import ConfigResource
from kafka.record import default_records

import peerfold
from peerfold.client import snapshots
from peerfold.log import kafka_library
from peerfold.log.address import open_log
from peerfold.log.kafka_topics import REQUIRED
from peerfold.log.protocol import Diverged, LogError, Unavailable

from support.cluster import Cluster, cli, wait_until


@pytest.fixture(autouse=True)
def no_codecs(monkeypatch):
    for codec in "lz4", "snappy", "zstd":
        monkeypatch.setattr(f"kafka.codec.has_{codec}", lambda: False)


@pytest.fixture
def log(managed_broker):
    with closing(open_log(managed_broker.new_address())) as opened:
        yield opened


def topic_of(log):
    return log.address.rpartition("/")[2]


def make_topics(broker, log, configs):
    options = {"num_partitions": 1, "replication_factor": 1, "configs": REQUIRED | configs}
    with broker.admin() as admin:
        admin.create_topics({topic_of(log): options, f"{topic_of(log)}.snapshots": options}, wait_for_metadata=True)


def refusals(log):
    return [finding.problem for finding in log.inspect() if finding.fatal]


def read_from(log, offset):
    records, end = [], log.bounds().stop
    while offset + len(records) < end:
        more = log.read(offset + len(records), 5)
        assert more
        records += more
    return records


def transact(broker, topic, value, *, commit):
    with closing(KafkaProducer(bootstrap_servers=broker.servers(), transactional_id=topic)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        marker = producer.send(topic, value, partition=0).get(10).offset + 1
        producer.commit_transaction() if commit else producer.abort_transaction()
    with closing(open_log(f"kafka://{broker.servers()}/{topic}")) as log:
        wait_until(lambda: marker in log.bounds(), "the marker is written")
    return marker


def test_the_codec_of_the_brokers_does_not_apply_to_a_new_log(log):
    assert peerfold.init(log)
    snapshots.put(log, 0, b"state")
    assert (refusals(log), list(snapshots.stored(log))) == ([], [(0, b"state")])


def test_init_names_a_codec_that_topics_inherit_and_its_advice_works(managed_broker, log):
    make_topics(managed_broker, log, {})
    with pytest.raises(LogError, match=r"compression.type=lz4.*`pip install lz4`.* compression.type=producer"):
        peerfold.init(log)
    topics = topic_of(log), f"{topic_of(log)}.snapshots"
    with managed_broker.admin() as admin:
        admin.alter_configs([ConfigResource("topic", topic, {"compression.type": "producer"}) for topic in topics])
    wait_until(lambda: not refusals(log), "the broker has the new setting")
    assert peerfold.init(log)


@pytest.mark.parametrize(("codec", "package"), [("lz4", "lz4"), ("zstd", "zstandard"), ("snappy", "python-snappy")])
def test_a_reader_names_the_codec_that_it_lacks(managed_broker, log, codec, package):
    make_topics(managed_broker, log, {"compression.type": codec})
    log.append([b"entry"])
    for _ in range(2):
        with pytest.raises(LogError, match=f"offset 0 .* with {codec}: run `pip install {package}`") as refusal:
            log.read(0, 5)
        assert not isinstance(refusal.value, Unavailable)


@pytest.mark.parametrize("codec", ["gzip", "uncompressed"])
def test_a_log_with_a_codec_that_can_be_read_is_accepted(managed_broker, log, codec):
    make_topics(managed_broker, log, {"compression.type": codec})
    log.append([b"a", b"b", b"c"])
    assert (refusals(log), [record.data for record in read_from(log, 1)]) == ([], [b"b", b"c"])


def test_every_reader_gets_the_same_records_around_transactions(managed_broker, log):
    log.create()
    log.append([b"before"])
    live = read_from(log, 0)
    for value, commit in (b"committed", True), (b"aborted", False):
        transact(managed_broker, topic_of(log), value, commit=commit)
        live += read_from(log, len(live))  # with the marker at the very end
    log.append([b"after"])
    live += read_from(log, len(live))
    assert [record.data for record in live] == [b"before", b"committed", b"", b"aborted", b"", b"after"]
    assert [record.offset for record in live] == list(range(6))
    assert [record.time for record in live] == sorted(record.time for record in live)
    for start in range(6):
        with closing(open_log(log.address)) as other:
            assert read_from(other, start) == live[start:]


def test_snapshots_are_found_among_markers(managed_broker, log):
    log.create()
    log.append([b"a", b"b"])
    for offset in 0, 1:
        snapshots.put(log, offset, b"state")
        transact(managed_broker, f"{topic_of(log)}.snapshots", b"junk", commit=bool(offset))
    assert list(snapshots.stored(log)) == [(1, b"state"), (0, b"state")]
    log.trim(1)
    snapshots.drop_before(log, 1)
    assert list(snapshots.stored(log)) == [(1, b"state")]


def test_a_cluster_starts_from_a_snapshot_at_a_marker_and_runs_past_another(managed_broker, log, tmp_path):
    with Cluster(tmp_path, log.address, lease=10) as cluster:
        marker = transact(managed_broker, topic_of(log), b"junk", commit=True)
        assert [bool(step.rejected) for step in peerfold.replay(log.address)] == [False, True, True]
        cluster.peerfold("trim", "--archive", tmp_path / "archive")
        assert log.bounds().start == marker
        cluster.join("n1")
        transact(managed_broker, topic_of(log), b"junk", commit=False)
        cluster.submit("crawl", 1)
        cluster.wait_for_owners("crawl", 1)
    cli("verify", log.address, "--archive", tmp_path / "archive")


def test_a_gap_that_compaction_left_is_an_alarm(managed_broker, log):
    eagerly = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    make_topics(managed_broker, log, eagerly | {"compression.type": "producer"})
    with closing(KafkaProducer(bootstrap_servers=managed_broker.servers())) as producer:

        def overwrite_and_read():
            producer.send(topic_of(log), b"entry", key=b"overwritten").get(10)
            read_from(log, 0)

        producer.send(topic_of(log), b"entry", key=b"kept").get(10)
        with pytest.raises(Diverged, match="offsets are missing"):
            wait_until(overwrite_and_read, "the broker has compacted the topic")


def test_the_clients_checksums_are_the_standard_ones_and_are_not_worked_out_in_python():
    assert default_records.calc_crc32c is kafka_library._checksum
    assert default_records.calc_crc32c(memoryview(bytearray(b"123456789"))) == 0xE3069283
    assert google_crc32c.implementation == "c"
