"""The table of running lanes, in rank order: who is next to get a peer, and who is next to give one."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from ..base.arrays import HIGHEST, LOWEST, Ints, Mask, nothing, sealed, spliced, where, zeros
from ..model.demand import MAX_TASKS, Demand
from ..model.queues import LEAF

RANK, LANE, JOB, NEED, PRIORITY, PREEMPTION_TIER, UNIT, PERCENT, SIZING, UNPLACED, LOW, HELD, WANT, GIVE, TRAITS = (
    range(15)
)
"""LANE is `lane_id`. UNIT, LOW and HELD count peers: of one unit, of the minimum, and of all that the lane has.

A lane's desired units are not extras, so LOW counts those that it holds too. UNPLACED is how many more it desires.
JOB is the job's number, and NEED is `Need.key`. WANT is the key of the lane's next unit, and GIVE that of its last
extra. TRAITS is where the fields described in `model/queues.py` begin, if there are any."""
NO_LANES = sealed(zeros(TRAITS, 0))
NO_WANT = HIGHEST
NO_GIVE = LOWEST
_GONE = -1

Key = tuple[int, int]
"""A key, and the rank of its job, which settles ties."""
ANY_KEY: Key = NO_GIVE + 1, 0


def lane_id(rank: int, index: int) -> int:
    """A number for a running lane that rises with the rows, and stays the same when they shift."""
    return rank * MAX_TASKS + index


def rank_of(lane_id: int) -> int:
    return lane_id // MAX_TASKS


def lane_index(lane_id: int) -> int:
    return lane_id % MAX_TASKS


def rows_of(demand: Demand, number: int, rank: int, traits: Sequence[list[int]]) -> list[list[int]]:
    rows: list[list[int]] = []
    for index, lane in enumerate(demand.lanes):
        identity = rank, lane_id(rank, index), number, lane.need.key, demand.priority, demand.preemption_tier
        sizes = lane.need.peers, 0, lane.sizing, 0, lane.low * lane.need.peers, 0
        rows.append([*identity, *sizes, NO_WANT, NO_GIVE])
    rows[0][PERCENT] = demand.percentage
    for row, more in zip(rows, traits, strict=False):
        row += more
    return rows


class RunningTable:
    """A draft of the table. A removed job's rows stay, empty, until `commit`, so that none shifts."""

    def __init__(self, table: Ints) -> None:
        self._adopt(table)
        self._removed: list[tuple[int, int]] = []
        self._by_need: dict[int, Mask] = {}
        self._rivals: dict[tuple[int, ...], Ints] = {}
        self.changes = 0
        """How often a job has been added or removed, or what it holds beside its extras has changed."""

    def _adopt(self, table: Ints) -> None:
        self.table = table
        self._shared = not table.flags.writeable
        self.held, self.wants, self.gives = table[HELD], table[WANT], table[GIVE]
        self.ranks = table[RANK].data

    @property
    def traits(self) -> Ints:
        return self.table[TRAITS:]

    @property
    def leaves(self) -> Ints:
        return self.table[TRAITS + LEAF]

    @property
    def has_extras(self) -> Mask:
        return self.gives != NO_GIVE

    def with_fixed_extras(self) -> Ints:
        """The rows of the fixed lanes that are above their minimum."""
        return where(self.has_extras & (self.table[NEED] < 0))

    def extras(self, rows: Ints) -> Ints:
        """How many units each of these lanes has above its minimum."""
        return (self.held.take(rows) - self.table[LOW].take(rows)) // self.table[UNIT].take(rows)

    def extra_peers(self, rows: Ints) -> int:
        return int(self.held.take(rows).sum() - self.table[LOW].take(rows).sum())

    def set_traits(self, traits: Ints) -> None:
        self._adopt(np.concatenate([self.table[:TRAITS], traits]))

    def first_row(self, rank: int) -> int:
        return bisect_left(self.ranks, rank)

    def add(self, demand: Demand, number: int, rank: int, traits: Sequence[list[int]]) -> int:
        """Make rows for a job that starts, and return the first."""
        at = self.first_row(rank)
        self._adopt(spliced(self.table, at, at, *rows_of(demand, number, rank, traits)))
        self._by_need, self._rivals = {}, {}
        self.changes += 1
        return at

    def insert(self, rows: Sequence[list[int]]) -> None:
        """Add the rows of any number of jobs in one pass. The table must have no rows of removed jobs."""
        table = spliced(self.table, 0, 0, *rows)
        order: Ints = table[LANE].argsort(kind="stable")
        self._adopt(table.take(order, axis=1))
        self._by_need, self._rivals = {}, {}
        self.changes += 1

    def remove(self, first: int, count: int) -> None:
        for row in range(first, first + count):
            self.post(row, 0, NO_WANT, NO_GIVE)
        self.table[JOB, first : first + count] = _GONE
        self.table[PERCENT : LOW + 1, first : first + count] = 0
        self.changes += 1
        self._removed.append((first, first + count))

    def post(self, row: int, held: int, want: int, give: int) -> None:
        if self._shared:
            self._adopt(self.table.copy())
        self.held[row] = held
        self.wants[row] = want
        self.gives[row] = give

    def post_desired(self, row: int, *, low: int, unplaced: int) -> None:
        """Call `post` first, which makes the table writable."""
        self.changes += low != self.table.item(LOW, row)
        self.table[LOW, row], self.table[UNPLACED, row] = low, unplaced

    def with_needs(self, needs: Iterable[int]) -> Mask:
        chosen = nothing(self.table.shape[1])
        for need in needs:
            if need not in self._by_need:
                self._by_need[need] = self.table[NEED] == need
            chosen |= self._by_need[need]
        return chosen

    def rivals(self, floating_needs: Sequence[int]) -> Ints:
        """The rows of the fixed lanes and of these floating needs, newest first."""
        key = tuple(floating_needs)
        if key not in self._rivals:
            self._rivals[key] = where(self.with_needs(key) | (self.table[NEED] < 0))[::-1].copy()
        return self._rivals[key]

    def reach(self, keys: Ints, rows: Ints, bar: Key) -> Mask:
        """Which of these rows' keys come at `bar` or after it."""
        return keys >= bar[0] + (rows < self.first_row(bar[1]))

    def on_offer(self, rows: Ints, bar: Key) -> tuple[int, int]:
        """How many of the rows give from `bar` on, and all the extra peers that those hold."""
        giving = rows[self.reach(self.gives.take(rows), rows, bar)]
        return len(giving), self.extra_peers(giving)

    def commit(self) -> Ints:
        if not self._removed:
            return sealed(self.table)
        edges = [0, *(edge for span in sorted(self._removed) for edge in span), self.table.shape[1]]
        parts = [self.table[:, start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
        return sealed(np.concatenate(parts, axis=1))
