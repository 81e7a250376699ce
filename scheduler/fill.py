"""Sharing a job's peers among its tasks by the Sainte-Laguë rule, without going peer by peer.

Every worker that a task could get has a *turn*: one integer that orders it among all the job's workers,
by (2 x count + 1) / weight, then survivors first, then task order. A share of n is the n earliest turns.
"""

from bisect import bisect_left
from collections.abc import Sequence

from .model import MAX_CLUSTER_PEERS, MAX_TASKS, TaskDemand

SCALE = 10_000
"""Quotients with weights up to 100 differ by over 1/10,000 if at all, so rounding keeps their order."""
_LAST_TURN = (2 * MAX_CLUSTER_PEERS + 1) * SCALE * 2 * MAX_TASKS


class Turns:
    """The order in which one job's tasks get workers, given how many each has `kept`."""

    __slots__ = ("kept", "tasks")

    def __init__(self, tasks: Sequence[TaskDemand], kept: Sequence[int]) -> None:
        self.tasks = tasks
        self.kept = kept

    def turn(self, task: int, count: int) -> int:
        """The turn of the worker that takes `task` from `count` to one more."""
        level = (2 * count + 1) * SCALE // self.tasks[task].weight
        return (2 * level + (count >= self.kept[task])) * MAX_TASKS + task

    def before(self, task: int, turn: int) -> int:
        """How many workers `task` has once every earlier turn has been served."""
        demand = self.tasks[task]
        level = turn // (2 * MAX_TASKS)
        count = max(0, -((SCALE - level * demand.weight) // (2 * SCALE)))
        count += self.turn(task, count) < turn
        return min(max(count, demand.low), demand.high)

    def fill(self, members: Sequence[int], total: int) -> list[int]:
        """The counts of the tasks in `members` when they share `total`, which is within their bounds."""
        if len(members) == 1:
            return [total]
        return self._step(members, total) or self._search(members, total)

    def last(self, members: Sequence[int], total: int) -> int:
        """The turn of the latest worker in a share of `total`, which is above the minimum."""
        shares = zip(members, self.fill(members, total), strict=True)
        return max(self.turn(task, count - 1) for task, count in shares if count > self.tasks[task].low)

    def _step(self, members: Sequence[int], total: int) -> list[int] | None:
        """The share, if it is a few steps from what the tasks have kept, as it nearly always is."""
        tasks, kept = self.tasks, self.kept
        counts = {task: max(kept[task], tasks[task].low) for task in members}
        missing = total - sum(counts.values())
        if abs(missing) > 8:
            return None
        for _ in range(12):
            wanted, held = _LAST_TURN, -1
            for task, count in counts.items():
                demand = tasks[task]
                if missing >= 0 and count < demand.high and (turn := self.turn(task, count)) < wanted:
                    wanted = turn
                if missing <= 0 and count > demand.low and (turn := self.turn(task, count - 1)) > held:
                    held = turn
            if missing == 0 and held < wanted:
                return list(counts.values())
            step = -1 if missing < 0 else 1
            counts[(held if missing < 0 else wanted) % MAX_TASKS] += step
            missing -= step
        return None

    def _search(self, members: Sequence[int], total: int) -> list[int]:
        def share(turn: int) -> list[int]:
            return [self.before(task, turn) for task in members]

        return share(bisect_left(range(_LAST_TURN), total, key=lambda turn: sum(share(turn))))
