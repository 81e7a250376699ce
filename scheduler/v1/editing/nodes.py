"""What an entry can do to the nodes and settings, before the cycle runs.

A node that is closed takes no new worker. Floating workers are interchangeable, so none may be on one: a job that has
any there is *anchored*, which makes all its lanes fixed.
"""

from collections.abc import Sequence

from ...model.demand import JobScheduler, Machine
from ...model.queues import Sharing
from ...model.schedule import PEER_BITS, Cause
from ..draft.draft import Draft
from ..draft.job import Share
from ..draft.job_order import POLICIES
from ..draft.running_table import JOB
from ..draft.slots import vacate
from .jobs import rebind


def set_job_scheduler(draft: Draft, job_scheduler: JobScheduler) -> None:
    draft.job_scheduler, draft.policy = job_scheduler, POLICIES[job_scheduler]
    draft.shares.clear()
    for number in dict.fromkeys(draft.line.table[JOB].tolist()):
        draft.repost(draft.share(draft.numbered[number]))
    draft.reconsider()


def set_sharing(draft: Draft, sharing: Sharing) -> None:
    draft.sharing = sharing


def add_node(draft: Draft, machine: Machine) -> None:
    draft.open([draft.room.add(machine)])
    draft.resized = True


def close_node(draft: Draft, node: str) -> None:
    for job in _jobs_on(draft, node):
        rebind(draft, job, draft.share(job).demand.binding._replace(anchored=True))
    draft.room.set_closed(draft.room.rows[node], closed=True)


def open_node(draft: Draft, node: str) -> None:
    draft.room.set_closed(draft.room.rows[node], closed=False)
    draft.reconsider()
    for job in _jobs_on(draft, node):
        _weigh_anchor(draft, job)


def drop_node(draft: Draft, node: str) -> None:
    row = draft.room.rows[node]
    lost: dict[str, dict[int, list[int]]] = {}
    for worker in filter(None, draft.room.workers(row)):
        lost.setdefault(worker.job, {}).setdefault(worker.task, []).append(worker.slot)
    for job, tasks in lost.items():
        _lose(draft, draft.share(job), tasks, Cause.NODE_LOST)
    may_be_anchored = lost if draft.room.closed else ()
    draft.room.remove(row)
    draft.peers_lost = draft.resized = True
    for job in may_be_anchored:
        if job in draft.tenants:
            _weigh_anchor(draft, job)


def displace(draft: Draft, job: str, slots: Sequence[tuple[int, int]], cause: Cause) -> None:
    """Stop the workers of these tasks and slots, each with its colocated set, for the cycle to place anew."""
    share, lost = draft.share(job), dict[int, list[int]]()
    for task, slot in slots:
        for each in range(len(share.seats)) if share.demand.colocated else (task,):
            if slot not in lost.setdefault(each, []):
                lost[each].append(slot)
    draft.open(share.seats[task].item(slot) >> PEER_BITS for task, slot in slots)
    _lose(draft, share, lost, cause)
    if job in draft.tenants:
        _weigh_anchor(draft, job)


def _lose(draft: Draft, share: Share, lost: dict[int, list[int]], cause: Cause) -> None:
    """Stop workers, given by task and slot, whether or not the job can spare them."""
    for task, slots in lost.items():
        lane = share.lanes[share.demand.lane_of[task]]
        if lane.need.floats:
            draft.give(lane, -len(slots))
        elif task == lane.tasks[0]:
            for slot in slots:
                draft.take_spot(lane, lane.spot(draft.room, slot))
            lane.dropped.clear()
    for task, slots in lost.items():
        draft.moves += vacate(draft.room, share, task, slots, cause)
    share.favour(tuple(share.counts))
    draft.repost(share)
    if share.demand.is_rooted and any(share.demand.tasks[task].rooted for task in lost):
        draft.starve(share)


def _jobs_on(draft: Draft, node: str) -> list[str]:
    return list(dict.fromkeys(worker.job for worker in draft.room.workers(draft.room.rows[node]) if worker))


def _weigh_anchor(draft: Draft, job: str) -> None:
    share, closed = draft.share(job), draft.room.mask(draft.room.closed)
    if share.demand.binding.anchored and not any(closed[share.rows(task)].any() for task in range(len(share.seats))):
        rebind(draft, job, share.demand.binding._replace(anchored=False))
