"""Whose want is served next, and whose needn't be tried once one has failed."""

from typing import Protocol

import numpy as np

from ..base.arrays import HIGHEST, LOWEST, Ints, Mask, any_row, everything, highest, where
from ..draft.draft import Draft
from ..draft.quotas import Quotas, covers, would_cover
from ..draft.running_table import NEED, NO_GIVE
from ..model.lanes import floating
from ..model.queues import AMOUNTS
from ..placing.acquire import rivals
from ..placing.place import Lack
from .rights import AcrossQueues

_UNGUARANTEED = 1 << 61
"""Added to a load, so that all that a guarantee covers comes first."""


class GrowthOrder(Protocol):
    def next_want(self, below: int) -> int | None:
        """The row in the running table to serve next, of those with keys under `below`."""
        ...

    def stride(self, free: int, eager: int) -> int:
        """How many units that row should ask for, if there is room for `free` and it would like `eager`."""
        ...

    def mark_full(self, row: int, lack: Lack) -> None: ...


def growth_order(draft: Draft) -> GrowthOrder:
    return _AmongJobs(draft) if draft.quotas is None else _AmongQueues(draft, draft.quotas)


def _competing(draft: Draft, row: int, lack: Lack) -> list[int]:
    """The needs that fail wherever this row's has: its own, and those that compete for the same peers."""
    need: int = draft.running.table.item(NEED, row)
    return [need, *(floating(tags).key for tags in (lack.shortage.needs if lack.shortage and need > 0 else ()))]


