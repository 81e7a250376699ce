"""Putting a task's workers on peers, and taking them off. Each start and stop is a `Move`."""

from collections.abc import Sequence

import numpy as np

from ...base.arrays import sealed, where
from ...model.demand import Devices
from ...model.schedule import GAP, PEER_BITS, Cause, Move, Worker
from ...nodes.room import Room
from .job import Share

_PEER = (1 << PEER_BITS) - 1


def seat(
    room: Room, share: Share, task: int, rows: Sequence[int], devices: Sequence[Devices], cause: Cause
) -> list[Move]:
    """Start a worker on each of the rows, in the lowest free slots and on the lowest free peers."""
    job, name = share.demand.job, share.demand.tasks[task].name
    old, total = share.seats[task], share.counts[task] + len(rows)
    seats = np.empty(max(len(old), total), np.int64)
    seats[: len(old)] = old
    slots: Sequence[int] = range(len(old), total)
    if len(old) > share.counts[task]:
        slots = [*where(old == GAP)[: len(rows)].tolist(), *slots]
    view, roster = seats.data, room.roster
    moves: list[Move] = []
    taken: dict[int, int] = {}
    for slot, row, gpus in zip(slots, rows, devices or [()] * len(rows), strict=True):
        machine, workers = roster(row)
        peer = taken[row] = workers.index(None, taken.get(row, 0))
        workers[peer], view[slot] = Worker(job, task, slot, gpus), row << PEER_BITS | peer
        moves.append(Move(True, job, name, slot, machine.name, peer, gpus, cause))
    share.seats[task], share.counts[task] = sealed(seats), total
    if (need := share.need_of(task)).floats:
        room.sit(need.tags, rows, 1)
    return moves


def vacate(room: Room, share: Share, task: int, slots: Sequence[int], cause: Cause) -> list[Move]:
    if not slots:
        return []
    job, name = share.demand.job, share.demand.tasks[task].name
    seats = share.seats[task].copy()
    view, roster = seats.data, room.roster
    moves: list[Move] = []
    rows: list[int] = []
    for slot in slots:
        row, peer = view[slot] >> PEER_BITS, view[slot] & _PEER
        machine, workers = roster(row)
        worker, workers[peer], view[slot] = workers[peer], None, GAP
        moves.append(Move(False, job, name, slot, machine.name, peer, worker.devices if worker else (), cause))
        rows.append(row)
    end = len(seats)
    while end and view[end - 1] == GAP:
        end -= 1
    share.seats[task] = sealed(seats if end == len(seats) else seats[:end].copy())
    share.counts[task] -= len(rows)
    if (need := share.need_of(task)).floats:
        room.sit(need.tags, rows, -1)
    return moves
