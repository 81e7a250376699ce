"""Dropping a job or changing its demand, while as many of its workers as can be stay put."""

from collections.abc import Iterator, Sequence

import numpy as np
from attrs import evolve

from ..base.arrays import Ints, ints, mask_of, sealed, where
from ..base.bits import below, set_of
from ..draft.backlog import with_stopped
from ..draft.draft import Draft
from ..draft.job import DraftJob
from ..model.demand import Demand
from ..model.edits import SetRunTime
from ..model.lanes import Lane, Restrictions
from ..model.machine import Devices, Tags
from ..model.parts import unplaced
from ..model.records import SeatedDevices
from ..model.schedule import GAP, PEER_BITS, Backlog, Cause, ScheduledJob, Worker
from ..model.task import Sizing, TaskDemand


def drop_job(draft: Draft, name: str) -> None:
    if name in draft.jobs:
        draft.drop_job(name)


def avoid(draft: Draft, name: str, nodes: tuple[str, ...]) -> None:
    if name in draft.jobs:
        restrict(draft, name, draft.job(name).demand.restrictions._replace(avoided=nodes))


def set_run_time(draft: Draft, edit: SetRunTime) -> None:
    job = draft.job(edit.job)
    job.age = job.age._replace(started=edit.started, ran=edit.ran)
    if job.rank is None:
        revise(draft, job.demand)
    else:
        _reshape_and_free(draft, [job.demand])


def revise(draft: Draft, demand: Demand) -> None:
    """Give a job a new demand. It keeps its rank, and each worker that still fits where it is."""
    old = draft.job(demand.job)
    if old.rank is not None and _suits_as_seated(demand, old):
        _reshape_and_free(draft, [demand])
        return
    rank, first_move, room, backlog = old.rank, len(draft.decided.moves), draft.room, old.backlog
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
    staying = {
        (task.name, slot)
        for task, each in zip(demand.tasks, kept, strict=True)
        for slot, seat in enumerate(each)
        if seat != GAP
    }
    leaving = draft.decided.moves[first_move:] = [move for move in stopped if (move.task, move.slot) not in staying]
    for task in demand.own_tasks if demand.desiring_lanes else ():
        moving = set_of(move.slot for move in leaving if move.task == task.name)
        backlog = with_stopped(backlog, task.name, moving, Cause.UPDATED)
    revised = ScheduledJob(demand=demand, number=old.number, rank=rank, seats=kept_seats, counts=counts, age=old.age)
    add_seated(draft, _with_backlog(revised, backlog), devices)


def _with_backlog(job: ScheduledJob, backlog: Backlog) -> ScheduledJob:
    """The job with this backlog, without the shards that its new demand does not have."""
    if not backlog:
        return job
    left = {task.name: unplaced(job, index) for index, task in enumerate(job.demand.own_tasks)}
    if job.demand.colocated:  # the workers of a set must get the same number, whatever their tasks were before
        backlog = tuple((name, slots) for task, slots in backlog if task == job.demand.tasks[0].name for name in left)
    return evolve(job, backlog=tuple((task, kept) for task, slots in backlog if (kept := slots & left.get(task, 0))))


def _suits_as_seated(demand: Demand, job: DraftJob) -> bool:
    """Whether its tasks need what they did, and may keep all their slots."""
    if (demand.colocated, len(demand.tasks)) != (job.demand.colocated, len(job.seats)):
        return False
    for new, old, seats in zip(demand.tasks, job.demand.tasks, job.seats, strict=True):
        if (new.name, new.tags, new.node, new.resources) != (old.name, old.tags, old.node, old.resources):
            return False
        if (new.sizing is Sizing.PER_NODE) != (old.sizing is Sizing.PER_NODE):
            return False
        if new.slots != old.slots or not (new.is_former or len(seats) <= new.asked_bounds[1]):
            return False
    return True


def _offered(task: TaskDemand, old: DraftJob) -> list[int]:
    """By slot, the seats that a task might keep. Workers with another share of the GPUs need other devices."""
    gpu = task.gpu
    parts = [
        seats
        for part, seats in zip(old.demand.tasks, old.seats, strict=True)
        if part.name == task.name and part.gpu == gpu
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
    draft.jobs = draft.jobs.set(demand.job, scheduled)
    draft.numbered = draft.numbered.set(scheduled.number, demand.job)
    job = draft.touched[demand.job] = DraftJob(scheduled, draft.job_order, None)
    draft.add_running(job, scheduled.rank or 0)
    draft.charge(job, 1)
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
    if demand.desiring_lanes:  # only now does the room show which nodes a per-node task has
        draft.repost(job)


def reshape(draft: Draft, demands: Sequence[Demand]) -> None:
    """`revise` for running jobs whose workers all suit their new demands as they are, so that none is visited."""
    revised: list[ScheduledJob] = []
    changing: dict[tuple[Tags, bool], list[Ints]] = {}
    for demand in demands:
        old, tasks = draft.job(demand.job), len(demand.tasks)
        seats, counts = tuple(old.seats[:tasks]), tuple(old.counts[:tasks])
        job = ScheduledJob(demand=demand, number=old.number, rank=old.rank, seats=seats, counts=counts, age=old.age)
        revised.append(_with_backlog(job, old.backlog))
        for task in range(tasks):
            if (need := demand.need_of(task)).floats != old.lane_of(task).need.floats:
                changing.setdefault((need.tags, need.floats), []).append(old.rows(task))
    draft.replace_running(revised)
    for (tags, floats), rows in changing.items():
        draft.room.set_floating(tags, np.concatenate(rows), floats=floats)


def _reshape_and_free(draft: Draft, demands: Sequence[Demand]) -> None:
    """Their nodes count as freed, since their workers may now give way or step aside where they could not before."""
    jobs = [draft.job(demand.job) for demand in demands]
    draft.note_freed(
        np.unique(np.concatenate([job.rows(task) for job in jobs for task in range(len(job.seats))])).tolist()
    )
    reshape(draft, demands)


def freeze_immovable_tasks(draft: Draft) -> None:
    """Fix the immovable tasks of the jobs that have just started to the workers that they got."""
    for job in [draft.job(name) for name in draft.decided.started]:
        if job.demand.has_immovable_task:
            revise(draft, job.demand.frozen_at(job.counts))


def restrict(draft: Draft, name: str, restrictions: Restrictions) -> None:
    job = draft.job(name)
    if restrictions != job.demand.restrictions:
        revise(draft, job.demand.restricted(restrictions, running=job.rank is not None))


def set_on_closed_node(draft: Draft, names: Sequence[str], *, on_closed_node: bool) -> None:
    """Set that restriction on running jobs in one pass, since there may be thousands."""
    demands = [
        demand.restricted(demand.restrictions._replace(on_closed_node=on_closed_node), running=True)
        for demand in (draft.job(name).demand for name in names)
        if demand.restrictions.on_closed_node != on_closed_node
    ]
    if demands:
        _reshape_and_free(draft, demands)
