"""Putting a task's workers on peers, and taking them off. Each start and stop is a `Move`."""

from collections.abc import Sequence

import numpy as np

from ..base.arrays import sealed, where
from ..model.demand import Devices
from ..model.schedule import GAP, PEER_BITS, Cause, Move, Worker
from ..nodes.room import Room
from .job import DraftJob

_PEER = (1 << PEER_BITS) - 1


def seat(
    room: Room, job: DraftJob, task: int, rows: Sequence[int], devices: Sequence[Devices], cause: Cause
) -> list[Move]:
    """Start a worker on each of the rows, in the lowest free slots and on the lowest free peers."""
    name, task_name = job.demand.job, job.demand.tasks[task].name
    old, total = job.seats[task], job.counts[task] + len(rows)
    seats = np.empty(max(len(old), total), np.int64)
    seats[: len(old)] = old
    slots: Sequence[int] = range(len(old), total)
    if len(old) > job.counts[task]:
        slots = [*where(old == GAP)[: len(rows)].tolist(), *slots]
    view, edit_workers = seats.data, room.edit_workers
    moves: list[Move] = []
    taken: dict[int, int] = {}
    for slot, row, gpus in zip(slots, rows, devices or [()] * len(rows), strict=True):
        machine, workers = edit_workers(row)
        peer = taken[row] = workers.index(None, taken.get(row, 0))
        workers[peer], view[slot] = Worker(name, task, slot, gpus), row << PEER_BITS | peer
        moves.append(Move(True, name, task_name, slot, machine.name, peer, gpus, cause))
    job.seats[task], job.counts[task] = sealed(seats), total
    if (need := job.need_of(task)).floats:
        room.seat_floating(need.tags, rows, 1)
    return moves


def vacate(room: Room, job: DraftJob, task: int, slots: Sequence[int], cause: Cause) -> list[Move]:
    if not slots:
        return []
    name, task_name = job.demand.job, job.demand.tasks[task].name
    seats = job.seats[task].copy()
    view, edit_workers = seats.data, room.edit_workers
    moves: list[Move] = []
    rows: list[int] = []
    for slot in slots:
        row, peer = view[slot] >> PEER_BITS, view[slot] & _PEER
        machine, workers = edit_workers(row)
        worker, workers[peer], view[slot] = workers[peer], None, GAP
        moves.append(Move(False, name, task_name, slot, machine.name, peer, worker.devices if worker else (), cause))
        rows.append(row)
    end = len(seats)
    while end and view[end - 1] == GAP:
        end -= 1
    job.seats[task] = sealed(seats if end == len(seats) else seats[:end].copy())
    job.counts[task] -= len(rows)
    if (need := job.need_of(task)).floats:
        room.seat_floating(need.tags, rows, -1)
    return moves
