"""The keys of the extras of several queues, found by dealing them out one by one, as cards are.

Every minimum is counted first. Each leaf then deals to its jobs, and each job to its tasks, by the job and task
schedulers. A worker's key is its leaf's load just before it was dealt. It leaves out the worker's own size, or a large
one could push an earlier key up, and the order would go round in circles.

There are two deals. The first has the workers that fit what is left of their guarantee, and the second the rest, whose
keys all come later. Each task also has a *want*, which stands where its next worker would be dealt and adds no load.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import (
    HIGHEST,
    Ints,
    Mask,
    any_row,
    counting_up,
    counts_by,
    highest,
    marked,
    sums_before,
    sums_by,
    where,
    zeros,
)
from ..draft import task_table
from ..draft.draft import Draft
from ..draft.quotas import Quotas
from ..draft.running_table import HELD, LOW, PERCENT, RANK, TRAITS, UNIT
from ..draft.task_order import task_keys
from ..model.queues import AMOUNTS, LEAF, UNSET

UNGUARANTEED = 1 << 61
"""Added to every key of the second deal."""
_WANT, _TURN, _GUARANTEED, _LAST_GUARANTEED, _LAST, _HELD, _ROWS = range(7)
"""The fields of a `Deal`. _LAST is where the lane's keys end, and _HELD what it had when they were dealt."""


class Deal:
    """What the order needs to know of each row of the running table."""

    def __init__(self) -> None:
        self._table = zeros(_ROWS, 0)
        self._keys = zeros(0)
        """The extras' keys, lane by lane and in rising order. Those of earlier deals are left in it, unused."""

    @property
    def wants(self) -> Ints:
        """The key of the lane's next unit."""
        return self._table[_WANT]

    @property
    def turns(self) -> Ints:
        """The latest want of any of its tasks, even of one that is at its maximum."""
        return self._table[_TURN]

    @property
    def guaranteed_extras(self) -> Ints:
        """How many extras the lane has in the first deal."""
        return self._table[_GUARANTEED]

    @property
    def last_guaranteed(self) -> Ints:
        """The key of the last of those, or LOWEST."""
        return self._table[_LAST_GUARANTEED]

    def keys(self, rows: Ints, behind: Ints | int = 0) -> Ints:
        """The keys of the lanes' last extras, or of those with so many after them. A lane always loses its last key."""
        last: Ints = self._table[_LAST].take(rows)
        return self._keys.take(last - behind)

    def catch_up(self, draft: Draft, quotas: Quotas) -> None:
        """Deal anew under each guarantor where a lane has changed. No other key depends on that."""
        running = draft.running
        if started := len(running.held) - self._table.shape[1]:
            self._table = np.hstack([self._table, np.full((_ROWS, started), -1)])
        if not len(changed := where(running.held != self._table[_HELD])):
            return
        guarantors = quotas.tree.nearest_guarantors.take(running.leaves)
        rows = where(marked(guarantors.take(changed), len(quotas.tree.queues)).take(guarantors))
        dealer = _Dealer(draft, quotas, rows)
        cards = _cards(draft, rows, dealer.jobs)
        self._store(rows, cards, dealer.deal(cards))
        self._table[_HELD] = running.held

    def _store(self, rows: Ints, cards: "_Cards", keys: Ints) -> None:
        lanes, size = cards.lanes, len(rows)
        is_want, is_guaranteed = ~cards.is_held, cards.is_held & (keys < UNGUARANTEED)
        can_be_served = is_want & cards.can_grow
        self._table[_WANT, rows] = -highest(lanes[can_be_served], -keys[can_be_served], size).clip(-HIGHEST)
        self._table[_TURN, rows] = highest(lanes[is_want], keys[is_want], size)
        self._table[_GUARANTEED, rows] = counts_by(lanes[is_guaranteed], size)
        self._table[_LAST_GUARANTEED, rows] = highest(lanes[is_guaranteed], keys[is_guaranteed], size)
        owners = lanes[cards.is_held]
        self._table[_LAST, rows] = len(self._keys) + counts_by(owners, size).cumsum() - 1
        self._keys = np.concatenate([self._keys, keys[cards.is_held].take(owners.argsort(kind="stable"))])


class _Cards(NamedTuple):
    """Extras and wants, job by job, and in each job in the order of its task scheduler."""

    lanes: Ints
    """Each card's lane, as an index among the lanes that are being dealt."""
    is_held: Mask
    can_grow: Mask
    """Whether its task is below its maximum."""


def _cards(draft: Draft, rows: Ints, jobs: Ints) -> _Cards:
    tasks, lanes = draft.elastic_tasks.of_lanes(draft.running, rows)
    sizes = tasks[task_table.COUNT] - tasks[task_table.LOW] + 1
    of_card = np.arange(len(sizes)).repeat(sizes)
    ordinals = tasks[task_table.LOW].take(of_card) + counting_up(sizes)
    is_want: Mask = ordinals == tasks[task_table.COUNT].take(of_card)
    job_of_task: Ints = jobs.take(lanes)
    if (job_of_task[1:] == job_of_task[:-1]).any():
        indexes, weights = tasks[task_table.TASK].take(of_card), tasks[task_table.WEIGHT].take(of_card)
        order = np.lexsort((task_keys(indexes, weights, ordinals, is_want), job_of_task.take(of_card)))
        of_card, is_want = of_card.take(order), is_want.take(order)
    can_grow: Mask = tasks[task_table.COUNT] < tasks[task_table.HIGH]
    return _Cards(lanes=lanes.take(of_card), is_held=~is_want, can_grow=can_grow.take(of_card))


