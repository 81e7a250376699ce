"""Putting a task's workers on peers, and taking them off. Each start and stop is a `Move`."""

from collections.abc import Sequence

import numpy as np

from ..base.arrays import Ints, sealed, where
from ..base.bits import ALL, below, bits_of, lowest, set_of
from ..model.machine import Devices
from ..model.schedule import GAP, PEER_BITS, Cause, Move, Worker
from ..model.task import Sizing
from ..nodes.room import Room
from . import backlog
from .job import DraftJob

_PEER = (1 << PEER_BITS) - 1


def seat(
    room: Room, job: DraftJob, task: int, rows: Sequence[int], devices: Sequence[Devices], cause: Cause
) -> list[Move]:
    """Start a worker on each of the rows, in the next free slots and on the lowest free peers."""
    name, task_name = job.demand.job, job.demand.tasks[task].name
    slots = _free_slots(job, task, len(rows))
    seats = _lengthened(job.seats[task], slots[-1] + 1 if slots else 0)
    view, edit_workers = seats.data, room.edit_workers
    moves: list[Move] = []
    taken: dict[int, int] = {}
    for slot, row, gpus in zip(slots, rows, devices or [()] * len(rows), strict=True):
        machine, workers = edit_workers(row)
        peer = taken[row] = workers.index(None, taken.get(row, 0))
        workers[peer], view[slot] = Worker(name, task, slot, gpus), row << PEER_BITS | peer
        moves.append(Move(True, name, task_name, slot, machine.name, peer, gpus, cause))
    job.seats[task], job.counts[task] = sealed(seats), job.counts[task] + len(rows)
    if (need := job.lane_of(task).need).floats:
        room.seat_floating(need.tags, rows, 1)
    _leave_backlog(job, task, slots)
    return moves


def _leave_backlog(job: DraftJob, task: int, slots: Sequence[int]) -> None:
    if job.backlog:
        job.backlog = backlog.without(job.backlog, job.demand.tasks[task].name, set_of(slots))


def _unplaced(job: DraftJob, part: int) -> int:
    """The set of the shards without a seat, in a sharded task or a former part of one."""
    demand, task = job.demand, job.demand.tasks[part]
    size = min(each.asked_bounds[1] for each in demand.own_tasks if demand.colocated or each.name == task.name)
    return task.slots & below(size) & ~bits_of(job.seats[part] != GAP)


def _free_slots(job: DraftJob, task: int, count: int) -> Sequence[int]:
    seats, seated = job.seats[task], job.counts[task]
    if job.demand.sizing_of(task) is Sizing.SHARDED:
        return backlog.next_to_place(job.backlog, job.demand.tasks[task].name, _unplaced(job, task), count)
    if (allowed := job.demand.tasks[task].slots) != ALL:
        return lowest(allowed & ~bits_of(seats != GAP), count).tolist()
    beyond = range(len(seats), seated + count)
    return [*where(seats == GAP)[:count].tolist(), *beyond] if len(seats) > seated else beyond


def _lengthened(seats: Ints, length: int) -> Ints:
    """A copy that can be written to."""
    longer = np.empty(max(len(seats), length), np.int64)
    longer[: len(seats)], longer[len(seats) :] = seats, GAP
    return longer


def put_back(room: Room, job: DraftJob, task: int, stops: Sequence[Move]) -> None:
    """Seat workers that `vacate` has just taken off, as workers of this task."""
    seats, rows = _lengthened(job.seats[task], max(stop.slot for stop in stops) + 1), list[int]()
    for stop in stops:
        rows.append(row := room.rows[stop.node])
        room.edit_workers(row)[1][stop.peer] = Worker(stop.job, task, stop.slot, stop.devices)
        seats[stop.slot] = row << PEER_BITS | stop.peer
    job.seats[task], job.counts[task] = sealed(seats), job.counts[task] + len(rows)
    if (need := job.lane_of(task).need).floats:
        room.seat_floating(need.tags, rows, 1)
    _leave_backlog(job, task, [stop.slot for stop in stops])


def vacate(room: Room, job: DraftJob, task: int, slots: Sequence[int], cause: Cause) -> list[Move]:
    """Stop the workers in these slots. It frees their peers, and leaves the bookings to the caller."""
    if not slots:
        return []
    name, task_name = job.demand.job, job.demand.tasks[task].name
    if job.demand.sizing_of(task) is Sizing.SHARDED:
        earlier = backlog.with_never_placed(job.backlog, task_name, _unplaced(job, task))
        job.backlog = backlog.with_stopped(earlier, task_name, set_of(slots), cause)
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
    if (need := job.lane_of(task).need).floats:
        room.seat_floating(need.tags, rows, -1)
    return moves
