"""Programs that own slots themselves."""

import asyncio
import json
import signal
import socketserver
import subprocess
import sys
import threading
from collections import namedtuple
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue

import pytest

import peerfold
from peerfold.log.memory import MemoryLog
from peerfold.log.protocol import Diverged, Unavailable

from support.cluster import wait_until

WRITER = Path(__file__).parents[1] / "support/embedded_writer.py"
Told = namedtuple("Told", "what node slot token time is_refused")


def job(peers=1, **fields):
    task = {"name": "t", "embedded": "writer", "peers": peers, "min_available": 1, "params": {"a": 1}}
    return {"id": "job", "tasks": [task], **fields}


class FencingStore(socketserver.ThreadingTCPServer):
    """It refuses whatever has a lower token than the highest that it has seen for the slot."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.told, self._highest, self._lock = [], {}, threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, _address):
        if line := request.makefile().readline():
            what, node, slot, token, time = json.loads(line)
            with self._lock:
                self._highest[slot] = max(token, self._highest.get(slot, 0))
                self.told.append(Told(what, node, slot, token, time, is_refused=token < self._highest[slot]))

    def all(self, what):
        return [each for each in list(self.told) if each.what == what]

    def writers(self):
        return {each.slot: each.node for each in self.all("write") if not each.is_refused}


@pytest.mark.slow
def test_of_three_programs_one_killed_and_one_frozen_none_writes_under_an_old_token(cluster_on_each_log):
    cluster, store = cluster_on_each_log, FencingStore()
    with ExitStack() as stack:
        stack.callback(store.server_close)
        stack.callback(store.shutdown)
        programs = {}
        for name, form in (
            ("killed", "plain"),
            ("frozen", "asyncio" if "://" in cluster.address else "plain"),
            ("last", "asyncio"),
        ):
            command = [sys.executable, "-P", WRITER, cluster.address, name, str(store.server_address[1]), form]
            programs[name] = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(programs[name].kill)
        cluster.wait_for_members(*programs)
        cluster.client.submit(job(6))

        def wait_for_writers(*names):
            wait_until(lambda: len(now := store.writers()) == 6 and {*now.values()} == {*names}, f"{names} write")

        wait_for_writers("killed", "frozen", "last")
        programs["killed"].kill()
        wait_for_writers("frozen", "last")
        programs["frozen"].send_signal(signal.SIGSTOP)
        wait_for_writers("last")
        programs["frozen"].send_signal(signal.SIGCONT)
        cluster.wait_for_members("frozen")
        programs["last"].terminate()
        wait_for_writers("frozen")
        assert programs["last"].wait(60) == 0

    gains = store.all("gain")
    for write in store.all("write"):
        successors = [gain.time for gain in gains if gain.slot == write.slot and gain.token > write.token]
        assert write.time < min(successors, default=write.time + 1), f"{write} was begun after a successor had the slot"
    # Only a write that the freeze caught between the question and the store is left for the store to refuse.
    refused = [(each.node, each.slot) for each in store.all("write") if each.is_refused]
    assert len(refused) == len(set(refused))
    given_up = {(each.slot, each.token) for each in store.all("give up")}
    still_held = {(slot, max(gain.token for gain in gains if gain.slot == slot)) for slot in range(6)}
    assert given_up == {(gain.slot, gain.token) for gain in gains if gain.node != "killed"} - still_held
    assert cluster.evictions() == ["killed", "frozen"]


class Faulty(MemoryLog):
    error = None

    def append(self, entries):
        if isinstance(self.error, Unavailable):
            raise self.error
        return super().append(entries)

    def read(self, offset, timeout):
        if isinstance(self.error, Diverged):
            raise self.error
        return super().read(offset, min(timeout, 0.05))


@pytest.fixture
def log():
    peerfold.init(log := Faulty(), lease="1m")
    return log


class Program:
    """Its callbacks note each call, and whether the slot was held then, and return when they are let."""

    def __init__(self, log, name="n1", **offer):
        self._calls, self.may_return = SimpleQueue(), {"gain": threading.Event(), "give up": threading.Event()}
        self.node = peerfold.EmbeddedNode(
            log, "writer", self._noting("gain"), self._noting("give up"), name=name, **offer
        )
        for event in self.may_return.values():
            event.set()

    def _noting(self, what):
        def call(owned):
            self._calls.put((what, owned, owned.is_held()))
            self.may_return[what].wait()

        return call

    def expect(self, what, *, held=True):
        called, owned, was_held = self._calls.get(timeout=60)
        assert (called, was_held) == (what, held)
        return owned


def test_one_slot_is_an_election_and_the_next_leader_waits_until_the_last_has_let_go(log):
    first, second, client, threads = Program(log), Program(log, "n2"), peerfold.connect(log), set(threading.enumerate())
    first.may_return["gain"].clear()
    first.may_return["give up"].clear()
    client.submit(job(ready_after="0s"))
    with first.node, second.node:
        leader = first.expect("gain")
        assert (leader.job, leader.task, leader.slot, leader.size, leader.params) == ("job", "t", 0, 1, {"a": 1})
        assert [(each["token"], each["ready"]) for each in client.endpoints("job")["endpoints"]] == [
            (leader.token, False)
        ]
        first.may_return["gain"].set()
        client.wait_ready("job", 60)

        client.drain("n1")
        assert first.expect("give up") is leader and leader.stopping
        assert (first.node.held(), second.node.held()) == ([leader], [])
        first.may_return["give up"].set()
        successor = second.expect("gain")
        assert successor.token > leader.token and not leader.is_held()
    assert second.expect("give up") is successor and client.status()["nodes"] == {}
    wait_until(lambda: set(threading.enumerate()) <= threads, "no thread is left")


def test_a_callback_that_hangs_loses_its_slot_after_the_grace_time_and_overlaps_with_no_other(log):
    program, client = Program(log), peerfold.connect(log)
    program.may_return["give up"].clear()
    client.submit(job(grace="200ms", restart_delay="10ms"))
    with program.node:
        old = program.expect("gain")
        client.restart("job", "t", 0)
        [crash] = wait_until(lambda: client.status()["jobs"]["job"]["exits"], "its next claim has come to nothing")
        assert crash["ending"] == "is still in a callback for its last token"
        assert not old.is_held() and program.node.held() == []
        assert program._calls.get(timeout=60)[:2] == ("give up", old) and program._calls.empty()
        program.may_return["give up"].set()
        assert program.expect("gain").token > old.token


def test_without_the_log_a_slot_is_lost_with_the_lease_and_a_new_lease_does_not_bring_it_back(log):
    program = Program(log, lease="1s")
    peerfold.connect(log).submit(job())
    with program.node:
        old = program.expect("gain")
        log.error = Unavailable("cut off")
        assert program.expect("give up", held=False) is old
        log.error = None
        assert program.expect("gain").token > old.token and not old.is_held()


def test_a_log_that_fails_for_good_takes_the_slots_and_its_error_reaches_the_program(log):
    program = Program(log)
    peerfold.connect(log).submit(job())
    with pytest.raises(Diverged), program.node:
        program.expect("gain")
        log.error = Diverged("here", "it was replaced")
        program.expect("give up", held=False)


def test_an_error_in_on_gain_or_a_call_of_fail_is_a_crash(log):
    calls, client = [], peerfold.connect(log)

    def gain(owned):
        calls.append("gain")
        owned.fail("lost its database") if calls[1:] else 1 / 0

    client.submit(job(max_restarts=1, restart_delay="1ms"))
    with peerfold.EmbeddedNode(log, "writer", gain, lambda owned: calls.append("give up")):
        assert client.wait("job", 60)["reason"] == "job/t/0 lost its database, past its limit of 1 restarts"
    assert calls == ["gain", "gain", "give up"]
    assert any("raised ZeroDivisionError in on_gain" in str(step.changes) for step in client.watch(0, timeout=0))


def test_in_asyncio_the_calls_run_on_the_programs_loop_and_a_cancelled_wait_stops_nothing(log):
    async def main():
        calls = asyncio.Queue()

        async def note(owned):
            await calls.put((asyncio.get_running_loop(), owned.slot, bool(owned.stopping)))

        loop = asyncio.get_running_loop()
        async with peerfold.AsyncEmbeddedNode(log, "writer", note, note, peers=2) as node:
            assert {await calls.get(), await calls.get()} == {(loop, 0, False), (loop, 1, False)}
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(node.wait(), 0.01)
            assert [owned.slot for owned in node.held()] == [0, 1]
        assert {calls.get_nowait(), calls.get_nowait()} == {(loop, 0, True), (loop, 1, True)}

    peerfold.connect(log).submit(job(2))
    asyncio.run(main())


def test_a_node_that_cannot_join_says_why(log, tmp_path):
    with Program(log, data_dir=tmp_path).node, pytest.raises(TimeoutError, match="n1 has not joined after"):
        Program(log, lease="500ms").node.start(timeout=0.2)
    assert list(tmp_path.glob("bookmarks/*"))
    with pytest.raises(peerfold.Invalid, match="peers"):
        Program(log, peers=0)
    with pytest.raises(peerfold.Error, match="has not been started"):
        asyncio.run(peerfold.AsyncEmbeddedNode(log, "writer", print, print).wait())
    with pytest.raises(TypeError, match="must both be functions"):
        peerfold.AsyncEmbeddedNode(log, "writer", print, None)
    with pytest.raises(TypeError, match="use AsyncEmbeddedNode"):
        peerfold.EmbeddedNode(log, "writer", asyncio.sleep, asyncio.sleep)
    peerfold.init(old := MemoryLog(), rules=1)
    with pytest.raises(peerfold.Invalid, match="run `peerfold upgrade` first"):
        Program(old).node.start()
