"""Dropping a job or changing its demand, while as many of its workers as can be stay put."""

from collections.abc import Iterator, Sequence

import numpy as np
from attrs import evolve

from ..base.arrays import Ints, ints, mask_of, sealed, where
from ..base.bits import below
from ..draft.draft import Draft
from ..draft.job import DraftJob
from ..model.demand import GPU, Demand, Devices, Lane, Restrictions, TaskDemand
from ..model.records import SeatedDevices
from ..model.schedule import GAP, PEER_BITS, Cause, ScheduledJob, Worker


def drop_job(draft: Draft, name: str) -> None:
    if name in draft.jobs:
        draft.drop_job(name)


def avoid(draft: Draft, name: str, nodes: tuple[str, ...]) -> None:
    if name in draft.jobs:
        restrict(draft, name, draft.job(name).demand.restrictions._replace(avoided=nodes))


def revise(draft: Draft, demand: Demand) -> None:
    """Give a job a new demand. It keeps its rank, and each worker that still fits where it is."""
    old = draft.job(demand.job)
    if old.rank is not None and _suits_as_seated(demand, old):
        # Its workers may now give way, or step aside, where they could not before.
        for task in range(len(old.seats)):
            draft.open(np.unique(old.rows(task)).tolist())
        reshape(draft, demand)
        return
    rank, first_move, room = old.rank, len(draft.decided.moves), draft.room
    offered = [_offered(task, old) for task in demand.tasks]
    draft.drop_job(demand.job, Cause.UPDATED)
    if rank is None:
        draft.add_job(demand, old.number, old.age)
        return
    draft.compact()
    stopped = draft.decided.moves[first_move:]
    devices = {room.rows[move.node] << PEER_BITS | move.peer: move.devices for move in stopped if move.devices}
    kept = _still_fitting(draft, demand, offered, devices)
    counts = tuple(len(each) - each.count(GAP) for each in kept)
    kept_seats = tuple(sealed(ints(each)) for each in kept)
    revised = ScheduledJob(demand=demand, number=old.number, rank=rank, seats=kept_seats, counts=counts, age=old.age)
    add_seated(draft, revised, devices)
    staying = {
        (task.name, slot)
        for task, each in zip(demand.tasks, kept, strict=True)
        for slot, seat in enumerate(each)
        if seat != GAP
    }
    draft.decided.moves[first_move:] = [move for move in stopped if (move.task, move.slot) not in staying]


def _suits_as_seated(demand: Demand, job: DraftJob) -> bool:
    """Whether its tasks need what they did, and may keep all their slots."""
    if (demand.colocated, len(demand.tasks)) != (job.demand.colocated, len(job.seats)):
        return False
    for new, old, seats in zip(demand.tasks, job.demand.tasks, job.seats, strict=True):
        if (new.name, new.tags, new.node, new.resources) != (old.name, old.tags, old.node, old.resources):
            return False
        if new.slots != old.slots or not (new.is_former or len(seats) <= new.asked_bounds[1]):
            return False
    return True


def _offered(task: TaskDemand, old: DraftJob) -> list[int]:
    """By slot, the seats that a task might keep. Workers with another share of the GPUs need other devices."""
    gpu = dict(task.resources).get(GPU)
    parts = [
        seats
        for part, seats in zip(old.demand.tasks, old.seats, strict=True)
        if part.name == task.name and dict(part.resources).get(GPU) == gpu
    ]
    size = max(map(len, parts), default=0)
    merged: Ints = np.full(size, GAP, np.int64)
    for seats in parts:
        merged[where(seats != GAP)] = seats[seats != GAP]
    merged[~mask_of(task.slots & below(size), size)] = GAP
    return merged.tolist() if task.is_former else merged[: task.asked_bounds[1]].tolist()


def _still_fitting(draft: Draft, demand: Demand, offered: list[list[int]], devices: SeatedDevices) -> list[list[int]]:
    """By task and slot, those of the offered seats that suit the new demand and have room for it."""
    room, booked = draft.room, list[tuple[int, Lane, Devices]]()
    kept = [[GAP] * len(each) for each in offered]
    for lane in demand.lanes:
        suitable = room.suitable(lane.need.tags, lane.need.node)
        for tasks, slot, row, gpus in _units(demand, lane, offered, devices):
            if suitable >> row & 1 and (lane.need.floats or room.has_room(row, lane.need, gpus)):
                for task in tasks:
                    kept[task][slot] = offered[task][slot]
                if not lane.need.floats:
                    room.book_fixed(row, lane.need, gpus, 1)
                    booked.append((row, lane, gpus))
    for row, lane, gpus in booked:
        room.book_fixed(row, lane.need, gpus, -1)
    for each in kept:
        while each and each[-1] == GAP:
            each.pop()
    return kept


