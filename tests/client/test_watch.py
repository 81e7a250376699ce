"""Watching a log from a program."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import peerfold
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log
from peerfold.log.memory import MemoryLog
from peerfold.log.protocol import Unavailable

from support.scenario import task


@pytest.fixture
def client(address):
    peerfold.init(address)
    with peerfold.connect(address) as client:
        yield client


def submit(client, *names):
    for name in names:
        client.submit({"id": name, "tasks": [task()]})


def offsets(watch):
    return [step.entry.offset for step in watch]


def test_from_an_offset_no_entry_is_skipped_and_none_comes_twice(client, tmp_path):
    seen = client.status()["offset"]
    submit(client, "a", "b")
    assert offsets(client.watch(seen + 1, timeout=0)) == [1, 2]
    assert offsets(client.watch(timeout=0.05)) == []
    with client.watch(2) as earlier, client.watch(4) as later:
        submit(client, "c", "d")
        assert [next(earlier).to_dict()["job"] for _ in range(3)] == ["b", "c", "d"]
        assert next(later).replica.digest == client.replica().digest
    assert offsets(earlier) == []

    with closing(open_log(client.address)) as log:
        trim(log, tmp_path / "archive")
    submit(client, "e")
    assert offsets(client.watch(5, timeout=0)) == [5]
    with pytest.raises(peerfold.LogError, match="has been trimmed, and can't be watched from offset 2"):
        next(client.watch(2))
    with pytest.raises(peerfold.Invalid, match="since is an offset"):
        client.watch(-1)


def test_closing_a_watch_or_its_client_ends_the_threads_that_wait_on_them(client):
    submit(client, "a")
    watches = client.watch(1), client.watch(1), client.watch_endpoints("a")
    for watch in watches:
        next(watch)
    with ThreadPoolExecutor(3) as pool:
        first, *others = [pool.submit(list, watch) for watch in watches]
        try:
            watches[0].close()
            assert first.result(60) == [] and not any(other.done() for other in others)
        finally:
            client.close()
        assert [other.result(60) for other in others] == [[], []]


def test_a_watch_that_is_catching_up_waits_out_an_outage():
    peerfold.init(log := MemoryLog())
    submit(client := peerfold.connect(log), "a", "b")
    watch = client.watch(1)
    for name in "read", "store":

        def fail_once(*_, name=name):
            delattr(log, name)
            raise Unavailable("no answer")

        setattr(log, name, fail_once)
    assert [next(watch).entry.offset for _ in range(2)] == [1, 2] and not {"read", "store"} & vars(log).keys()
