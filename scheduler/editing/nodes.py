"""Adding, closing and dropping nodes, and taking workers off them.

A node that is closed takes no new worker. Floating workers are interchangeable, so none may be on one: a job that has
any there is marked `on_closed_node`, which makes all its lanes fixed.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from ..draft.draft import Draft
from ..draft.job import DraftJob
from ..draft.slots import vacate
from ..model.machine import WHOLE, Devices, Machine
from ..model.schedule import PEER_BITS, Cause
from .jobs import restrict, set_on_closed_node


def add_node(draft: Draft, machine: Machine) -> None:
    draft.note_freed([draft.room.add(machine)])
    draft.changed.capacity = True


def set_closed(draft: Draft, node: str, *, closed: bool) -> None:
    is_open = draft.room.is_open(node)
    if closed and is_open:
        _close_node(draft, node)
    elif not closed and not is_open and node in draft.room.rows:
        _open_node(draft, node)


def _close_node(draft: Draft, node: str) -> None:
    set_on_closed_node(draft, _jobs_on(draft, node), on_closed_node=True)
    draft.room.set_closed(draft.room.rows[node], closed=True)


def _open_node(draft: Draft, node: str) -> None:
    draft.room.set_closed(draft.room.rows[node], closed=False)
    draft.reconsider()
    lift_if_off_closed_nodes(draft, _jobs_on(draft, node))


def set_closed_gpus(draft: Draft, node: str, devices: Devices) -> None:
    if (row := draft.room.rows.get(node)) is None:
        return
    used = Counter[int]()
    for worker in filter(None, draft.room.workers(row)):
        gpu = draft.jobs[worker.job].demand.tasks[worker.task].gpu
        used.update(dict.fromkeys(worker.devices, min(gpu, WHOLE)))
    draft.room.set_closed_gpus(row, devices, used)
    draft.note_freed([row])


def drop_node(draft: Draft, node: str) -> None:
    row = draft.room.rows[node]
    lost: dict[str, dict[int, list[int]]] = {}
    for worker in filter(None, draft.room.workers(row)):
        lost.setdefault(worker.job, {}).setdefault(worker.task, []).append(worker.slot)
    for job, tasks in lost.items():
        _lose(draft, draft.job(job), tasks, Cause.NODE_LOST)
    to_recheck = lost if draft.room.closed else ()
    draft.room.remove(row)
    draft.changed.peers_lost = draft.changed.capacity = True
    lift_if_off_closed_nodes(draft, [job for job in to_recheck if job in draft.jobs])


def empty_nodes(draft: Draft, nodes: Sequence[str]) -> None:
    for node in nodes:
        if node in draft.room.rows:
            drop_node(draft, node)
    draft.changed.peers_lost = False  # no job is stopped for another


def displace(draft: Draft, name: str, slots: Sequence[tuple[int, int]], cause: Cause) -> None:
    """Stop the workers of these tasks and slots, each with its colocated set, for the cycle to place anew."""
    job, lost = draft.job(name), dict[int, dict[int, None]]()
    for task, slot in slots:
        for each in job.lane_of(task).tasks if job.demand.colocated else (task,):
            lost.setdefault(each, {})[slot] = None
    draft.note_freed(job.seats[task].item(slot) >> PEER_BITS for task, slot in slots)
    _lose(draft, job, {task: list(numbers) for task, numbers in lost.items()}, cause)
    if name in draft.jobs:
        lift_if_off_closed_nodes(draft, [name])


def _lose(draft: Draft, job: DraftJob, lost: dict[int, list[int]], cause: Cause) -> None:
    take_off(draft, job, lost, cause)
    if job.demand.has_immovable_task and any(job.demand.tasks[task].immovable for task in lost):
        draft.starve(job)


def take_off(draft: Draft, job: DraftJob, lost: dict[int, list[int]], cause: Cause) -> None:
    """Stop workers, given by task and slot, whether or not the job can spare them."""
    for task, slots in lost.items():
        lane = job.lane_of(task)
        if lane.need.floats:
            draft.give(lane, -len(slots))
        elif task == lane.tasks[0]:
            for slot in slots:
                draft.take_spot(lane, lane.spot(draft.room, slot))
            lane.dropped.clear()
    for task, slots in lost.items():
        draft.decided.moves += vacate(draft.room, job, task, slots, cause)
    job.favour(tuple(job.counts))
    draft.repost(job)


def _jobs_on(draft: Draft, node: str) -> list[str]:
    return list(dict.fromkeys(worker.job for worker in draft.room.workers(draft.room.rows[node]) if worker))


def lift_if_off_closed_nodes(draft: Draft, names: Iterable[str]) -> None:
    """Clear `on_closed_node` for those of the jobs that no longer have a worker on one."""
    closed = draft.room.mask(draft.room.closed)
    marked = (job for job in map(draft.job, names) if job.demand.restrictions.on_closed_node)
    off = [job for job in marked if not any(closed[job.rows(task)].any() for task in range(len(job.seats)))]
    set_on_closed_node(draft, [job.demand.job for job in off if job.rank is not None], on_closed_node=False)
    for job in off:
        if job.rank is None:
            restrict(draft, job.demand.job, job.demand.restrictions._replace(on_closed_node=False))
