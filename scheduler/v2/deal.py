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
    LOWEST,
    Ints,
    Mask,
    any_row,
    counting_up,
    counts_by,
    highest,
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


class Deal:
    """Every array but `keys` has a value for each row of the running table."""

    def __init__(self) -> None:
        self.wants = zeros(0)
        """The key of the lane's next unit."""
        self.turns = zeros(0)
        """The latest want of any of its tasks, even of one that is at its maximum."""
        self._keys, self._owners = zeros(0), zeros(0)
        """Of every extra, lane by lane and in rising order, with its row."""
        self._lasts, self._held = zeros(0), zeros(0)

    def keys(self, rows: Ints, behind: Ints | int = 0) -> Ints:
        """Of the lanes' last extras, or of those with so many after them. A lane always loses its last key."""
        return self._keys.take(self._lasts.take(rows) - behind)

    def guaranteed_extras(self) -> Ints:
        """How many each lane has in the first deal."""
        return counts_by(self._owners[self._keys < UNGUARANTEED], len(self._held))

    def latest_guaranteed(self, groups: Ints, size: int) -> Ints:
        """The latest key in the first deal, of each group of lanes."""
        return highest(groups.take(self._owners), np.where(self._keys < UNGUARANTEED, self._keys, LOWEST), size)

    def catch_up(self, draft: Draft, quotas: Quotas) -> None:
        """Deal anew under each guarantor where a lane has changed. No other key depends on that."""
        running = draft.running
        if added := len(running.held) - len(self._held):
            self.wants, self.turns, self._lasts, self._held = (
                np.concatenate([each, np.full(added, -1)]) for each in (self.wants, self.turns, self._lasts, self._held)
            )
        if not len(changed := where(running.held != self._held)):
            return
        guarantors = quotas.tree.nearest_guarantors.take(running.leaves)
        is_stale: Mask = counts_by(guarantors.take(changed), len(quotas.tree.queues)).take(guarantors) > 0
        rows = where(is_stale)
        dealer = _Dealer(draft, quotas, rows)
        cards = _cards(draft, is_stale, dealer.jobs)
        self._store(is_stale, rows, cards, dealer.deal(cards))
        self._held = running.held.copy()

    def _store(self, is_stale: Mask, rows: Ints, cards: "_Cards", keys: Ints) -> None:
        wants, extras = where(~cards.is_held), where(cards.is_held)
        lanes, want_keys = cards.lanes.take(wants), keys.take(wants)
        self.turns[rows] = highest(lanes, want_keys, len(rows))
        growing = cards.can_grow.take(wants)
        self.wants[rows] = -highest(lanes[growing], -want_keys[growing], len(rows)).clip(-HIGHEST)
        extras = extras.take(cards.lanes.take(extras).argsort(kind="stable"))
        kept = ~is_stale.take(self._owners)
        self._keys = np.concatenate([self._keys[kept], keys.take(extras)])
        self._owners = np.concatenate([self._owners[kept], rows.take(cards.lanes.take(extras))])
        lasts = where(np.diff(self._owners, append=-1))
        self._lasts[self._owners.take(lasts)] = lasts


class _Cards(NamedTuple):
    """Extras and wants, job by job, and in each job in the order of its task scheduler."""

    lanes: Ints
    """Counted among the lanes that are being dealt."""
    is_held: Mask
    can_grow: Mask
    """Whether its task is below its maximum."""


def _cards(draft: Draft, is_dealt: Mask, jobs: Ints) -> _Cards:
    rows = draft.elastic_tasks.rows_in(draft.running)
    chosen = where(is_dealt.take(rows))
    tasks, lanes = draft.elastic_tasks.table.take(chosen, axis=1), (is_dealt.cumsum() - 1).take(rows.take(chosen))
    sizes = tasks[task_table.COUNT] - tasks[task_table.LOW] + 1
    of_card = np.arange(len(sizes)).repeat(sizes)
    ordinals = tasks[task_table.LOW].take(of_card) + counting_up(sizes)
    is_want: Mask = ordinals == tasks[task_table.COUNT].take(of_card)
    keys = task_keys(tasks[task_table.TASK].take(of_card), tasks[task_table.WEIGHT].take(of_card), ordinals, is_want)
    order = np.lexsort((keys, jobs.take(lanes).take(of_card)))
    of_card, can_grow = of_card.take(order), tasks[task_table.COUNT] < tasks[task_table.HIGH]
    return _Cards(lanes=lanes.take(of_card), is_held=~is_want.take(order), can_grow=can_grow.take(of_card))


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
        """Whether some have a guarantee in common."""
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
        hand = self._fitting(cards, where(any_row(self._uses > 0).take(cards.lanes)))
        # A pass ends at the first worker that doesn't fit, which is then left out with all as large as it.
        while len(hand):
            hand = self._fitting(cards, self._deal_while_guaranteed(cards, hand, keys))
        rest, rest_keys = self._in_order(cards, where(keys == UNGUARANTEED))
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
        return np.sort(hand[is_late])

    def _in_order(self, cards: _Cards, hand: Ints) -> tuple[Ints, Ints]:
        """The cards leaf by leaf, as they would be dealt next, and their keys."""
        table, lanes, is_held = self._table, cards.lanes.take(hand), cards.is_held.take(hand)
        jobs, peers = self.jobs.take(lanes), table[UNIT].take(lanes)
        positions = self._positions.take(jobs) + sums_before(peers * is_held, _firsts(jobs))
        percentages, ranks = table[PERCENT].take(jobs), table[RANK].take(jobs)
        job_keys = self._job_order.extra_key(percentages, ranks, positions, peers, self._held.take(jobs))
        order = np.lexsort((job_keys, self._leaves.take(lanes)))
        lanes = lanes.take(order)
        leaves, sizes = self._leaves.take(lanes), self._sizes.take(lanes) * is_held.take(order)
        loads = self._loads.take(leaves) + sums_before(sizes, _firsts(leaves))
        return hand.take(order), loads * self._factors.take(leaves)


def _firsts(groups: Ints) -> Ints:
    """For each of some sorted values, the index of the first that equals it."""
    indexes = np.arange(len(groups))
    indexes[1:] *= groups[1:] != groups[:-1]
    return np.maximum.accumulate(indexes)
