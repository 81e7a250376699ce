"""What each user has in the queues that have a max per user."""

from collections.abc import Sequence
from operator import add

import numpy as np

from ..base.arrays import Ints, Mask, any_row, marked, sums_by
from ..base.maps import Map
from ..model.demand import Terms
from ..model.queues import AMOUNTS, UNSET, USER, Tree, UserInQueue, UserUsage, user_of
from .cap import Cap


class UserLimits:
    def __init__(self, tree: Tree, usage: UserUsage) -> None:
        self._tree, self.usage = tree, usage
        self._may_be_over: dict[UserInQueue, None] = {}

    def _keys(self, terms: Terms) -> list[UserInQueue]:
        return [(user_of(terms), queue) for queue in self._tree.user_limiters(self._tree.leaf(terms))]

    def charge(self, terms: Terms, amounts: Sequence[int]) -> None:
        for key in self._keys(terms):
            used = self._with(key, amounts)
            self.usage = self.usage.set(key, used) if any(used) else self.usage.discard(key)
            self._may_be_over[key] = None

    def _with(self, key: UserInQueue, amounts: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(add, self.usage[key], amounts) if key in self.usage else amounts)

    def cap(self, terms: Terms, amounts: Sequence[int]) -> Cap | None:
        """The nearest limit that so much more would pass."""
        return next(filter(None, (self._passed(key, self._with(key, amounts)) for key in self._keys(terms))), None)

    def distrust_all(self) -> None:
        """Have `excess` look at every user, since the limits may have changed."""
        self._may_be_over = dict.fromkeys(self.usage)

    def excess(self) -> Cap | None:
        """A limit that is passed already, as when a job has come under another user's."""
        for key in sorted(self._may_be_over):
            if cap := self._passed(key, self.usage.get(key, ())):
                return cap
            del self._may_be_over[key]
        return None

    def _passed(self, key: UserInQueue, used: Sequence[int]) -> Cap | None:
        user, queue = key
        for resource, amount in enumerate(used):
            if (limit := self._tree.max_per_user.item(resource, queue)) != UNSET and amount > limit:
                return Cap(queue=queue, resource=resource, excess=amount - limit, user=user)
        return None


def _grouped(tree: Tree, traits: Ints) -> tuple[Ints, Ints, Ints]:
    """Each column once for every limit that it is under, that limit's group, and each group's user and queue."""
    columns, queues = tree.with_user_limiters(traits)
    users, user_indexes = np.unique(traits[USER].take(columns), return_inverse=True)
    pairs, groups = np.unique(user_indexes * len(tree.queues) + queues, return_inverse=True)
    return columns, groups, np.stack([users.take(pairs // len(tree.queues)), pairs % len(tree.queues)])


def _sums(traits: Ints, units: Ints, columns: Ints, groups: Ints, size: int) -> Ints:
    return np.stack([sums_by(groups, (amounts * units).take(columns), size) for amounts in traits[AMOUNTS:]])


def usage_by_user(tree: Tree, traits: Ints, units: Ints) -> UserUsage:
    """What each user has, given the traits of the running lanes and the units of each."""
    columns, groups, keys = _grouped(tree, traits)
    sums = _sums(traits, units, columns, groups, keys.shape[1])
    by_key = zip(keys.T.tolist(), sums.T.tolist(), strict=True)
    return Map(((user, queue), tuple(used)) for (user, queue), used in by_key if any(used))


def would_pass_a_limit(tree: Tree, running: Ints, units: Ints, waiting: Ints) -> Mask:
    """Which waiting jobs would pass a max per user, beside `units` of each running lane. Both are given by traits."""
    traits, first_waiting = np.hstack([running, waiting]), running.shape[1]
    columns, groups, keys = _grouped(tree, traits)
    used = _sums(traits, np.pad(units, (0, waiting.shape[1])), columns, groups, keys.shape[1])
    limits: Ints = tree.max_per_user[:, keys[1]]
    left = np.where(limits == UNSET, UNSET, limits - used).take(groups, axis=1)
    too_much = any_row(traits[AMOUNTS:].take(columns, axis=1) > left)
    return marked(columns[too_much], traits.shape[1])[first_waiting:]
