"""Dividing a lane's peers among its tasks by the Sainte-Laguë rule, without going peer by peer.

Every worker that a task could get has a *task key*: one integer that orders it among all the job's workers,
by (2 x count + 1) / weight, then survivors first, then task order. A lane of n workers has the n lowest task keys.
"""

from bisect import bisect_left
from collections.abc import Sequence

from ..base.arrays import Ints, Mask
from ..model.demand import MAX_TASKS
from ..model.lanes import Bounds
from ..model.machine import MAX_CLUSTER_PEERS

SCALE = 10_000
"""Quotients with weights up to 100 differ by over 1/10,000 if at all, so rounding keeps their order."""
_LEVEL = 2 * MAX_TASKS
_NEVER = (2 * MAX_CLUSTER_PEERS + 1) * SCALE * _LEVEL
_FEW = 8


def task_keys(tasks: Ints, weights: Ints, ordinals: Ints, is_new: Mask) -> Ints:
    """The task keys of many workers, each of which has `ordinals` of its task's before it."""
    return (2 * ordinals + 1) * SCALE // weights * _LEVEL + is_new * MAX_TASKS + tasks


class TaskOrder:
    """The counts of one lane's tasks, for a total that changes. `kept` has the survivors of each task."""

    __slots__ = ("_counts", "_kept", "_last", "_next", "_served", "_tasks", "_total")

    def __init__(self, tasks: Sequence[Bounds], kept: Sequence[int]) -> None:
        self._tasks, self._kept = tasks, kept
        self._served: dict[int, int] = {}
        # The answer is nearly always a step or two from what the tasks have kept.
        self._start_from([kept[task] if kept[task] > low else low for task, low, _, _ in tasks])
        if len(tasks) > 1 and max(self._last) > min(self._next):
            self._search(self._total)

    def counts(self, total: int) -> list[int]:
        """How many workers each task has at a total, which must be within the tasks' bounds."""
        if abs(total - self._total) > _FEW:
            self._search(total)
        while total != self._total:
            self._step(1 if total > self._total else -1)
        return self._counts

    def edges(self, total: int) -> tuple[int, int]:
        """The task keys of the last worker above the minimums, and of the next one, at a total."""
        if total != self._total:
            self.counts(total)
        return max(self._last), min(self._next)

    def served_before(self, task_key: int) -> int:
        """The total once every lower task key has been served. A job's other lanes ask this again and again."""
        if task_key not in self._served:
            self._served[task_key] = sum(self._before(task_key))
        return self._served[task_key]

    def _before(self, task_key: int) -> list[int]:
        """How many workers of each task have a lower task key."""
        level, counts = task_key // _LEVEL, list[int]()
        for task, low, high, weight in self._tasks:
            count = -((SCALE - level * weight) // (2 * SCALE))
            next_key = (2 * count + 1) * SCALE // weight * _LEVEL + (count >= self._kept[task]) * MAX_TASKS + task
            count += next_key < task_key
            counts.append(low if count < low else high if count > high else count)
        return counts

    def _start_from(self, counts: list[int]) -> None:
        self._counts, self._total = counts, sum(counts)
        self._next, self._last = counts.copy(), counts.copy()
        self._mark(range(len(counts)))

    def _mark(self, indexes: Sequence[int]) -> None:
        """Note the task keys of these tasks' next and last workers."""
        for index in indexes:
            task, low, high, weight = self._tasks[index]
            count, kept = self._counts[index], self._kept[task]
            next_key = (2 * count + 1) * SCALE // weight * _LEVEL + (count >= kept) * MAX_TASKS + task
            last_key = (2 * count - 1) * SCALE // weight * _LEVEL + (count > kept) * MAX_TASKS + task
            self._next[index] = next_key if count < high else _NEVER
            self._last[index] = last_key if count > low else -1

    def _step(self, change: int) -> None:
        index = self._next.index(min(self._next)) if change > 0 else self._last.index(max(self._last))
        self._counts[index] += change
        self._total += change
        self._mark((index,))

    def _search(self, total: int) -> None:
        low, high = 0, SCALE * _LEVEL
        while sum(self._before(high)) < total:
            low, high = high, 4 * high
        # Down to one level only. What remains is at most a step for each task.
        levels = range(low, high + 1, 2 * SCALE * _LEVEL // max(weight for *_, weight in self._tasks))
        reached = bisect_left(levels, total, key=lambda task_key: sum(self._before(task_key)))
        self._start_from(self._before(levels[max(reached - 1, 0)]))
        while total > self._total:
            self._step(1)
