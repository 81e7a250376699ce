"""Building a schedule and its index from records."""

from attrs import evolve

from ..draft.draft import Draft
from ..model.records import Records
from ..model.schedule import Schedule
from .jobs import add_seated
from .queues import compute_quotas


def restore(records: Records, kind: type[Draft] = Draft) -> Schedule:
    draft = kind(Schedule(job_scheduler=records.job_scheduler, starts=records.starts, clock=records.clock))
    for machine, row, closed, closed_gpus in records.nodes:
        draft.room.set_closed(draft.room.add(machine, row), closed=closed)
        draft.room.set_closed_gpus(row, closed_gpus, used={})
    for job in sorted(records.jobs, key=lambda job: (job.rank is None, job.rank or 0)):
        if job.rank is None:
            draft.add_job(job.demand, job.number, job.age)
        else:
            add_seated(draft, job, records.devices)
    queues = records.queues
    draft.sharing = queues and queues.sharing
    compute_quotas(draft)
    if queues and draft.quotas:
        draft.quotas.history, draft.quotas.set_aside = queues.history, queues.set_aside
    schedule = draft.commit().schedule
    return evolve(schedule, unsettled=records.unsettled, round=records.round, gpu_requests=records.gpu_requests)
