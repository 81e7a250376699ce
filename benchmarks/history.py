"""Questions about the whole of a long log, and the time that a short command takes."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from attrs import evolve
from harness import Row
from on_kafka import Recorded

from peerfold.client import snapshots
from peerfold.client.files.jsonl import to_line
from peerfold.client.history.index import storing
from peerfold.client.history.index.following import IndexingFollower
from peerfold.client.history.moment import Moment, Past
from peerfold.log.address import open_log
from peerfold.log.protocol import Log, Section
from peerfold.reactions.snapshots import SNAPSHOT_INTERVAL, most_bytes, snapshot_interval
from peerfold.replica.language.entry import Entry

from support.broker import Brokers
from support.cluster import Cluster, cli

ROUNDS, HEARTBEATS = 255, 3996
"""Each round is a join, a leave, a submit and a kill, and then so many heartbeats."""
REPEATS = 5


def _seconds(*runs: Callable[[], object], repeats: int = REPEATS) -> list[float]:
    """The median of each. They take turns, so that all meet the same noise."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(repeats):
        for run, taken in zip(runs, times, strict=True):
            started = time.monotonic()
            run()
            taken.append(time.monotonic() - started)
    return list(map(statistics.median, times))


class _Node:
    """Appends entries, and writes the index and the snapshots as the nodes would between them."""

    def __init__(self, log: Log) -> None:
        log.create()
        with closing(log.store(Section.INDEX)) as store:
            store.create()
        self.log, self.follower, self.saved, self._bytes = log, IndexingFollower(log), [0], 0

    def append(self, entries: list[bytes]) -> None:
        for start in range(0, len(entries), 5000):
            last = self.log.append(entries[start : start + 5000])
            while self.follower.replica.offset < last:
                self._fold()

    def _fold(self) -> None:
        for step in self.follower.poll_surely():
            offset, self._bytes = step.entry.offset, self._bytes + len(step.entry.data)
            if offset % SNAPSHOT_INTERVAL:
                continue
            if offset % snapshot_interval(step.replica) == 0:
                storing.put_missing(self.log, self.follower.blocks_until(offset))
                if snapshots.save(self.log, step.replica, step.entry, most_bytes(offset, self._bytes)):
                    self.saved.append(offset)
            self._bytes = 0


def _heartbeats(cluster: Recorded, count: int) -> list[bytes]:
    """The cluster that makes up the entries need not fold these."""
    beats = [beat.data for beat in cluster.heartbeats(count)]
    cluster.replica = evolve(cluster.replica, offset=cluster.replica.offset + count)
    return beats


def _fill(log: Log, heartbeats: int) -> str:
    """It ends as far from a snapshot as it can. Returns the oldest job that is still there."""
    cluster, node = Recorded(), _Node(log)
    for _ in range(ROUNDS):
        cluster.churn()
        node.append(cluster.recorded + _heartbeats(cluster, heartbeats))
        cluster.recorded = []
    *_, earlier, last = node.saved
    node.append(_heartbeats(cluster, 2 * last - earlier - 1 - cluster.replica.offset))
    return cluster.jobs[0]


def whole_history(brokers: Brokers) -> Iterator[Row]:
    with closing(open_log(brokers.new_address())) as log, closing(open_log(brokers.new_address())) as longer:
        job, _ = _fill(log, HEARTBEATS), _fill(longer, 10 * HEARTBEATS)
        sizes, midway = [each.bounds().stop for each in (log, longer)], f"{job}/t0/0"
        for command in ["why", job], ["events", "--job", job], ["usage"], ["who", midway, "--at", 500_000]:
            seconds, more = _seconds(*(partial(cli, *command, "--log", each.address) for each in (log, longer)))
            name = f"`peerfold {command[0]}` on {sizes[0]:,} entries"
            yield Row(name, f"{seconds:.2f} s", "3 s", seconds < 3)
            yield Row(f"  on {sizes[1]:,}", f"{more:.2f} s, {more / seconds:.2f}x", "2x", more <= 2 * seconds)
        yield _without_index(log, job)


def _without_index(log: Log, job: str) -> Row:
    why = partial(cli, "why", job, "--json", "--log", log.address)
    story = json.loads(why().stdout)
    with closing(log.store(Section.INDEX)) as store:
        store.drop_before(next(store.newest_first()).position + 1)
    started = time.monotonic()
    is_same = json.loads(why().stdout) == story
    result = f"{time.monotonic() - started:.1f} s, for {len(story['events'])} events"
    return Row("`peerfold why` on the shorter log, without its index", result, "the same answer", is_same)


def stepping_back() -> Iterator[Row]:
    """As the dashboard does in a file. One entry in ten schedules."""
    cluster = Recorded()
    while len(cluster.recorded) < 20_000:
        cluster.churn()
        cluster.recorded += _heartbeats(cluster, 36)
    with TemporaryDirectory() as folder:
        path = Path(folder, "log.jsonl")
        path.write_text("".join(to_line(Entry(0, 0, data)) + "\n" for data in cluster.recorded[:20_000]))
        past = Past(path)
        [first] = _seconds(past.at, repeats=1)
        steps = _seconds(*(partial(past.at, Moment(offset)) for offset in range(19_967, 2000, -1024)), repeats=1)
    result = f"at worst {max(steps):.2f} s, after {first:.1f} s to read it once"
    yield Row("A step back in a `.jsonl` log of 20,000 entries", result, "1 s", max(steps) < 1)


def status() -> Iterator[Row]:
    with TemporaryDirectory() as folder, Cluster(folder, Path(folder, "log.db")) as cluster:
        cluster.join("n1", "n2", "n3")
        cluster.submit("shards", 6)
        cluster.wait_for_owners("shards", 6)
        floor = partial(subprocess.run, [sys.executable, "-c", "import numpy"], check=True)
        seconds, numpy = _seconds(partial(cluster.peerfold, "status"), floor, repeats=21)
    result = f"{seconds:.2f} s, {seconds / numpy:.1f}x a Python that only imports numpy"
    yield Row("`peerfold status` on three nodes", result, "0.3 s", seconds <= 0.3)
