"""How evenly a task is spread, and which of its workers it might pay to move."""

from collections.abc import Iterator

import numpy as np

from ..base.arrays import Ints, where
from ..model.schedule import GAP, PEER_BITS, Column, Schedule, ScheduledJob
from ..model.task import Placement, Sizing
from .room import Room


def _counts(schedule: Schedule, scheduled: ScheduledJob, task: int) -> tuple[Ints, Ints]:
    """How many workers a task has on each node, and in each zone."""
    zones, seats = schedule.fleet.columns[Column.ZONE], scheduled.seats[task]
    rows: Ints = seats[seats != GAP] >> PEER_BITS
    return np.bincount(rows, minlength=len(zones)), np.bincount(zones.take(rows), minlength=int(zones.max()) + 1)


def unevenness(schedule: Schedule, scheduled: ScheduledJob, task: int) -> tuple[int, int, int]:
    """Sums of squares, in the order that matters to `spread`: workers by zone, workers by node, and idle peers."""
    on_node, in_zone = _counts(schedule, scheduled, task)
    idle = schedule.fleet.columns[Column.IDLE]
    return int(in_zone @ in_zone), int(on_node @ on_node), int(idle @ idle)


def most_crowded(schedule: Schedule, scheduled: ScheduledJob, *, by_join_order: bool) -> Iterator[tuple[int, int]]:
    """For each task and zone, the highest slot on the fullest node, if some node with room would be better."""
    demand, room = scheduled.demand, Room(schedule.fleet)
    zones, idle = room.columns[Column.ZONE], room.columns[Column.IDLE]
    if demand.placement is not Placement.SPREAD:
        return
    in_turn = room.zones_in_join_order() if by_join_order else sorted(room.zones.values())
    for task in (part for part in demand.leading_parts if demand.sizing_of(part) is not Sizing.ITEMS):
        on_node, in_zone = _counts(schedule, scheduled, task)
        targets = where(room.caps(demand.need_of(task), idle))
        for zone in sorted(filter(in_zone.item, in_turn), key=lambda zone: -in_zone.item(zone)):
            rows = where((zones == zone) & (on_node > 0))
            row: int = rows.item(np.lexsort((-room.columns[Column.POSITION][rows], idle[rows], -on_node[rows]))[0])
            # What each of the three sums would fall by, halved. The first that is not zero decides.
            gain = np.where(zones[targets] == zone, 0, in_zone[zone] - in_zone[zones[targets]] - 1)
            for further in on_node[row] - on_node[targets] - 1, idle[targets] - idle[row] - 1:
                gain = np.where(gain == 0, further, gain)
            if (gain > 0).any():
                yield task, int(where(scheduled.seats[task] >> PEER_BITS == row)[-1])