class _Dealer:
    """Deals some rows of the running table. A *hand* is the indexes of some cards."""

    def __init__(self, draft: Draft, quotas: Quotas, rows: Ints) -> None:
        tree, table = quotas.tree, draft.running.table.take(rows, axis=1)
        queues, amounts = len(tree.queues), table[TRAITS + AMOUNTS :]
        self._job_order, self._table = draft.job_order, table
        self._leaves: Ints = table[TRAITS + LEAF]
        self.jobs: Ints = table[RANK].searchsorted(table[RANK])
        """For each lane, the first of its job."""
        self._held = sums_by(self.jobs, table[HELD], len(rows))
        self._sizes, self._factors = quotas.weigh(amounts), tree.factors
        self._guarantors = tree.nearest_guarantors.take(self._leaves)
        self._leaves_share = bool((self._guarantors != self._leaves).any())
        """Whether some leaves have a guarantee in common."""
        self._sorts_once = not (self._leaves_share or (self.jobs[1:] == self.jobs[:-1]).any())
        """Leaving out a lane's cards changes the order of others only if its job has another lane."""
        # The guarantees of resources that a lane doesn't use, and the resources without one, don't count for it.
        is_guaranteed: Mask = tree.own_guarantees.take(self._guarantors, axis=1) != UNSET
        counted = where(any_row(is_guaranteed.T))
        self._uses: Ints = (amounts * is_guaranteed).take(counted, axis=0)

        # What has been dealt so far: to each job, to each leaf, and out of each guarantee.
        self._positions, self._loads = zeros(len(rows)), zeros(queues)
        self._left = tree.own_guarantees.take(counted, axis=0)
        self._give(np.minimum(table[LOW], table[HELD]) // table[UNIT])

    def _give(self, units: Ints) -> None:
        np.add.at(self._positions, self.jobs, units * self._table[UNIT])
        np.add.at(self._loads, self._leaves, units * self._sizes)
        for left, uses in zip(self._left, self._uses, strict=True):
            np.subtract.at(left, self._guarantors, units * uses)

    def deal(self, cards: _Cards) -> Ints:
        """The key of each card."""
        keys = np.full(len(cards.lanes), UNGUARANTEED)
        whole = self._sorted(cards, np.arange(len(keys))) if self._sorts_once else np.arange(len(keys))
        hand = self._fitting(cards, whole[any_row(self._uses > 0).take(cards.lanes.take(whole))])
        # A pass ends at the first worker that doesn't fit, which is then left out with all as large as it.
        while len(hand):
            hand = self._fitting(cards, self._deal_while_guaranteed(cards, hand, keys))
        rest, rest_keys = self._in_order(cards, whole[keys.take(whole) == UNGUARANTEED])
        keys[rest] += rest_keys
        return keys

    def _fitting(self, cards: _Cards, hand: Ints) -> Ints:
        too_large = any_row(self._uses > np.maximum(self._left, 0).take(self._guarantors, axis=1))
        return hand[~too_large.take(cards.lanes.take(hand))]

    def _deal_while_guaranteed(self, cards: _Cards, hand: Ints, keys: Ints) -> Ints:
        """Set the keys of the cards before each guarantor's first worker that doesn't fit. Returns those from it on."""
        hand, hand_keys = self._in_order(cards, hand)
        if self._leaves_share:
            by_guarantor = np.lexsort((hand_keys, self._guarantors.take(cards.lanes.take(hand))))
            hand, hand_keys = hand.take(by_guarantor), hand_keys.take(by_guarantor)
        lanes, is_held = cards.lanes.take(hand), cards.is_held.take(hand)
        guarantors = self._guarantors.take(lanes)
        firsts, fits = _firsts(guarantors), np.ones(len(hand), np.bool_)
        for left, uses in zip(np.maximum(self._left, 0), self._uses.take(lanes, axis=1), strict=True):
            fits &= (sums_before(uses * is_held, firsts) + uses <= left.take(guarantors)) | (uses == 0)
        ends_the_pass = (is_held & ~fits).astype(np.int64)
        is_late = sums_before(ends_the_pass, firsts) + ends_the_pass > 0
        dealt = fits & ~is_late
        keys[hand[dealt]] = hand_keys[dealt]
        self._give(counts_by(lanes[dealt & is_held], len(self.jobs)))
        return hand[is_late]

    def _in_order(self, cards: _Cards, hand: Ints) -> tuple[Ints, Ints]:
        """The cards leaf by leaf, as they would be dealt next, and their keys."""
        hand = hand if self._sorts_once else self._sorted(cards, np.sort(hand))
        lanes = cards.lanes.take(hand)
        leaves, sizes = self._leaves.take(lanes), self._sizes.take(lanes) * cards.is_held.take(hand)
        loads = self._loads.take(leaves) + sums_before(sizes, _firsts(leaves))
        return hand, loads * self._factors.take(leaves)

    def _sorted(self, cards: _Cards, hand: Ints) -> Ints:
        """The cards sorted by leaf, and in each leaf by the job scheduler."""
        table, lanes = self._table, cards.lanes.take(hand)
        jobs, peers = self.jobs.take(lanes), table[UNIT].take(lanes)
        positions = self._positions.take(jobs) + sums_before(peers * cards.is_held.take(hand), _firsts(jobs))
        percentages, ranks = table[PERCENT].take(jobs), table[RANK].take(jobs)
        job_keys = self._job_order.extra_key(percentages, ranks, positions, peers, self._held.take(jobs))
        return hand.take(np.lexsort((job_keys, self._leaves.take(lanes))))


def _firsts(groups: Ints) -> Ints:
    """For each of some sorted values, the index of the first that equals it."""
    indexes = np.arange(len(groups))
    indexes[1:] *= groups[1:] != groups[:-1]
    return np.maximum.accumulate(indexes)
