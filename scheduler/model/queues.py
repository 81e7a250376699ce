"""The tree of queues, as the scheduler reads it: one column for each queue, one row for each resource."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from attrs import frozen

from ..base.arrays import Ints, Mask, any_row, fingerprint, ints, marked, sealed, zeros
from ..base.maps import Map
from .demand import DEFAULT_QUEUE, Age, Demand, Terms
from .fair_share import History, priority
from .machine import WHOLE, Resources

ROOT = "root"
RECOVERY_QUEUE = "root.@recovery@"
UNSET = 1 << 62
"""Stands for a guarantee or a max that is not set. No cluster has so much of anything."""
MAX_FACTOR = 1000 * WHOLE

LEAF, QUEUE, RESERVATION, USER, PINNED, SUBMITTED, ASKS_FROM, STARTED, TIME_LEFT, AMOUNTS = range(10)
"""The *traits* that the tables of running lanes and waiting jobs gain once the cluster has queues.

LEAF is the job's column in the present tree, found from the fingerprints of the QUEUE and RESERVATION that it names.
USER is a fingerprint too. ASKS_FROM is when it began to wait, or UNSET if it may not preempt. TIME_LEFT is how long it
may run from when it has STARTED, or UNSET. From AMOUNTS on there is a row for each resource: of one unit of a lane, or
of a waiting job's minimum.
"""


class PriorityScope(StrEnum):
    """Among which jobs priorities are compared."""

    CLUSTER = "cluster"
    QUEUE = "queue"


class Queue(NamedTuple):
    name: str
    guaranteed: Resources = ()
    """Here a zero is not the same as no entry, and `peers` is a resource."""
    max: Resources = ()
    factor: int = WHOLE
    preempt_within: bool = False
    max_per_user: Resources = ()


UserInQueue = tuple[int, int]
"""The fingerprint of a user, and the column of a queue that has a max per user."""
UserUsage = Map[UserInQueue, tuple[int, ...]]
"""What each user has there, by resource. Those who use nothing are left out."""


@frozen
class Sharing:
    """How the cluster is shared at this moment. Times are in ms."""

    queues: tuple[Queue, ...]
    reservations: tuple[tuple[str, Resources], ...]
    """The active ones, each with what its plan reserves now."""
    half_life: int
    preemption_delay: int
    pins_preempt: bool
    hold_after: int | None
    priority_scope: PriorityScope = PriorityScope.CLUSTER


def leaves_in(traits: Ints) -> Ints:
    return traits[LEAF]


def ends_in(traits: Ints) -> Ints:
    """When running lanes reach their jobs' time limits. Without one, no sooner than UNSET."""
    return traits[STARTED] + traits[TIME_LEFT]


def time_left(demand: Demand, age: Age) -> int:
    return UNSET if demand.terms.time_limit is None else max(0, demand.terms.time_limit - age.ran)


def user_of(terms: Terms) -> int:
    return _key(terms.user)


def lineage(name: str) -> list[str]:
    """A queue and its ancestors, nearest first, without the root."""
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 1, -1)]


def with_implied(names: Iterable[str]) -> list[str]:
    """All the queues of a tree that has these, sorted, the root first."""
    return sorted({ROOT, DEFAULT_QUEUE, RECOVERY_QUEUE, *(each for name in names for each in lineage(name))})


def reservation_queue(reservation: str) -> str:
    return f"reservation {reservation}"  # no configured name has a space


@lru_cache(maxsize=1 << 14)
def _key(name: str) -> int:
    return fingerprint(name)


