"""Building a schedule's indexes from its records."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from attrs import evolve

from .draft import Draft, Outcome
from .fairshare import History
from .ledger import compute_quotas
from .maps import Map
from .model import Devices, Machine
from .queues import Sharing
from .share import Share
from .state import GAP, PEER_BITS, Hold, Schedule, Tenant, Worker

SeatedDevices = Mapping[int, Devices]
"""The GPUs of the worker on each seat, where it has any."""


class Shared(NamedTuple):
    """The records of a ledger."""

    sharing: Sharing
    history: Map[str, History]
    hold: Hold | None


def restore(
    blank: Schedule,
    machines: Iterable[tuple[Machine, int]],
    tenants: Iterable[Tenant],
    devices: SeatedDevices,
    shared: Shared | None,
) -> Schedule:
    """`blank` has what no record gives. The nodes come with their rows, in join order."""
    draft = Draft(Schedule(blank.job_scheduler, starts=blank.starts, clock=blank.clock))
    for machine, row in machines:
        draft.room.add(machine, row)
    for tenant in sorted(tenants, key=lambda tenant: (tenant.rank is None, tenant.rank or 0)):
        if tenant.rank is None:
            draft.add_job(tenant.demand, tenant.number, tenant.age)
        else:
            _settle_in(draft, tenant, tenant.rank, devices)
    draft.sharing = shared and shared.sharing
    compute_quotas(draft)
    if shared and draft.quotas:
        draft.quotas.history, draft.quotas.hold = shared.history, shared.hold
    return evolve(draft.commit().schedule, unsettled=blank.unsettled, shapes=blank.shapes)


def devices_of(schedule: Schedule, tenant: Tenant) -> SeatedDevices:
    seats: list[int] = [seat for seats in tenant.seats for seat in seats.tolist() if seat != GAP]
    return {seat: worker.devices for seat in seats if (worker := schedule.fleet.worker(seat)) and worker.devices}


def take_root(outcome: Outcome, started: Iterable[str]) -> Outcome:
    """Fix the rooted tasks of the jobs that have just started to the workers that they got."""
    schedule = outcome.schedule
    for job in started:
        tenant = schedule.tenants[job]
        if tenant.demand.is_rooted:
            devices, draft = devices_of(schedule, tenant), Draft(schedule)
            draft.drop_job(job)
            draft = Draft(draft.commit().schedule)
            _settle_in(draft, evolve(tenant, demand=tenant.demand.rooted_at(tenant.counts)), tenant.rank or 0, devices)
            schedule = draft.commit().schedule
    return outcome if schedule is outcome.schedule else evolve(outcome, schedule=schedule)


def _settle_in(draft: Draft, tenant: Tenant, rank: int, devices: SeatedDevices) -> None:
    demand, room = tenant.demand, draft.room
    draft.tenants = draft.tenants.set(demand.job, tenant)
    draft.numbered = draft.numbered.set(tenant.number, demand.job)
    draft.line_up(share := Share(tenant, draft.policy, None), rank)
    for lane in share.lanes:
        if draft.quotas:
            draft.quotas.charge(lane, lane.units)
        units: dict[int, tuple[int, set[int]]] = {}
        for task in lane.tasks:
            for slot in tenant.slots(task):
                seat: int = tenant.seats[task].item(slot)
                row, peer = divmod(seat, 1 << PEER_BITS)
                room.roster(row)[1][peer] = Worker(demand.job, task, slot, devices.get(seat, ()))
                units.setdefault(slot, (row, set()))[1].update(devices.get(seat, ()))
            if lane.need.floats:
                room.sit(lane.need.tags, share.rows(task).tolist(), 1)
        if lane.need.floats:
            room.book_floating(lane.need.tags, lane.units)
        else:
            for row, gpus in units.values():
                room.book_fixed(row, lane.need, tuple(sorted(gpus)), 1)