def _units(
    demand: Demand, lane: Lane, seats: Sequence[list[int]], devices: SeatedDevices
) -> Iterator[tuple[Sequence[int], int, int, Devices]]:
    """The tasks, slot, row and GPUs of each of a lane's units that is whole on one node."""
    for tasks in [lane.tasks] if demand.colocated else [(task,) for task in lane.tasks]:
        for slot, unit in enumerate(zip(*(seats[task] for task in tasks), strict=False)):
            if GAP not in unit and len({seat >> PEER_BITS for seat in unit}) == 1:
                gpus = {device for seat in unit for device in devices.get(seat, ())}
                yield tasks, slot, unit[0] >> PEER_BITS, tuple(sorted(gpus))


def add_seated(draft: Draft, scheduled: ScheduledJob, devices: SeatedDevices) -> None:
    """Add a running job, with its workers on seats that are free."""
    demand, room, seats = scheduled.demand, draft.room, [each.tolist() for each in scheduled.seats]
    job = _add_running(draft, scheduled)
    for task in range(len(seats)):
        for slot in scheduled.slots(task):
            row, peer = divmod(seat := seats[task][slot], 1 << PEER_BITS)
            room.edit_workers(row)[1][peer] = Worker(demand.job, task, slot, devices.get(seat, ()))
    for lane, held in zip(demand.lanes, job.lanes, strict=True):
        if lane.need.floats:
            room.seat_floating(lane.need.tags, [row for task in lane.tasks for row in job.rows(task).tolist()], 1)
            room.book_floating(lane.need.tags, held.units)
        else:
            for _, _, row, gpus in _units(demand, lane, seats, devices):
                room.book_fixed(row, lane.need, gpus, 1)


def _add_running(draft: Draft, scheduled: ScheduledJob) -> DraftJob:
    """To the tables and the queues' usage. The room is left as it is."""
    name = scheduled.demand.job
    draft.jobs = draft.jobs.set(name, scheduled)
    draft.numbered = draft.numbered.set(scheduled.number, name)
    job = draft.touched[name] = DraftJob(scheduled, draft.job_order, None)
    draft.add_running(job, scheduled.rank or 0)
    _charge(draft, job, 1)
    return job


def _remove_running(draft: Draft, job: DraftJob) -> None:
    """The reverse."""
    draft.repost(job)  # so that the tables of units look at its lanes again, and find them gone
    draft.running.remove(job.row or 0, len(job.lanes))
    _charge(draft, job, -1)
    job.rank = job.row = None
    del draft.touched[job.demand.job]
    draft.compact()


def _charge(draft: Draft, job: DraftJob, sign: int) -> None:
    if draft.quotas:
        for lane in job.lanes:
            draft.quotas.charge(lane, sign * lane.units)


def reshape(draft: Draft, demand: Demand) -> None:
    """`revise` for a demand that every seated worker suits as it is, so that none has to be visited."""
    old, tasks = draft.job(demand.job), len(demand.tasks)
    if old.rank is None:
        revise(draft, demand)
        return
    scheduled = evolve(old.commit(), demand=demand, seats=tuple(old.seats[:tasks]), counts=tuple(old.counts[:tasks]))
    _remove_running(draft, old)
    job = _add_running(draft, scheduled)
    for task in range(tasks):
        if (need := job.need_of(task)).floats != old.need_of(task).floats:
            draft.room.set_floating(need.tags, job.rows(task), floats=need.floats)


def freeze_immovable_tasks(draft: Draft) -> None:
    """Fix the immovable tasks of the jobs that have just started to the workers that they got."""
    for job in [draft.job(name) for name in draft.decided.started]:
        if job.demand.has_immovable_task:
            revise(draft, job.demand.frozen_at(job.counts))


def restrict(draft: Draft, name: str, restrictions: Restrictions) -> None:
    job = draft.job(name)
    if restrictions != job.demand.restrictions:
        revise(draft, job.demand.restricted(restrictions, running=job.rank is not None))
