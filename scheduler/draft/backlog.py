"""Which unplaced shard gets the next peer: one that is only moving, and then the one that has waited longest."""

from ..base.bits import lowest
from ..model.schedule import Backlog, Cause

_MOVES = Cause.STEPPED_ASIDE, Cause.UPDATED, Cause.DRAINED, Cause.REBALANCED, Cause.AVOIDED
_GROUPS = 32
"""The most entries that one task has in a backlog, since each takes a bit a shard. Further shards join the nearest."""


def with_stopped(backlog: Backlog, task: str, slots: int, cause: Cause) -> Backlog:
    """Add shards that have stopped. Those that are only moving go first, so that no other takes their place."""
    if cause is Cause.FINISHED:
        return backlog
    places = [place for place, (name, _) in enumerate(backlog) if name == task]
    if len(places) >= _GROUPS:
        place = places[0 if cause in _MOVES else -1]
        return (*backlog[:place], (task, backlog[place][1] | slots), *backlog[place + 1 :])
    return ((task, slots), *backlog) if cause in _MOVES else (*backlog, (task, slots))


def with_never_placed(backlog: Backlog, task: str, unplaced: int) -> Backlog:
    """Add at the end the unplaced shards that the backlog does not have yet, as after the job's start."""
    others = unplaced & ~sum(slots for name, slots in backlog if name == task)
    return (*backlog, (task, others)) if others else backlog


def without(backlog: Backlog, task: str, slots: int) -> Backlog:
    left = ((name, each & ~slots if name == task else each) for name, each in backlog)
    return tuple((name, each) for name, each in left if each)


def next_to_place(backlog: Backlog, task: str, unplaced: int, count: int) -> list[int]:
    chosen: list[int] = []
    for name, slots in with_never_placed(backlog, task, unplaced):
        if name == task and len(chosen) < count:
            chosen += lowest(slots & unplaced, count - len(chosen)).tolist()
    return sorted(chosen)
