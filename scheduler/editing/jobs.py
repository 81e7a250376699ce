"""Dropping a job or changing its demand, while as many of its workers as can be stay put."""

from collections.abc import Iterator, Sequence

from ..base.arrays import ints, sealed
from ..draft.draft import Draft
from ..draft.job import DraftJob
from ..model.demand import GPU, Demand, Devices, Lane, Restrictions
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
    rank, first_move, room = old.rank, len(draft.decided.moves), draft.room
    seats = {task.name: each.tolist() for task, each in zip(old.demand.tasks, old.seats, strict=True)}
    gpus = {task.name: dict(task.resources).get(GPU) for task in old.demand.tasks}
    draft.drop_job(demand.job, Cause.UPDATED)
    if rank is None:
        draft.add_job(demand, old.number, old.age)
        return
    draft.compact()
    stopped = draft.decided.moves[first_move:]
    devices = {room.rows[move.node] << PEER_BITS | move.peer: move.devices for move in stopped if move.devices}
    offered: list[list[int]] = [
        seats.get(task.name, []) if gpus.get(task.name) == dict(task.resources).get(GPU) else []
        for task in demand.tasks
    ]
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


def _still_fitting(draft: Draft, demand: Demand, offered: list[list[int]], devices: SeatedDevices) -> list[list[int]]:
    """By task and slot, those of the offered seats that suit the new demand and have room for it."""
    room, booked = draft.room, list[tuple[int, Lane, Devices]]()
    within_bounds = [each[: task.high] for task, each in zip(demand.tasks, offered, strict=True)]
    kept = [[GAP] * len(each) for each in within_bounds]
    for lane in demand.lanes:
        suitable = room.suitable(lane.need.tags, lane.need.node)
        for tasks, slot, row, gpus in _units(demand, lane, within_bounds, devices):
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
    draft.jobs = draft.jobs.set(demand.job, scheduled)
    draft.numbered = draft.numbered.set(scheduled.number, demand.job)
    job = draft.touched[demand.job] = DraftJob(scheduled, draft.job_order, None)
    draft.add_running(job, scheduled.rank or 0)
    for task in range(len(seats)):
        for slot in scheduled.slots(task):
            row, peer = divmod(seat := seats[task][slot], 1 << PEER_BITS)
            room.edit_workers(row)[1][peer] = Worker(demand.job, task, slot, devices.get(seat, ()))
    for lane, held in zip(demand.lanes, job.lanes, strict=True):
        if draft.quotas:
            draft.quotas.charge(held, held.units)
        if lane.need.floats:
            room.seat_floating(lane.need.tags, [row for task in lane.tasks for row in job.rows(task).tolist()], 1)
            room.book_floating(lane.need.tags, held.units)
        else:
            for _, _, row, gpus in _units(demand, lane, seats, devices):
                room.book_fixed(row, lane.need, gpus, 1)


def freeze_immovable_tasks(draft: Draft) -> None:
    """Fix the immovable tasks of the jobs that have just started to the workers that they got."""
    for job in [draft.job(name) for name in draft.decided.started]:
        if job.demand.has_immovable_task:
            revise(draft, job.demand.frozen_at(job.counts))


def restrict(draft: Draft, name: str, restrictions: Restrictions) -> None:
    job = draft.job(name)
    if restrictions != job.demand.restrictions:
        revise(draft, job.demand.restricted(restrictions, running=job.rank is not None))
