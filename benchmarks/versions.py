"""The newest rules beside rules 1. Both get the same commands, turn about in one process, so that noise hits both."""

from collections.abc import Callable, Iterator
from statistics import mean

from harness import Fold, Row, median_ms, p99_ms, settle
from reducer import SIZES, Cluster
from sharing import Pool

from peerfold.replica.rules import newest_rules
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.scheduler.model.machine import GPU
from peerfold.scheduler.model.schedule import Cause
from peerfold.scheduler.nodes.room import Room

ROUNDS = 150
MOST = 1.25
_UNAVOIDABLE = Cause.NODE_LOST, Cause.JOB_ENDED


class Sample:
    """What one cluster's joins, leaves, submits and kills have cost, and what they did."""

    def __init__(self, fold: Fold) -> None:
        self.fold = fold
        self.seconds: list[float] = []
        self.stops: list[int] = []
        self.gpus_used: list[float] = []
        do = fold.do

        def noting(command: str, **fields: object) -> float:
            seconds = do(command, **fields)
            if command in ("join", "leave", "submit", "kill"):
                self._note(seconds)
            return seconds

        fold.do = noting

    def _note(self, seconds: float) -> None:
        self.seconds.append(seconds)
        self.stops.append(sum(not move.started and move.cause not in _UNAVOIDABLE for move in self.fold.moves))
        if GPU in (fleet := self.fold.replica.schedule.fleet).total:
            self.gpus_used.append(100 * Room(fleet).in_use()[GPU] / fleet.capacity()[GPU])


def side_by_side(build: Callable[[int], Cluster | Pool]) -> tuple[Sample, Sample]:
    old, new = Sample(build(1)), Sample(build(newest_rules()))
    # Else the cluster that was built last lies at the top of the heap, and alone pays for page faults.
    for fold in old.fold, new.fold:
        fold.replica = decode_snapshot(encode_snapshot(fold.replica))
    settle()
    for turn in range(ROUNDS):
        for sample in (old, new) if turn % 2 else (new, old):
            sample.fold.churn()
    return old, new


def _cost(label: str, old: Sample, new: Sample, most: float | None) -> Row:
    ratio = median_ms(new.seconds) / median_ms(old.seconds)
    figures = (f"{median_ms(each.seconds):.2f} ms (p99 {p99_ms(each.seconds):.0f})" for each in (new, old))
    result = f"{ratio:.2f}x: {' against '.join(figures)}"
    return Row(label, result) if most is None else Row(label, result, f"{most}x", ratio <= most)


def plain_entries() -> Iterator[Row]:
    for label, options in ("", {}), (", 8 tag classes", {"tags": True}), (", 10,000 jobs waiting", {"waiting": 10_000}):
        for peers in SIZES:
            old, new = side_by_side(lambda rules, peers=peers, options=options: Cluster(peers, rules=rules, **options))
            yield _cost(f"Against rules 1: entry, {peers:,} peers{label}", old, new, MOST)


def shared_pool() -> Iterator[Row]:
    for label, elastic, most in (
        ("all of a fixed size", 0, MOST),
        ("a fifth elastic", 0.2, None),
        ("all elastic", 1, 0.2),
    ):
        old, new = side_by_side(lambda rules, elastic=elastic: Pool(elastic, rules))
        yield _cost(f"Against rules 1: the shared pool, jobs {label}", old, new, most)
        stops, gpus = (mean(new.stops), mean(old.stops)), (mean(new.gpus_used), mean(old.gpus_used))
        stopped = Row("  workers stopped an entry", f"{stops[0]:.1f} against {stops[1]:.1f}")
        used = Row("  GPUs used", f"{gpus[0]:.1f}% against {gpus[1]:.1f}%")
        if elastic == 1:
            stopped = stopped._replace(target="within 10%", met=stops[0] <= 1.1 * stops[1])
            used = used._replace(target="within 1 point", met=gpus[0] >= gpus[1] - 1)
        yield from (stopped, used)