class Tree:
    """The queues and their limits, as arrays. It never changes.

    The root is column 0. It has no guarantee or max, its usage is not kept, and it pads the shorter `paths`.
    """

    def __init__(self, sharing: Sharing, resources: tuple[str, ...]) -> None:
        self.sharing, self.resources = sharing, resources
        given = {queue.name: queue for queue in sharing.queues}
        self.queues = [given.get(name) or Queue(name) for name in with_implied(given)]
        lineages = [lineage(queue.name) for queue in self.queues]
        for reservation, plan in sharing.reservations:
            self.queues.append(Queue(reservation_queue(reservation), plan))
            lineages.append([self.queues[-1].name])
        self.columns = {queue.name: column for column, queue in enumerate(self.queues)}
        self.lineages = [[self.columns[name] for name in names] for names in lineages]
        depth = max(map(len, lineages))
        self.paths = ints([path + [0] * (depth - len(path)) for path in self.lineages]).T.copy()
        """For each depth and queue, the queue so many steps above it."""
        self.guaranteed = self._amounts([queue.guaranteed for queue in self.queues])
        self.max = self._amounts([queue.max for queue in self.queues])
        self.max_per_user = self._amounts([queue.max_per_user for queue in self.queues])
        self.limits_users = any(queue.max_per_user for queue in self.queues)
        self.has_guarantee: Mask = np.array([bool(queue.guaranteed) for queue in self.queues])
        self.is_guarded = any_row(self.has_guarantee.take(self.paths))
        """Whether there is a guarantee anywhere on its path."""
        self.preempts_within = any_row(np.array([queue.preempt_within for queue in self.queues]).take(self.paths))
        self.preempts_within |= self.queues[0].preempt_within
        """Whether it or a queue above it lets higher priorities preempt lower ones in a leaf."""
        self.factors = ints([self._factor(path) for path in self.lineages])
        self.limit_roots = ints([self._limit_root(column, path) for column, path in enumerate(self.lineages)])
        """The topmost queue with a guarantee or a max above each, or else itself."""
        parents = {0, *(column for path in self.lineages for column in path[1:])}
        self.leaves = {name: column for name, column in self.columns.items() if column not in parents}
        self.is_leaf = marked(ints(list(self.leaves.values())), len(self.queues))
        self._keys, self._keyed = ints(sorted((_key(name), leaf) for name, leaf in self.leaves.items())).T.copy()

    def _amounts(self, quotas: Sequence[Resources]) -> Ints:
        tables = list(map(dict, quotas))
        return sealed(ints([[table.get(name, UNSET) for table in tables] for name in self.resources]))

    def _factor(self, path: list[int]) -> int:
        """The product of the priority factors on a path, in thousandths."""
        return prod(self.queues[column].factor for column in path) * WHOLE // WHOLE ** len(path)

    def _limit_root(self, column: int, path: list[int]) -> int:
        return next((each for each in path[::-1] if self.queues[each].guaranteed or self.queues[each].max), column)

    @cached_property
    def nearest_guarantors(self) -> Ints:
        """For each queue, the nearest on its path that has a guarantee, or else itself."""
        nearest = (filter(self.has_guarantee.__getitem__, path) for path in self.lineages)
        return ints([next(found, column) for column, found in enumerate(nearest)])

    @cached_property
    def own_guarantees(self) -> Ints:
        """What the guarantees under each queue leave of its own."""
        left = self.guaranteed.copy()
        for given, own in zip(self.guaranteed.tolist(), left, strict=True):
            for path in self.lineages:
                guaranteed = [queue for queue in path if given[queue] != UNSET]
                if len(guaranteed) > 1 and guaranteed[0] == path[0]:
                    own[guaranteed[1]] -= given[path[0]]
        return sealed(left)

    def leaf(self, terms: Terms) -> int:
        """Where a job runs now: in its reservation while that is active, and if its queue is gone, in recovery."""
        reserved = None if terms.reservation is None else self.leaves.get(reservation_queue(terms.reservation))
        return reserved or self.leaves.get(terms.queue) or self.leaves[RECOVERY_QUEUE]

    def with_leaves(self, traits: Ints) -> Ints:
        """Traits from another tree, with their leaves in this one."""
        leaves = np.full(traits.shape[1], self.leaves[RECOVERY_QUEUE], np.int64)
        for keys in traits[QUEUE : RESERVATION + 1]:
            at = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
            leaves = np.where(self._keys.take(at) == keys, self._keyed.take(at), leaves)
        return np.vstack([leaves, traits[QUEUE:]])

    def guarantors(self, leaf: int) -> list[int]:
        """The queues whose guarantees count for a leaf: its own if it has one, or else all on its path."""
        return [leaf] if self.has_guarantee[leaf] else self.lineages[leaf]

    def priority(self, leaf: int, history: Map[str, History], clock: int) -> int:
        """A leaf's priority number for fair share. The lower it is, the more the queue earns."""
        decayed = history.get(self.queues[leaf].name, History()).at(clock, self.sharing.half_life)
        return priority(decayed, self.factors.item(leaf))

    def user_limiters(self, leaf: int) -> list[int]:
        """The queues on a leaf's path that have a max per user, as the root may."""
        return [queue for queue in (*self.lineages[leaf], 0) if self.queues[queue].max_per_user]

    def with_user_limiters(self, traits: Ints) -> tuple[Ints, Ints]:
        """Each pair of a column of these traits and one of its `user_limiters`, as the columns and the queues."""
        is_limiter = any_row(self.max_per_user != UNSET)
        paths: Ints = self.paths[:, leaves_in(traits)]
        on_path = np.vstack([is_limiter.take(paths) & (paths > 0), np.full(paths.shape[1], is_limiter[0])])
        depths, columns = on_path.nonzero()
        return columns, np.vstack([paths, zeros(paths.shape[1])])[depths, columns]

    def under(self, queue: int) -> Mask:
        """The queue and all below it."""
        return (self.paths == queue).any(axis=0) | (queue == 0)

    def vector(self, amounts: Resources) -> list[int]:
        """The amounts in the order of this tree's resources."""
        table = dict(amounts)
        return [min(table.get(name, 0), UNSET - 1) for name in self.resources]

    def traits(self, demand: Demand, age: Age, amounts: Resources) -> list[int]:
        """One column of traits, in the order of the rows named above."""
        terms = demand.terms
        reservation = 0 if terms.reservation is None else _key(reservation_queue(terms.reservation))
        times = age.submitted, age.waits_since if terms.may_preempt else UNSET, age.started, time_left(demand, age)
        place = self.leaf(terms), _key(terms.queue), reservation, user_of(terms)
        return [*place, bool(demand.pins), *times, *self.vector(amounts)]

    def summed(self, traits: Ints, peers: Ints) -> Ints:
        """What each queue and all below it use, if the lanes have so many peers each."""
        own, usage = zeros(len(self.queues)), zeros(len(self.resources), len(self.queues))
        leaves, units = traits[LEAF], peers // np.maximum(traits[AMOUNTS], 1)
        for amounts, sums in zip(traits[AMOUNTS:], usage, strict=True):
            own[:] = 0
            np.add.at(own, leaves, amounts * units)
            for ancestors in self.paths:
                np.add.at(sums, ancestors, own)
        usage[:, 0] = 0
        return usage
