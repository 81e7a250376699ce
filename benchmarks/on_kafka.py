"""Real nodes on a real broker: failover, replay, a thousand heartbeats, and joining a long log."""

import json
import random
import signal
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import psutil
from harness import Row
from kafka import KafkaConsumer, TopicPartition
from reducer import Cluster as Folded

import peerfold
from peerfold.client import snapshots
from peerfold.client.doctor import check_lease
from peerfold.client.history.replay import read_range
from peerfold.log.address import open_log
from peerfold.log.protocol import Log
from peerfold.reactions.snapshots import snapshot_interval
from peerfold.replica.language.commands import Heartbeat
from peerfold.replica.language.entry import pack
from peerfold.replica.state import Replica
from peerfold.scheduler.model.quantities import format_time

from support.broker import Brokers
from support.cluster import Cluster, cli, wait_until

LEASE, SHARDS, REPEATS = 6, 12, 4
Loss = Callable[[Cluster, str], object]
LOSSES: dict[str, tuple[Loss, int, float]] = {
    "a machine's death": (Cluster.pull_the_plug, signal.SIGKILL, 1.2 * LEASE),
    "SIGKILL": (lambda cluster, name: cluster.nodes[name].kill(), signal.SIGKILL, 2),
    "a clean leave": (lambda cluster, name: cluster.nodes[name].terminate(), signal.SIGTERM, 1),
}
"""What befalls a node, the signal that does the same to a member of a group, and the target in seconds."""
Handover = tuple[float, int]
"""Seconds until all of the lost work ran again, and how many other shards were stopped meanwhile."""


def on_a_broker(benchmark: Callable[[Brokers], Iterator[Row]]) -> Iterator[Row]:
    with TemporaryDirectory() as folder, Brokers(folder) as brokers:
        yield from benchmark(brokers)


def failover(brokers: Brokers) -> Iterator[Row]:
    """Three members have four shards each. The signal comes at a random moment between two heartbeats."""
    for cause, (lose, number, limit) in LOSSES.items():
        ours, theirs = partial(_our_handover, brokers, lose), partial(_group_handover, brokers, number)
        for name, handover in ("peerfold", ours), ("consumer group", theirs):
            seconds, paused = zip(*(handover() for _ in range(REPEATS)), strict=True)
            times = f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s"
            result = f"{times}; {max(paused)} of 8 others paused"
            verdict = (f"{limit:.1f} s, none paused", max(seconds) <= limit and not any(paused))
            yield Row(
                f"Work runs again after {cause}, {LEASE} s timeout: {name}",
                result,
                *verdict[: 2 * (name == "peerfold")],
            )


def _our_handover(brokers: Brokers, lose: Loss) -> Handover:
    with Cluster(mkdtemp(dir=brokers.folder), brokers.new_address(), LEASE) as cluster:
        cluster.join("n1", "n2", "n3", peers=6)
        cluster.submit("shards", SHARDS)
        before = cluster.wait_for_owners("shards", SHARDS)
        time.sleep(LEASE / 5 * (1 + random.random()))
        signalled = time.monotonic()
        lose(cluster, "n2")
        after = cluster.wait_for_owners("shards", SHARDS, not_on=["n2"])
        paused = sum(owner != after[slot] for slot, owner in before.items() if owner.node != "n2")
        return max(owner.time for owner in after.values()) - signalled, paused


def _group_handover(brokers: Brokers, number: int) -> Handover:
    topic = brokers.new_address().rpartition("/")[2]
    with brokers.admin() as admin:
        admin.create_topics({topic: {"num_partitions": SHARDS, "replication_factor": 1}}, wait_for_metadata=True)
    (record := brokers.folder / topic).touch()
    command = [
        sys.executable,
        Path(__file__).with_name("group_member.py"),
        brokers.servers(),
        topic,
        f"{LEASE}000",
        record,
    ]
    members = [subprocess.Popen(command) for _ in range(3)]

    def events() -> list[list]:
        return [json.loads(line) for line in record.read_text().split("\n")[:-1]]

    def owned_by(processes: list[subprocess.Popen]) -> dict[int, int] | None:
        last = {partition: pid if event == "gains" else None for _, event, partition, pid in events()}
        return last if len(last) == SHARDS and set(last.values()) == {each.pid for each in processes} else None

    try:
        wait_until(lambda: owned_by(members), "the group has formed")
        time.sleep(LEASE / 5 * (1 + random.random()))
        before, signalled = wait_until(lambda: owned_by(members), "the group is steady"), time.monotonic()
        members[1].send_signal(number)
        wait_until(lambda: owned_by(members[::2]), "the group has rebalanced")
        later = [event for event in events() if event[0] > signalled]
        paused = {
            partition for _, event, partition, _ in later if event == "loses" and before[partition] != members[1].pid
        }
        return max(event[0] for event in later) - signalled, len(paused)
    finally:
        for member in members:
            member.kill()
            member.wait()


