"""What every log and its store promise, run on all three."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from peerfold.client import snapshots
from peerfold.log.address import open_log
from peerfold.log.kafka_store import CHUNK_BYTES
from peerfold.log.memory import MemoryLog
from peerfold.log.protocol import RETENTION, Blob, Diverged, LogError, NoStore, Retention, Section, Trimmed

from support.cluster import wait_until


@pytest.fixture(params=["memory", "sqlite", "sqlite-with-scribe", "kafka", "oldest_broker"])
def connect(request, tmp_path):
    """Opens another handle on the same new log."""
    memory, opened = MemoryLog(), []
    brokers = {"kafka": "broker", "oldest_broker": "oldest_broker"}.get(request.param)
    address = request.getfixturevalue(brokers).new_address() if brokers else tmp_path / "log.db"

    def connect():
        opened.append(memory if request.param == "memory" else open_log(address, unfreezable="scribe" in request.param))
        return opened[-1]

    connect().create()
    yield connect
    for log in opened:
        log.close()


def read_all(log, offset=0):
    records, end = [], log.bounds().stop
    while offset + len(records) < end:
        records += log.read(offset + len(records), 5)
    return records


def test_a_new_log_is_empty_and_safe(connect):
    log = connect()
    assert log.bounds() == range(0)
    assert not log.read(0, 0.05)
    assert not [finding for finding in log.inspect() if finding.fatal]


def test_entries_come_back_unchanged_in_order_with_the_logs_time(connect):
    entries, before = [b"first", b"", b"\x00\xff", os.urandom(512 * 1024)], time.time() * 1000
    assert connect().append(entries[:1]) == 0
    assert connect().append(entries[1:]) == 3
    records = read_all(connect())
    assert [(record.offset, record.data) for record in records] == list(enumerate(entries))
    assert all(before - 1 <= record.time <= time.time() * 1000 for record in records)


def test_reading_starts_at_any_offset(connect):
    log = connect()
    log.append([b"%d" % i for i in range(5000)])
    assert [log.read(offset, 5)[0].data for offset in (4999, 0, 2500)] == [b"4999", b"0", b"2500"]
    assert [record.offset for record in read_all(log, 17)] == list(range(17, 5000))


def test_a_waiting_reader_gets_what_is_appended(connect):
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(connect().read, 0, 30)
        connect().append([b"news"])
        assert reading.result()[0].data == b"news"


def test_concurrent_writers_get_one_dense_order(connect):
    def write(writer):
        log = connect()
        return [(log.append([data := b"%d %d" % (writer, i)]), data) for i in range(20)]

    with ThreadPoolExecutor(4) as pool:
        acknowledged = sorted(pair for pairs in pool.map(write, range(4)) for pair in pairs)
    assert [(record.offset, record.data) for record in read_all(connect())] == acknowledged
    assert [offset for offset, _ in acknowledged] == list(range(80))


def test_creating_again_keeps_the_entries_and_the_identity(connect):
    log = connect()
    log.append([b"kept"])
    connect().create()
    assert (connect().identity(), connect().bounds()) == (log.identity(), range(1))


def test_reading_beyond_the_end_is_a_divergence(connect):
    connect().append([b"only"])
    with pytest.raises(Diverged, match="ends at offset 1"):
        connect().read(5, 1)


def test_snapshots_come_back_newest_first_whatever_their_size(connect):
    large = os.urandom(3 * 1024 * 1024 + 1)
    for offset, data in (10, b"small"), (20, large), (30, b"last"):
        snapshots.put(connect(), offset, data)
    assert list(snapshots.stored(connect())) == [(30, b"last"), (20, large), (10, b"small")]


def test_trimming_drops_the_head_and_keeps_the_offsets(connect):
    log = connect()
    log.append([b"%d" % i for i in range(10)])
    snapshots.put(log, 3, b"old")
    snapshots.put(log, 6, b"new")
    log.trim(6)
    snapshots.drop_before(log, 6)
    assert (log.bounds(), list(snapshots.stored(log)), log.append([b"10"])) == (range(6, 10), [(6, b"new")], 10)
    with pytest.raises(Trimmed) as trimmed:
        connect().read(5, 5)
    assert trimmed.value.start == 6


@pytest.mark.parametrize("start", [-1, 2])
def test_trimming_never_drops_the_last_entry(connect, start):
    log = connect()
    log.append([b"a", b"b"])
    with pytest.raises(LogError, match="cannot trim"):
        log.trim(start)
    assert log.bounds() == range(2)


def test_a_reopened_log_outlives_the_first_handle(connect):
    log = connect()
    log.append([b"a"])
    with closing(log.reopened()) as other:
        log.close()
        assert [record.data for record in read_all(other)] == [b"a"]


@pytest.fixture
def open_store(connect):
    """Opens another handle on a section, which is made if need be."""
    log, opened = connect(), []

    def open_store(section):
        opened.append(log.store(section))
        opened[-1].create()
        return opened[-1]

    yield open_store
    for store in opened:
        store.close()


def contents(listed):
    return [(each.name, each.read()) for each in listed]


@pytest.mark.parametrize("section", Section)
def test_a_store_lists_its_blobs_newest_first_and_drops_the_oldest(open_store, section):
    writer, reader, before = open_store(section), open_store(section), time.time() * 1000
    assert list(reader.newest_first()) == [] == [finding for finding in reader.inspect() if finding.fatal]
    blobs = [("1", b"small"), ("2", os.urandom(2 * CHUNK_BYTES + 1)), ("3", b""), ("2", os.urandom(5000))]
    writer.put([Blob(*blob) for blob in blobs[:3]])
    writer.put([Blob(*blobs[3])])

    listed = list(reader.newest_first())
    assert contents(listed) == blobs[::-1]
    assert [each.size for each in listed] == [len(data) for _, data in blobs[::-1]]
    assert section is Section.SNAPSHOTS or all(before - 1 <= each.time <= time.time() * 1000 for each in listed)
    assert contents(reader.newest_first(after=listed[2].position)) == blobs[:1:-1]
    assert contents(reader.newest_first(before=listed[1].position)) == blobs[1::-1]

    writer.drop_before(listed[1].position)
    writer.put([Blob("4", b"later")])
    assert contents(open_store(section).newest_first()) == [("4", b"later"), *blobs[:1:-1]]


def test_a_blob_that_was_dropped_after_it_was_listed_is_never_read_as_another(open_store):
    store = open_store(Section.CODE)
    store.put([Blob("old", b"old")])
    [old] = store.newest_first()
    store.drop_before(old.position + 1)
    store.put([Blob("new", b"new")])
    [new] = store.newest_first()
    assert new.position > old.position and old.read() in (None, b"old")


def test_groups_and_sections_are_kept_apart_however_many_blobs_they_have(open_store):
    output, groups = open_store(Section.OUTPUT), ["a", "b", "\N{SNOWMAN}", *map(str, range(9))]
    output.put([Blob(str(number), b"", "many") for number in range(2500)])
    output.put([Blob("name", group.encode(), group) for group in groups])

    def of(group):
        return [each for each in output.newest_first(group) if each.group == group]

    assert [contents(of(group)) for group in groups] == [[("name", each.encode())] for each in groups]
    assert [int(each.name) for each in of("many")] == list(range(2500))[::-1]
    assert list(open_store(Section.CODE).newest_first()) == []


@pytest.mark.parametrize("connect", ["sqlite", "kafka"], indirect=True)
def test_a_store_that_is_missing_names_init(connect):
    with closing(connect().store(Section.CODE)) as store, pytest.raises(NoStore, match="`peerfold init` makes it"):
        store.put([Blob("name", b"data")])


@pytest.mark.parametrize("kind", ["memory", "sqlite", "sqlite-with-scribe"])
@pytest.mark.parametrize("retention", [Retention(size=25_000, milliseconds=10**9), Retention(10**9, milliseconds=0)])
def test_output_goes_by_itself_past_its_size_or_age(kind, retention, tmp_path, monkeypatch):
    """On Kafka that is left to the brokers."""
    monkeypatch.setitem(RETENTION, Section.OUTPUT, retention)
    log = MemoryLog() if kind == "memory" else open_log(tmp_path / "log.db", unfreezable="scribe" in kind)
    log.create()
    with closing(log), closing(log.store(Section.OUTPUT)) as store:
        store.create()
        store.put([Blob(name, bytes(10_000)) for name in "abc"])
        put_at = next(store.newest_first()).time
        wait_until(lambda: time.time() * 1000 > put_at + 1, "they have aged")
        store.put([Blob(name, bytes(10_000)) for name in "de"])
        assert [each.name for each in store.newest_first()] == ["e", "d"]


def test_an_sqlite_store_that_is_made_anew_is_written_to_by_those_who_had_the_old(tmp_path):
    with closing(open_log(tmp_path / "log.db")) as log, closing(log.store(Section.OUTPUT)) as store:
        log.create()
        for name in "old", "new":
            for path in tmp_path.glob("log.db.output*"):
                path.unlink()
            with closing(log.store(Section.OUTPUT)) as other:
                other.create()
                store.put([Blob(name, b"")])
                assert contents(other.newest_first()) == [(name, b"")]
