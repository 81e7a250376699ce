"""A schedule without anything that can be worked out again: what a snapshot keeps, and an upgrade hands over."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..base.lean import lean
from ..base.maps import Map
from .demand import JobScheduler
from .fair_share import History
from .machine import Devices, Machine
from .queues import Sharing
from .schedule import GAP, Fleet, GpuRequests, Hold, Round, Schedule, ScheduledJob

SeatedDevices = Mapping[int, Devices]
"""The GPUs of the worker on each seat, where it has any."""


class NodeRecord(NamedTuple):
    machine: Machine
    row: int
    closed: bool
    closed_gpus: Devices


class QueueRecords(NamedTuple):
    sharing: Sharing
    history: Map[str, History]
    set_aside: Hold | None


@lean(kw_only=True, eq=False)
class Records:
    """The fields that share a name with one of `Schedule` mean the same."""

    job_scheduler: JobScheduler
    nodes: Sequence[NodeRecord]
    """In join order."""
    jobs: Sequence[ScheduledJob]
    devices: SeatedDevices
    queues: QueueRecords | None
    starts: int
    unsettled: tuple[str, ...] | None
    round: Round | None
    gpu_requests: GpuRequests
    clock: int


def records_of(schedule: Schedule) -> Records:
    fleet, queues, jobs = schedule.fleet, schedule.queue_state, list(schedule.jobs.values())
    return Records(
        job_scheduler=schedule.job_scheduler,
        nodes=[_node_record(fleet, row) for row in fleet.order.tolist()],
        jobs=jobs,
        devices={seat: devices for job in jobs for seat, devices in devices_of(fleet, job).items()},
        queues=queues and QueueRecords(queues.tree.sharing, queues.history, queues.set_aside),
        starts=schedule.starts,
        unsettled=schedule.unsettled,
        round=schedule.round,
        gpu_requests=schedule.gpu_requests,
        clock=schedule.clock,
    )


def _node_record(fleet: Fleet, row: int) -> NodeRecord:
    machine = fleet.hosts[row].machine
    return NodeRecord(
        machine=machine, row=row, closed=fleet.is_closed(machine.name), closed_gpus=fleet.closed_gpus.get(row, ())
    )


def devices_of(fleet: Fleet, job: ScheduledJob) -> SeatedDevices:
    seats: list[int] = [seat for seats in job.seats for seat in seats.tolist() if seat != GAP]
    return {seat: worker.devices for seat in seats if (worker := fleet.worker(seat)) and worker.devices}