class _AmongJobs:
    """The lowest key is next. Later wants have fewer donors, so one failure stands for all of its kind."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._open: Mask | None = None
        self._wanting = 0

    def _wants(self) -> Ints:
        wants = self._draft.running.wants
        return wants if self._open is None else np.where(self._open, wants, HIGHEST)

    def next_want(self, below: int) -> int | None:
        if not len(wants := self._wants()):
            return None
        row = int(wants.argmin())
        return row if wants.item(row) < below else None

    def stride(self, free: int, eager: int) -> int:
        if free > 1 and not self._wanting:
            self._wanting = int(np.count_nonzero(self._wants() != HIGHEST))
        return max(free // self._wanting if free > 1 else 0, eager)

    def mark_full(self, row: int, lack: Lack) -> None:
        others = ~self._draft.running.with_needs(_competing(self._draft, row, lack))
        self._open, self._wanting = others if self._open is None else self._open & others, 0


class _AmongQueues:
    """Each queue puts forward its lowest key. Guarantees go first, then the lowest resulting load, then history."""

    def __init__(self, draft: Draft, quotas: Quotas) -> None:
        self._draft, self._quotas, self._queues = draft, quotas, len(quotas.tree.queues)
        self._open = everything(len(draft.running.wants))
        self._probed: set[int] = set()
        self._heads = self._rows = where(self._open[:0])
        self._places, self._next = self._heads, 0

    def _place(self, rows: Ints) -> Ints:
        """Where each row's next unit would leave its queue."""
        quotas, running = self._quotas, self._draft.running
        leaves, amounts = running.leaves.take(rows), running.traits[AMOUNTS:].take(rows, axis=1)
        covered = would_cover(quotas.slack().take(leaves, axis=1), amounts)
        return quotas.loads(leaves, amounts) + _UNGUARANTEED * ~covered

    def _highest(self, groups: Ints, values: Ints) -> Ints:
        return highest(groups, values, self._queues)

    def next_want(self, below: int) -> int | None:
        draft, quotas, running = self._draft, self._quotas, self._draft.running
        self._rows = rows = self._not_capped(where((running.wants < below) & self._open))
        if not len(rows):
            return None
        leaves, keys = running.leaves.take(rows), -running.wants.take(rows)
        lowest = where(keys == self._highest(leaves, keys).take(leaves))
        _, first_of_each_queue = np.unique(leaves.take(lowest), return_index=True)
        self._heads = heads = np.sort(rows.take(lowest.take(first_of_each_queue)))
        self._places, leaves = self._place(heads), running.leaves.take(heads)
        tied: list[int] = where(self._places == self._places.min()).tolist()
        self._next = min(tied, key=lambda at: quotas.priority(leaves.item(at), draft.clock)) if tied[1:] else tied[0]
        return heads.item(self._next)

    def _not_capped(self, rows: Ints) -> Ints:
        """Less those that a max holds back, unless some extra worker under that max might yield to them."""
        quotas, running = self._quotas, self._draft.running
        if not len(rows):
            return rows
        headroom = quotas.headroom(quotas.usage).take(running.leaves.take(rows), axis=1)
        lacking = running.traits[AMOUNTS:].take(rows, axis=1) > headroom
        hopeful = everything(len(rows))
        for resource in where(any_row(lacking.T)).tolist():
            givers = where((running.gives != NO_GIVE) & (running.traits[AMOUNTS + resource] > 0))
            hopeful &= (
                ~lacking[resource] | self._hopes_in_own_queue(rows, givers) | self._hopes_under_limit_root(rows, givers)
            )
        return rows[hopeful]

    def _hopes_in_own_queue(self, rows: Ints, givers: Ints) -> Mask:
        running, leaves = self._draft.running, self._draft.running.leaves
        latest_give = self._highest(leaves.take(givers), running.gives.take(givers))
        return latest_give.take(leaves.take(rows)) >= running.wants[rows]

    def _left_with(self, givers: Ints) -> Ints:
        """Where giving a unit would leave each row's queue. Inside its own guarantee it gives to no other."""
        quotas, running = self._quotas, self._draft.running
        leaves, amounts = running.leaves.take(givers), running.traits[AMOUNTS:].take(givers, axis=1)
        safe = quotas.tree.has_guarantee.take(leaves) & covers(quotas.slack().take(leaves, axis=1), amounts)
        return np.where(safe, LOWEST, quotas.loads(leaves, -amounts))

    def _needed(self, rows: Ints) -> Ints:
        """The least that another queue must be left with, for each row to take from it."""
        places = self._place(rows)
        return np.where(places < _UNGUARANTEED, 0, places - _UNGUARANTEED)

    def _hopes_under_limit_root(self, rows: Ints, givers: Ints) -> Mask:
        limit_roots = self._quotas.tree.limit_roots.take(self._draft.running.leaves)
        most_left = self._highest(limit_roots.take(givers), self._left_with(givers))
        return most_left.take(limit_roots.take(rows)) >= self._needed(rows)

    def stride(self, free: int, eager: int) -> int:
        """Of free room, never more than is its queue's due: an overshoot by less than a unit's load would stay."""
        if not free:
            return eager
        quotas, running, row = self._quotas, self._draft.running, self._heads[[self._next]]
        leaves, factors = running.leaves, quotas.tree.factors
        queues = int((-(-factors[leaves[row]] // factors.take(leaves.take(self._heads)))).sum())
        lanes = int(np.count_nonzero(leaves.take(self._rows) == leaves[row]))
        if eager > 1 and len(self._heads) > 1:
            step = quotas.loads(leaves[row], running.traits[AMOUNTS:, row]) - quotas.loads(leaves[row])
            mine, second = np.partition(self._places, 1)[:2].tolist()
            eager = min(eager, 1 + (second - mine) // max(step.item(), 1))
        return max(free // queues // lanes, eager)

    def mark_full(self, row: int, lack: Lack) -> None:
        """Later queues can have no more of free room or of other queues than this one, but each has its own extras."""
        draft, quotas, running = self._draft, self._quotas, self._draft.running
        leaves, alike = running.leaves, running.with_needs(_competing(draft, row, lack))
        self._open &= ~(alike & (leaves == leaves[row]))
        need: int = running.table.item(NEED, row)
        if lack.cap or need in self._probed or not len(rows := where(alike & self._open & (running.wants != HIGHEST))):
            return
        self._probed.add(need)
        in_own_queue, givers = self._givers(rows, lack)
        rights = AcrossQueues(quotas, [(draft.lane_at(row), 1)])
        missed = givers[~rights.may_take(leaves.take(givers), running.traits[AMOUNTS:].take(givers, axis=1))]
        of_failed_queue = givers[leaves.take(givers) == leaves[row]]
        from_the_failed = self._needed(rows) <= self._left_with(of_failed_queue).max(initial=LOWEST)
        lighter = self._place(rows) < self._places[self._next]  # hidden behind a heavier want of their own queue
        self._open[rows] = (
            self._hopes_in_own_queue(rows, in_own_queue)
            | self._hopes_under_limit_root(rows, missed)
            | from_the_failed
            | lighter
        )

    def _givers(self, rows: Ints, lack: Lack) -> tuple[Ints, Ints]:
        """The lanes with extras that might end the lack: for one of the rows in their own queue, and for anyone."""
        draft, running = self._draft, self._draft.running
        if lack.shortage:
            givers = rivals(draft, lack)
            givers = givers[running.gives.take(givers) != NO_GIVE]
            return givers, givers
        room, leaves = draft.room, running.leaves
        offer = draft.elastic_units.extras(
            running, running.gives != NO_GIVE, room.could_hold(lack.need), draft.job_order
        )
        offer = offer.sufficient(room, lack.need)
        earliest = -self._highest(leaves.take(rows), -running.wants.take(rows)).clip(-HIGHEST)
        late = offer.only(offer.keys >= earliest.take(leaves.take(offer.lanes)))
        return late.sufficient(room, lack.need, leaves.take(late.lanes)).lanes, np.unique(offer.lanes)