def thousand_nodes(brokers: Brokers) -> Iterator[Row]:
    """One real node, and 1,000 whose heartbeats this process appends one by one, each at its time."""
    nodes, lease, seconds = 1000, 20, 40
    with (
        Cluster(mkdtemp(dir=brokers.folder), brokers.new_address(), lease) as cluster,
        closing(open_log(cluster.address)) as log,
    ):
        cluster.join("real")
        joins = (
            {"command": "join", "node": f"n{i}", "peers": 10, "process": "p", "lease": f"{lease}s"}
            for i in range(nodes - 1)
        )
        log.append(list(map(pack, joins)))
        replica, rate = cluster.client.replica(), nodes * 5 // lease
        verdict = check_lease(replica, lease * 1000, on_kafka=True).verdict
        processes = [psutil.Process(cluster.nodes["real"].pid), cluster.helper("real", "warden")]
        beat = {"command": "heartbeat", "process": "p", "offset": replica.offset, "digest": replica.digest}
        started, warm_up = time.monotonic(), 5 * rate
        for number in range(warm_up + seconds * rate):
            if number == warm_up:
                used, since = sum(sum(each.cpu_times()[:2]) for each in processes), time.monotonic()
            time.sleep(max(0, started + number / rate - time.monotonic()))
            log.append([pack({**beat, "node": f"n{number % (nodes - 1)}", "beat": number + 1})])
        elapsed = time.monotonic() - since
        share = (sum(sum(each.cpu_times()[:2]) for each in processes) - used) / elapsed
        own = (step for step in peerfold.replay(cluster.address) if isinstance(step.command, Heartbeat))
        lags = [step.entry.offset - 1 - step.command.offset for step in own if step.command.node == "real"][
            -seconds // 4 :
        ]
    load = f"{seconds * rate / elapsed:.0f} heartbeats a second"
    measure = f"A node among {nodes:,}: {load}, {lease} s lease (doctor: {verdict})"
    result = f"{share:.1%} of a core; {min(lags)} to {max(lags)} entries behind, {lags[-1]} at the end"
    yield Row(measure, result, "10%, no growing lag", share < 0.1 and max(lags) < rate)


class Recorded(Folded):
    """A cluster of 1,000 nodes and jobs that keeps its entries."""

    def __init__(self) -> None:
        self.recorded: list[bytes] = []
        super().__init__(10_000)

    def _apply(self, command: str, fields: dict[str, object]) -> None:
        super()._apply(command, fields)
        self.recorded.append(self.step.entry.data)


def _million_entries() -> tuple[list[bytes], list[Replica]]:
    """One in 1,000 is a join, leave, submit or kill. The last snapshot is as far from the end as one can be."""
    cluster = Recorded()
    saved = [cluster.replica]
    while True:
        cluster.churn()
        cluster.fold(beats := cluster.heartbeats(3996))
        cluster.recorded += [beat.data for beat in beats]
        if len(cluster.recorded) >= saved[-1].offset + snapshot_interval(saved[-1]) - 1:
            if saved[-1].offset >= 1_000_000:
                return cluster.recorded, saved
            saved.append(cluster.replica)


def long_log(brokers: Brokers) -> Iterator[Row]:
    entries, saved = _million_entries()
    for kind, address in ("SQLite", brokers.folder / "long.db"), ("Kafka", brokers.new_address()):
        with closing(open_log(address)) as log:
            log.create()
            for start in range(0, len(entries), 5000):
                log.append(entries[start : start + 5000])
            for replica in saved:
                snapshots.save(log, replica, *read_range(log, range(replica.offset, replica.offset + 1)))
            yield _question(kind, log, saved)
            if kind == "Kafka":
                yield _replay_speed(brokers, log)
        with Cluster(mkdtemp(dir=brokers.folder), address) as cluster:
            started = time.monotonic()
            cluster.start("new", peers=1)
            cluster.wait_to_say("new", "joined at offset")
            seconds = time.monotonic() - started
        yield Row(
            f"A new node joins a log of {len(entries):,} entries on {kind}", f"{seconds:.1f} s", "5 s", seconds < 5
        )


def _question(kind: str, log: Log, saved: list[Replica]) -> Row:
    """Each moment is just before a snapshot, and so as far from the one before as it can be."""
    seconds = []
    for replica in saved[1], saved[len(saved) // 2], saved[-1]:
        [entry] = read_range(log, range(replica.offset - 1, replica.offset))
        job = next(name for name, scheduled in replica.schedule.jobs.items() if scheduled.rank is not None)
        slot = f"{job}/{replica.jobs[job].spec.tasks[0].name}/0"
        for moment in entry.offset, format_time(entry.time - 1):
            started = time.monotonic()
            cli("who", slot, "--at", moment, "--log", log.address)
            seconds.append(time.monotonic() - started)
    result = f"{min(seconds):.1f} to {max(seconds):.1f} s, with {len(saved)} snapshots"
    return Row(f"`peerfold who --at` on {kind}, early, midway and late", result, "5 s", max(seconds) < 5)


def _replay_speed(brokers: Brokers, log: Log) -> Row:
    partition, end = TopicPartition(log.address.rpartition("/")[2], 0), log.bounds().stop
    started = time.monotonic()
    with closing(KafkaConsumer(bootstrap_servers=brokers.servers(), max_poll_records=2000)) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, 0)
        read = 0
        while read < end:
            read += len(consumer.poll(1000).get(partition, ()))
    bare, started = end / (time.monotonic() - started), time.monotonic()
    deque(peerfold.replay(log.address), maxlen=0)
    ours = end / (time.monotonic() - started)
    result = f"{ours:,.0f} entries a second, {ours / bare:.0%} of the bare consumer's {bare:,.0f}"
    return Row("Replay from Kafka", result, "50%", ours / bare >= 0.5)
