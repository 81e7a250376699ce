"""The workers of a task that rebalancing would surely move, so that they can go together."""

import numpy as np

from ..base.arrays import Ints, counting_up, where
from ..model.schedule import GAP, PEER_BITS, Column, Schedule, ScheduledJob
from .room import Room


def surplus(schedule: Schedule, scheduled: ScheduledJob, task: int) -> list[int]:
    """The slots by which nodes are above the average, as far as those below it have room. The most crowded first.

    With several zones there are none, since which node is best then depends on every earlier move.
    """
    room, slots = Room(schedule.fleet), where(scheduled.seats[task] != GAP)
    if len(room.zones) > 1:
        return []
    rows: Ints = scheduled.seats[task].take(slots) >> PEER_BITS
    on_node = np.bincount(rows, minlength=room.size)
    caps = room.caps(scheduled.demand.need_of(task), room.columns[Column.IDLE])
    average = -(-len(slots) // len(where(on_node + caps)))
    room_below = int(np.minimum(caps, average - on_node).clip(0).sum())
    # Node by node, each slot with how many of the task's are beneath it there.
    by_node: Ints = slots.take(rows.argsort(kind="stable"))
    beneath = counting_up(on_node)
    above = where(beneath >= average)
    return by_node[above[(-beneath[above]).argsort(kind="stable")][:room_below]].tolist()
