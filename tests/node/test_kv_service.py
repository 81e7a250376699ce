"""The example of a sharded key-value service on a real broker, under steady requests, through all that befalls one."""

import http.client
import json
import shutil
import sys
import threading
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest

import peerfold

from support.cluster import Cluster, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/kv"
SHARDS = range(12)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    import serving
    import store

    yield serving.shard_of, store
    del sys.modules["serving"], sys.modules["store"]


class Write(NamedTuple):
    key: str
    token: int | None
    """Of the worker that has acknowledged it. None if it has failed."""
    release: str | None


class Traffic:
    """A writer for each shard. Like a load balancer, it passes over a router that can't be reached."""

    def __init__(self, address, shard_of):
        self.writes = {shard: [] for shard in SHARDS}
        self._client, self._shard_of, self._over = peerfold.connect(address), shard_of, threading.Event()
        self._routers = self._client.endpoints("router")["endpoints"]
        self._threads = [threading.Thread(target=self._write, args=[shard]) for shard in SHARDS]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self._over.set()
        for thread in self._threads:
            thread.join()
        self._client.close()

    def ask(self, method, key, body=b""):
        for router in self._routers:
            line = http.client.HTTPConnection(router["address"], router["ports"]["http"], timeout=60)
            with suppress(OSError, http.client.HTTPException), closing(line):
                line.request(method, f"/keys/{key}", body)
                response = line.getresponse()
                return response.status, response.read().decode()
        return None, "no router answers"

    def _write(self, shard):
        for key in (key for key in map("key-{}".format, count()) if self._shard_of(key, len(SHARDS)) == shard):
            status, text = self.ask("PUT", key, key.encode())
            words = text.split()
            self.writes[shard].append(Write(key, int(words[-1]), words[3]) if status == 200 else Write(key, None, None))
            if self._over.wait(0.2):
                return

    def wait_for_writes(self, shards):
        """Two in a row, since the first may have begun earlier. Returns the second of each."""
        marks = {shard: len(self.writes[shard]) for shard in shards}

        def latest():
            pairs = {shard: self.writes[shard][mark:][-2:] for shard, mark in marks.items()}
            is_served = all(len(pair) == 2 and all(write.token for write in pair) for pair in pairs.values())
            return is_served and {shard: pair[1] for shard, pair in pairs.items()}

        return wait_until(latest, f"shards {list(shards)} take writes")

    @contextmanager
    def affecting(self, affected, *, come_back=True):
        """These shards get new workers, or none. Every other keeps its worker, and fails no request."""
        before, marks = self.wait_for_writes(SHARDS), {shard: len(self.writes[shard]) for shard in SHARDS}
        yield
        after = self.wait_for_writes([shard for shard in SHARDS if come_back or shard not in affected])
        for shard in SHARDS:
            tokens = {write.token for write in self.writes[shard][marks[shard] :]}
            if shard not in affected:
                assert tokens == {before[shard].token}, f"shard {shard} was disturbed"
            elif come_back:
                assert after[shard].token > before[shard].token, f"shard {shard} has no new worker"
            else:
                assert self.writes[shard][-1].token is None


def shards_on(cluster, node):
    return {each["slot"] for each in cluster.client.endpoints("kv")["endpoints"] if each["node"] == node}


def deploy(cluster, release, status=0):
    job = cluster.client.inspect("kv")
    job["tasks"][0]["params"]["release"] = release
    (path := cluster.folder / "next.json").write_text(json.dumps(job))
    return cluster.peerfold("submit", path, "--wait-ready", status=status).stdout


def process_of(cluster, shard):
    workers = (
        each for node in cluster.nodes.values() for each in cluster.family(node) if "shard:run" in each.cmdline()
    )
    [found] = [each for each in workers if each.environ()["PEERFOLD_SLOT"] == str(shard)]
    return found


@pytest.mark.slow
@pytest.mark.timeout(420)
def test_no_acknowledged_write_is_lost_and_only_the_affected_shards_fail(broker, tmp_path, example):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    address = broker.new_address()
    with Cluster(tmp_path, address, lease=8, env={"PEERFOLD_LOG": address, "HOME": str(tmp_path)}) as cluster:
        client = cluster.client
        cluster.join("n1", "n2", "n3", peers=5)
        for job in "kv", "router":
            client.submit(tmp_path / f"{job}.toml")
            client.wait_ready(job, 120)
        with Traffic(address, example[0]) as traffic:
            with traffic.affecting({0}):
                assert "use promote or rollback" in deploy(cluster, "v2")
            with traffic.affecting(set(SHARDS) - {0}):
                cluster.peerfold("promote", "kv", "--wait-ready")
            assert {write.release for write in traffic.wait_for_writes(SHARDS).values()} == {"v2"}

            with traffic.affecting({0}):
                assert "its last update was reverted, as kv/shard/0" in deploy(cluster, "broken", status=1)
            assert "GET /health answered 500" in client.history("kv")["revisions"][-1]["reason"]
            assert traffic.wait_for_writes([0])[0].release == "v2"

            with traffic.affecting({5}):
                process_of(cluster, 5).suspend()
                wait_until(lambda: client.slots("kv")["slots"][5]["crashes"], "the hung worker is replaced")
            assert "GET /health got no answer in 2s" in client.slots("kv")["slots"][5]["ending"]

            cluster.join("n4", peers=5)
            client.wait_ready("router", 60)
            with traffic.affecting(shards_on(cluster, "n1")):
                cluster.peerfold("drain", "n1", "--wait")
            assert [node["idle"] for node in client.status()["nodes"].values() if node["state"] == "ready"] == [0, 0, 0]

            lost = shards_on(cluster, "n2")
            with traffic.affecting(lost, come_back=False):
                cluster.pull_the_plug("n2")
                wait_until(lambda: "n2" not in client.replica().members, "n2 is evicted")
            assert {each["slot"] for each in client.slots("kv")["unplaced"]} == lost and len(lost) == 4
            client.uncordon("n1")
            traffic.wait_for_writes(SHARDS)
        for writes in traffic.writes.values():
            tokens = [write.token for write in writes if write.token]
            assert tokens == sorted(tokens)
            assert [each.key for each in writes if each.token and traffic.ask("GET", each.key) != (200, each.key)] == []
    peerfold.verify(address)


def test_the_store_refuses_an_earlier_owner(tmp_path, example):
    store = example[1]
    old = store.Store(str(tmp_path), shard=3, token=10)
    old.put("colour", b"blue")
    new = store.Store(str(tmp_path), shard=3, token=11)
    with pytest.raises(store.Fenced):
        old.put("colour", b"red")
    assert new.get("colour") == b"blue"
