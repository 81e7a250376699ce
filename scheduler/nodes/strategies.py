"""Choosing nodes for a batch of like workers. Each strategy is given room enough for all of them."""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heapreplace
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints, where, zeros
from ..model.lanes import Need
from ..model.machine import GPU, MAX_NODE_PEERS, Devices
from ..model.schedule import Column, GpuRequests
from ..model.task import Placement
from .least_stranding import Stranding
from .room import Room


class Batch(NamedTuple):
    """What a strategy may look at when it places some units of one lane."""

    room: Room
    need: Need
    held: Ints
    """How many workers the task has on each node already."""
    gpu_requests: GpuRequests


def fullest_devices(batch: Batch, row: int) -> Devices:
    return batch.room.fullest_devices(row, batch.need.gpu)


class Strategy(NamedTuple):
    rows: Callable[[Batch, Ints, int], Iterable[int]]
    """From each node's cap and a number of units, to a row for each unit."""
    devices: Callable[[Batch, int], Devices] = fullest_devices
    """From a row to the GPUs to take there."""


# A node's score in `spread` is one integer: its zone, the task's workers on it, how busy it is, and
# its position in join order, from the highest bits to the lowest.
_BUSY, _HELD, _ZONE = 16, 32, 47
_POSITION = (1 << _BUSY) - 1
_IN_ZONE = (1 << _ZONE) - 1
_BUSIEST = (1 << _HELD - _BUSY) - 1
_SHORTLIST = 24


class Busyness(NamedTuple):
    """How `spread` chooses among nodes with equally many of a task's workers. The lowest is best."""

    of_nodes: Ints
    of_a_worker: int
    """What one more adds."""


def by_idle_peers(batch: Batch, rows: Ints) -> Busyness:
    return Busyness(MAX_NODE_PEERS - np.maximum(batch.room.columns[Column.IDLE].take(rows), 0), 1)


def sparing_gpus(batch: Batch, rows: Ints) -> Busyness:
    """A worker with a GPU takes the fullest node, and one without avoids free GPUs, so that whole nodes are left."""
    if GPU not in batch.room.free:
        return by_idle_peers(batch, rows)
    free = batch.room.free[GPU].take(rows)
    if gpu := batch.need.gpu:
        scale = 1 + int(free.max()) // _BUSIEST
        return Busyness(free // scale, -(gpu // scale))
    return Busyness(by_idle_peers(batch, rows).of_nodes + (free > 0) * 2 * MAX_NODE_PEERS, 1)


def spread(
    batch: Batch, caps: Ints, units: int, busyness: Callable[[Batch, Ints], Busyness] = by_idle_peers
) -> list[int]:
    """The zone and then the node with fewest of the task's workers; of those the least busy, then the earliest."""
    room, rows = batch.room, where(caps)
    if len(rows) == 1:
        return [rows.item()] * units
    zone_of, held = room.columns[Column.ZONE], batch.held
    busy, busier = busyness(batch, rows)
    scores = held.take(rows) << _HELD | busy << _BUSY
    scores |= room.columns[Column.POSITION].take(rows)
    if units == 1 and len(room.zones) == 1:
        return [rows.item(scores.argmin())]
    in_zone = zeros(max(room.zones.values()) + 1)
    if len(room.zones) > 1:
        scores |= zone_of.take(rows) << _ZONE
        np.add.at(in_zone, zone_of, held)
    if len(rows) > max(units, _SHORTLIST):
        scores = _best_of_each_zone(scores, units, len(room.zones))

    nodes: dict[int, list[int]] = {}
    for score in sorted(scores.tolist()):
        nodes.setdefault(score >> _ZONE, []).append(score & _IN_ZONE)
    zones = [(in_zone.item(zone), heap[0], heap) for zone, heap in nodes.items()]
    heapify(zones)
    order, left = room.order.data, caps.copy().data
    one_more = (1 << _HELD) + (busier << _BUSY)
    chosen: list[int] = []
    for _ in range(units):
        workers, score, heap = zones[0]
        row = order[score & _POSITION]
        chosen.append(row)
        left[row] -= 1
        if left[row]:
            heapreplace(heap, score + one_more)
        else:
            heappop(heap)
        if heap:
            heapreplace(zones, (workers + 1, heap[0], heap))
        else:
            heappop(zones)
    return chosen


def _best_of_each_zone(scores: Ints, count: int, zones: int) -> Ints:
    """The `count` lowest scores of each zone, since no others can be chosen."""
    if zones == 1:
        return np.partition(scores, count - 1)[:count]
    scores = np.sort(scores)
    zone = scores >> _ZONE
    return np.concatenate([scores[:count], scores[count:][zone[count:] != zone[:-count]]])


def _in_join_order(batch: Batch, caps: Ints) -> tuple[Ints, Ints]:
    rows = batch.room.order[caps[batch.room.order] > 0]
    return rows, caps[rows]


def _up_to(caps: Ints, units: int) -> Ints:
    """What each takes when they are filled one after another."""
    return np.clip(units - (caps.cumsum() - caps), 0, caps)


def tightly_pack(batch: Batch, caps: Ints, units: int) -> list[int]:
    """Fill the nodes one after another."""
    rows, caps = _in_join_order(batch, caps)
    return rows.repeat(_up_to(caps, units)).tolist()


def distribute_evenly(batch: Batch, caps: Ints, units: int) -> list[int]:
    """Go round the nodes, one unit each."""
    rows, caps = _in_join_order(batch, caps)
    chosen: list[int] = []
    while len(chosen) < units:
        chosen += rows[: units - len(chosen)].tolist()
        rows, caps = rows[caps > 1], caps[caps > 1] - 1
    return chosen


def minimal_fragmentation(batch: Batch, caps: Ints, units: int) -> list[int]:
    """Spare the emptiest nodes if the others will do; fill large nodes, and end on the closest fit."""
    rows, caps = _in_join_order(batch, caps)
    largest = int(caps.max())
    small = caps < (units + largest) // 2
    if units < largest and caps[small].sum() >= units:
        rows, caps = rows[small], caps[small]
    by_size = np.argsort(-caps, kind="stable")
    rows, caps = rows[by_size], caps[by_size]
    filled = int(caps.cumsum().searchsorted(units))
    rest = units - int(caps[:filled].sum())
    closest = filled + int(np.where(caps[filled:] >= rest, caps[filled:], largest + 1).argmin())
    return [*rows[:filled].repeat(caps[:filled]).tolist(), *[rows.item(closest)] * rest]


def least_stranding(batch: Batch, caps: Ints, units: int) -> Iterable[int]:
    if not batch.need.resources:
        return tightly_pack(batch, caps, units)
    return Stranding(batch.room, batch.gpu_requests, batch.need).rows(caps, units)


def least_stranding_devices(batch: Batch, row: int) -> Devices:
    return Stranding(batch.room, batch.gpu_requests, batch.need).devices(row)


STRATEGIES = {
    Placement.SPREAD: Strategy(spread),
    Placement.TIGHTLY_PACK: Strategy(tightly_pack),
    Placement.DISTRIBUTE_EVENLY: Strategy(distribute_evenly),
    Placement.MINIMAL_FRAGMENTATION: Strategy(minimal_fragmentation),
    Placement.SINGLE_AZ_TIGHTLY_PACK: Strategy(tightly_pack),
    Placement.SINGLE_AZ_MINIMAL_FRAGMENTATION: Strategy(minimal_fragmentation),
    Placement.AZ_AWARE_TIGHTLY_PACK: Strategy(tightly_pack),
    Placement.LEAST_STRANDING: Strategy(least_stranding, least_stranding_devices),
}
