"""The queues' part of a draft: what each uses, against its guarantee and its max."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from functools import cached_property
from operator import itemgetter

import numpy as np

from ..base.arrays import Ints, Mask, ints, sealed, where
from ..model import fair_share
from ..model.fair_share import History, Scarcity
from ..model.machine import PEERS, WHOLE
from ..model.quantities import CPU
from ..model.queues import AMOUNTS, UNSET, leaves_in
from ..model.schedule import QueueState
from ..nodes.room import Room
from .cap import Cap
from .job import Asks, DraftLane
from .running_table import JOB, LOW, TRAITS, RunningTable
from .user_limits import UserLimits

_LOAD_BITS = 40
"""The whole cluster weighs under 2 to this power, so that a load with the largest factor fits an int64."""
_AMOUNT_BITS = 24


def _within(slack: Ints, amounts: Ints, more: Ints | int) -> Mask:
    """Work stands within a guarantee if it uses something that is guaranteed, and no such resource is overdrawn."""
    counted = (amounts > 0) & (slack != UNSET)
    return counted.any(axis=0) & ~(counted & (slack < more)).any(axis=0)


def covers(slack: Ints, amounts: Ints, taken: Ints | int = 0) -> Mask:
    """For each column, whether running work with these amounts is within a guarantee, once `taken` units have gone."""
    return _within(slack, amounts, -amounts * taken)


def would_cover(slack: Ints, amounts: Ints) -> Mask:
    """For each column, whether work with these amounts would be within a guarantee once it was added."""
    return _within(slack, amounts, amounts)


def is_unfilled(slack: Ints, amounts: Ints) -> Mask:
    """Whether something is left of the guarantees that count for such work."""
    return _within(slack, amounts, 1)


class Quotas:
    """Its arrays have a row for each resource and a column for each queue. *Slack* is what is left of a guarantee."""

    def __init__(self, queue_state: QueueState, room: Room) -> None:
        self.tree, self.history, self.set_aside = queue_state.tree, queue_state.history, queue_state.set_aside
        self.set_aside_passed = False
        """Whether the nodes that are set aside, or the job that they are for, have changed during this entry."""
        self.before, self.peak = queue_state.usage, queue_state.usage
        """The usage when the draft was opened, and the highest that it has been during this entry."""
        self.changed_leaves: set[int] = set()
        """The leaves in which a job has gained or lost something during this entry."""
        self._room, self._usage, self._limits = room, queue_state.usage, self.tree.max
        self._users = UserLimits(self.tree, queue_state.user_usage)
        self._charges: dict[DraftLane, int] = {}
        self._slacks: dict[tuple[int, ...], Ints] = {}
        self._priorities: dict[int, int] = {}
        self._minimums = -1, queue_state.usage

    def charge(self, lane: DraftLane, units: int) -> None:
        """Note that a lane has gained or lost units. The usage catches up when it is next read."""
        self._charges[lane] = self._charges.get(lane, 0) + units

    @property
    def usage(self) -> Ints:
        self._post_charges()
        return self._usage

    @property
    def users(self) -> UserLimits:
        self._post_charges()
        return self._users

    def _post_charges(self) -> None:
        if self._charges:
            usage = self._usage.copy()
            for lane, units in filter(itemgetter(1), self._charges.items()):
                self.changed_leaves.add(leaf := self.leaf(lane))
                for resource, amount in enumerate(self.tree.vector(lane.need.amounts)):
                    for queue in self.tree.lineages[leaf]:
                        usage[resource, queue] += amount * units
                if self.tree.limits_users:
                    amounts = [amount * units for amount in self.tree.vector(lane.need.amounts)]
                    self._users.charge(lane.job.demand.terms, amounts)
            self._usage, self.peak = usage, np.maximum(self.peak, usage)
            self._charges, self._slacks = {}, {}

    def minimums(self, running: RunningTable) -> Ints:
        """What each queue would use without its extras."""
        as_of, usage = self._minimums
        if as_of != running.changes:
            usage = self.tree.summed(running.traits, running.table[LOW])
            self._minimums = running.changes, usage
        return usage

    def leaf(self, lane: DraftLane) -> int:
        return self.tree.leaf(lane.job.demand.terms)

    def is_alone(self, leaf: int) -> bool:
        """Whether no other leaf has used anything during this entry."""
        used = np.maximum(self.usage[0], self.peak[0])
        used[self.tree.lineages[leaf]] = 0
        return not used.any()

    @property
    def is_newly_alone(self) -> bool:
        """Whether one leaf has all that is in use, though another has had some during this entry."""
        used = self.usage[0]
        return bool(self.peak[0][used == 0].any() and (used[used > 0] == used.max()).all())

    def amounts(self, asks: Asks) -> Ints:
        """What the asks take together, as one column."""
        return ints(self._sums(asks))[:, None]

    def _sums(self, asks: Asks) -> list[int]:
        vectors = [[amount * units for amount in self.tree.vector(lane.need.amounts)] for lane, units in asks]
        return [min(sum(row), UNSET - 1) for row in zip(*vectors, strict=True)]

    # Limits.

    def cap(self, asks: Asks) -> Cap | None:
        """The nearest limit that the asks would pass."""
        lineage, usage = self.tree.lineages[self.leaf(asks[0][0])], self.usage
        for resource, amount in enumerate(amounts := self._sums(asks)):
            for queue in lineage if amount else ():
                limit: int = self._limits.item(resource, queue)
                if limit != UNSET and (excess := usage.item(resource, queue) + amount - limit) > 0:
                    return Cap(queue, resource, excess)
        return self.users.cap(asks[0][0].job.demand.terms, amounts) if self.tree.limits_users else None

    def excess(self) -> Cap | None:
        """A max that is passed already, as when it has just been lowered."""
        over = self.usage - self._limits
        resource, queue = divmod(int(over.argmax()), over.shape[1])
        return Cap(queue, resource, over.item(resource, queue)) if over[resource, queue] > 0 else self.users.excess()

    def headroom(self, usage: Ints) -> Ints:
        """The least that is left under a max on each queue's path."""
        return np.where(self._limits == UNSET, UNSET, self._limits - usage).take(self.tree.paths, axis=1).min(axis=1)

    @contextmanager
    def limited_to_guarantee(self, asks: Asks) -> Generator[None]:
        """Inside the block, the guarantees that entitle the asks are limits too."""
        tree = self.tree
        cells = np.ix_(where(self.amounts(asks)[:, 0]), ints(tree.guarantors(self.leaf(asks[0][0]))))
        self._limits = tree.max.copy()
        self._limits[cells] = np.minimum(tree.max[cells], tree.guaranteed[cells])
        try:
            yield
        finally:
            self._limits = tree.max

    # Guarantees.

    def slack(self, ignored: Sequence[int] = ()) -> Ints:
        """What is left of each queue's own guarantee, or if it has none, the least that is left on its path."""
        usage, key = self.usage, tuple(ignored)
        if key not in self._slacks:
            self._slacks[key] = self.slack_at(usage, ignored)
        return self._slacks[key]

    def slack_at(self, usage: Ints, ignored: Sequence[int] = (), *, whole_path: bool = False) -> Ints:
        tree = self.tree
        left = np.where(tree.guaranteed == UNSET, UNSET, tree.guaranteed - usage)
        left[:, ignored] = UNSET
        least = left.take(tree.paths, axis=1).min(axis=1)
        return least if whole_path else np.where(tree.has_guarantee, left, least)

    def shelters(self, running: RunningTable, lanes: Ints, ignored: Sequence[int]) -> Mask:
        """Which of these rows of the running table belong to jobs whose minimums stand within a guarantee.

        Extras don't count, as they don't for a job that asks. Otherwise two jobs could each be the other's victim.
        """
        if not (guarded := self.tree.is_guarded.take(leaves_in(lanes[TRAITS:]))).any():
            return guarded
        slack = self.slack_at(self.tree.summed(running.traits, np.minimum(running.table[LOW], running.held)), ignored)
        first_of_job = np.diff(lanes[JOB], prepend=-2) != 0
        uses_by_job = np.maximum.reduceat(lanes[TRAITS + AMOUNTS :], where(first_of_job), axis=1)
        uses = uses_by_job.take(first_of_job.cumsum() - 1, axis=1)
        return covers(slack.take(leaves_in(lanes[TRAITS:]), axis=1), uses)

    # Fair share.

    @cached_property
    def totals(self) -> dict[str, int]:
        """What the nodes offer of each resource. It is cached, so no edit may follow the first reading."""
        return self._room.capacity()

    @cached_property
    def _scales(self) -> tuple[Ints, Ints, Ints]:
        totals = [self.totals[name] for name in self.tree.resources]
        shifts = [max(0, total.bit_length() - _AMOUNT_BITS) for total in totals]
        whole = (1 << _LOAD_BITS) // len(totals)
        weights = [whole // max(total >> shift, 1) for total, shift in zip(totals, shifts, strict=True)]
        return ints(totals)[:, None], ints(shifts)[:, None], ints(weights)

    def loads(self, leaves: Ints, more: Ints | int = 0) -> Ints:
        """The load of each leaf if it used `more` than it does: its usage, weighed by scarcity, times its factor."""
        return self.weigh(self.usage.take(leaves, axis=1) + more) * self.tree.factors.take(leaves)

    def weigh(self, amounts: Ints) -> Ints:
        """What each column of amounts adds to a load, before the priority factor."""
        totals, shifts, weights = self._scales
        return weights @ (np.minimum(amounts, totals) >> shifts)

    @cached_property
    def _scarcity(self) -> Scarcity:
        return fair_share.scarcity(self.totals) if CPU in self.totals else _by_peers(self.totals)

    def worth(self, amounts: Sequence[int]) -> int:
        """What a column of amounts counts for in fair share."""
        return fair_share.usage(self._scarcity, dict(zip(self.tree.resources, amounts, strict=True)))

    def priority(self, leaf: int, clock: int) -> int:
        if leaf not in self._priorities:
            self._priorities[leaf] = self.tree.priority(leaf, self.history, clock)
        return self._priorities[leaf]

    def record_usage(self, clock: int, *, rescaled: bool) -> None:
        """Bring the history up to date. If scarcity may have changed, so may the worth of every queue's usage."""
        usage, tree = self.usage, self.tree
        changed = usage != self.before
        columns = where((changed | (usage > 0) if rescaled else changed).any(axis=0))
        steps: dict[str, History] = {}
        for column, amounts in zip(map(int, columns), usage[:, columns].T.tolist(), strict=True):
            if (name := tree.queues[column].name) in tree.leaves:
                history = self.history.get(name, History())
                if (worth := self.worth(amounts)) != history.usage:
                    steps[name] = history.using(worth, clock, tree.sharing.half_life)
        self.history = self.history.update(steps)

    def commit(self) -> QueueState:
        return QueueState(
            tree=self.tree,
            usage=sealed(self.usage),
            history=self.history,
            set_aside=self.set_aside,
            user_usage=self.users.usage,
        )


def _by_peers(totals: dict[str, int]) -> Scarcity:
    """Without cpu every score would be zero, so a peer stands in for a core."""
    return fair_share.scarcity({**totals, CPU: totals[PEERS] * WHOLE})
