"""Building a schedule's indexes from its records."""

from collections.abc import Iterable
from typing import NamedTuple

from attrs import evolve

from ...base.maps import Map
from ...model.demand import Machine
from ...model.fair_share import History
from ...model.queues import Sharing
from ...model.schedule import GAP, Schedule, ScheduledJob, SetAside
from ..draft.draft import Draft
from .jobs import SeatedDevices, settle_in
from .queues import compute_quotas


class Shared(NamedTuple):
    """The records of a ledger."""

    sharing: Sharing
    history: Map[str, History]
    set_aside: SetAside | None


def restore(
    blank: Schedule,
    machines: Iterable[tuple[Machine, int, bool]],
    jobs: Iterable[ScheduledJob],
    devices: SeatedDevices,
    shared: Shared | None,
) -> Schedule:
    """`blank` has what no record gives. The nodes come in join order, with their rows and whether they are closed."""
    draft = Draft(Schedule(blank.job_scheduler, starts=blank.starts, clock=blank.clock))
    for machine, row, closed in machines:
        draft.room.set_closed(draft.room.add(machine, row), closed=closed)
    for scheduled in sorted(jobs, key=lambda scheduled: (scheduled.rank is None, scheduled.rank or 0)):
        if scheduled.rank is None:
            draft.add_job(scheduled.demand, scheduled.number, scheduled.age)
        else:
            settle_in(draft, scheduled, devices)
    draft.sharing = shared and shared.sharing
    compute_quotas(draft)
    if shared and draft.quotas:
        draft.quotas.history, draft.quotas.set_aside = shared.history, shared.set_aside
    return evolve(draft.commit().schedule, unsettled=blank.unsettled, gpu_requests=blank.gpu_requests)


def devices_of(schedule: Schedule, scheduled: ScheduledJob) -> SeatedDevices:
    seats: list[int] = [seat for seats in scheduled.seats for seat in seats.tolist() if seat != GAP]
    return {seat: worker.devices for seat in seats if (worker := schedule.fleet.worker(seat)) and worker.devices}
