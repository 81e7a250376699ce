"""What every log promises, run on all three."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from peerfold.log.address import open_log
from peerfold.log.memory import MemoryLog
from peerfold.log.protocol import Diverged, LogError, Trimmed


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
        connect().put_snapshot(offset, data)
    assert list(connect().snapshots()) == [(30, b"last"), (20, large), (10, b"small")]


def test_trimming_drops_the_head_and_keeps_the_offsets(connect):
    log = connect()
    log.append([b"%d" % i for i in range(10)])
    log.put_snapshot(3, b"old")
    log.put_snapshot(6, b"new")
    log.trim(6)
    assert (log.bounds(), list(log.snapshots()), log.append([b"10"])) == (range(6, 10), [(6, b"new")], 10)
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
