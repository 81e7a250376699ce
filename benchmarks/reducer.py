"""What one entry costs the reducer."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil
from harness import Fold, Row, median_ms, p99_ms, settle, task

from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply

SIZES = {1_000: 1.0, 10_000: 1.5, 100_000: 2.0}
"""Peers, and the target for the median in ms."""
ROUNDS = 300
TAGS = ("a", "b", "c")


def tag_class(number: int) -> list[str]:
    return [tag for bit, tag in enumerate(TAGS) if number >> bit & 1]


class Cluster(Fold):
    """Nodes of 10 peers, and as many jobs of 5 tasks. The jobs have no maximum, so no peer is ever idle."""

    def __init__(self, peers: int, *, tags: bool = False, waiting: int = 0, rules: int | None = None) -> None:
        super().__init__(rules=rules)
        self.tags, self.draw, self.count = tags, random.Random(1), 0
        self.nodes: list[str] = []
        self.jobs: list[str] = []
        for _ in range(peers // 10):
            self.join()
            self.submit()
        for number in range(waiting):
            # Each needs more than the running jobs' minimums leave, and they differ in shape.
            tasks = [task(f"t{i}", min_peers=peers // 10 + 20 + number % 500) for i in range(5)]
            self.do("submit", job={"id": f"waits-{number}", "tasks": tasks})

    def join(self) -> float:
        self.count += 1
        self.nodes.append(f"n{self.count}")
        tags = tag_class(self.draw.randrange(8)) if self.tags else []
        return self.do("join", node=self.nodes[-1], peers=10, tags=tags, process="p")

    def submit(self) -> float:
        """With tags, two of a job's five tasks need those of one of the eight classes."""
        self.count += 1
        self.jobs.append(f"j{self.count}")
        tags = tag_class(self.draw.randrange(8)) if self.tags else []
        tasks = [task(f"t{i}", tags=tags if i < 2 else [], after=[f"t{i - 1}"][:i]) for i in range(5)]
        return self.do("submit", job={"id": self.jobs[-1], "tasks": tasks})

    def churn(self) -> list[float]:
        """The times of a join, a leave and a submit. A kill keeps the cluster at its size."""
        seconds = [self.join(), self.do("leave", node=self._pick(self.nodes), process="p"), self.submit()]
        self.do("kill", job=self._pick(self.jobs))
        return seconds

    def _pick(self, names: list[str]) -> str:
        return names.pop(self.draw.randrange(len(names)))

    def heartbeats(self, count: int) -> list[Entry]:
        first = self.replica.offset + 1
        beat = {"command": "heartbeat", "process": "p", "offset": first, "digest": self.replica.digest}
        return [
            Entry(offset, 0, pack({**beat, "node": self.nodes[offset % len(self.nodes)], "beat": offset}))
            for offset in range(first, first + count)
        ]

    def fold(self, entries: list[Entry]) -> float:
        started = time.perf_counter()
        for entry in entries:
            self.replica = apply(self.replica, entry).replica
        return time.perf_counter() - started


def measure(cluster: Cluster) -> list[float]:
    settle()
    return [seconds for _ in range(ROUNDS) for seconds in cluster.churn()]


def entries() -> Iterator[Row]:
    medians: dict[int, float] = {}
    for peers, target in SIZES.items():
        seconds = measure(cluster := Cluster(peers))
        medians[peers], p99 = median_ms(seconds), p99_ms(seconds)
        result, met = f"{medians[peers]:.2f} ms, p99 {p99:.2f} ms", medians[peers] <= target and p99 < 10
        yield Row(f"Entry, {peers:,} peers", result, f"{target} ms, p99 10 ms", met)
    ratio = medians[100_000] / medians[1_000]
    yield Row("  largest over smallest", f"{ratio:.1f}x", "3x", ratio <= 3)
    each = min(cluster.fold(cluster.heartbeats(20_000)) for _ in range(3)) / 20_000 * 1e6
    yield Row("Heartbeat, decoding included, 10,000 nodes", f"{each:.1f} µs", "20 µs", each <= 20)
    del cluster
    for label, options in ("8 tag classes", {"tags": True}), ("10,000 jobs waiting", {"waiting": 10_000}):
        for peers, target in SIZES.items():
            seconds = measure(Cluster(peers, **options))
            median, p99 = median_ms(seconds), p99_ms(seconds)
            result = f"{median:.2f} ms ({median / medians[peers]:.1f}x plain), p99 {p99:.2f} ms"
            yield Row(f"Entry, {peers:,} peers, {label}", result, f"{3 * target} ms", median <= 3 * target)


def mass_move() -> Iterator[Row]:
    fold = Fold()
    for number in range(10_000):
        fold.do("join", node=f"n{number}", peers=10)
    fold.do("submit", job={"id": "first", "tasks": [task(f"t{i}") for i in range(5)]})
    settle()
    seconds = fold.do("submit", job={"id": "second", "tasks": [task(f"t{i}") for i in range(5)]})
    each = seconds / fold.started() * 1e6
    yield Row(f"One entry moves {fold.started():,} workers, job to job", f"{each:.1f} µs a worker", "10 µs", each <= 10)
    fold.do("kill", job="first")
    fold.do("kill", job="second")
    fold.do("submit", job={"id": "half", "tasks": [task(peers=50_000)]})
    for number in range(10_000):
        fold.do("submit", job={"id": f"j{number}", "tasks": [task(f"t{i}") for i in range(5)]})
    settle()
    each = fold.do("kill", job="half") / fold.started() * 1e6
    yield Row(f"  {fold.started():,} workers, one job to 10,000", f"{each:.1f} µs a worker", "10 µs", each <= 10)


def memory() -> Iterator[Row]:
    """In a process of its own, so that nothing else counts."""
    sizes = [int(line) for line in subprocess.check_output([sys.executable, __file__], text=True).split()]
    result = f"{sizes[0]} MB, then {min(sizes[1:])} to {max(sizes[1:])} MB"
    flat = max(sizes) <= 300 and sizes[-1] <= sizes[len(sizes) // 2] * 1.02
    yield Row("Memory, 100,000 peers, and over a million entries", result, "300 MB, flat", flat)


def _print_memory() -> None:
    """Every slot is claimed. Then one entry in 50 is a join, leave, submit or kill; the rest are heartbeats."""
    cluster = Cluster(100_000)
    for machine, workers in cluster.replica.schedule.fleet.hosts.values():
        slots = [{"job": worker.job, "task": f"t{worker.task}", "slot": worker.slot} for worker in workers if worker]
        cluster.do("claim", node=machine.name, process="p", slots=slots)
    for turn in range(5001):
        if turn % 500 == 0:
            print(psutil.Process().memory_info().rss // 10**6)
        cluster.churn()
        cluster.fold(cluster.heartbeats(196))


if __name__ == "__main__":
    _print_memory()
