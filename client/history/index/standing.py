"""What a job holds after an entry, and whether it waits. Usage is added up from these, without the replica."""

from typing import NamedTuple

from ....replica.changes import Change, JobStateChanged, JobSubmitted, JobUpdated, Retired, Unblocked
from ....replica.reducer import Step
from ....replica.state import Replica
from ....scheduler.model.machine import PEERS
from ....scheduler.model.schedule import Move, Preemption, ScheduledJob


class Standing(NamedTuple):
    holds: dict[str, int]
    """By resource, with the peers among them."""
    waits: bool = False
    owner: str | None = None
    queue: str | None = None
    """The queue that it was submitted to."""
    ending: str | None = None


def standing_of(replica: Replica, name: str) -> Standing:
    if (job := replica.jobs.get(name)) is None:
        return Standing(holds={})
    scheduled = replica.schedule.jobs.get(name)
    return Standing(
        holds={} if scheduled is None else _held_by(scheduled),
        waits=job.waits_for_room,
        owner=job.tenure.owner,
        queue=job.tenure.queue,
        ending=job.ending,
    )


def standings_after(step: Step) -> dict[str, Standing]:
    """The standing of each job that the entry has touched."""
    touched = dict.fromkeys(filter(None, map(job_touched_by, step.changes)))
    return {name: standing_of(step.replica, name) for name in touched}


def job_touched_by(change: Change) -> str | None:
    """The job for which it may mean another payer, state or allocation."""
    match change:
        case Move() | JobSubmitted() | JobUpdated() | JobStateChanged() | Unblocked():
            return change.job
        case Retired():  # a rollout may give a slot its new needs where it is
            return change.slot.job
        case Preemption():
            return change.victim
        case _:
            return None


def _held_by(scheduled: ScheduledJob) -> dict[str, int]:
    held: dict[str, int] = {}
    for task, workers in zip(scheduled.demand.tasks, scheduled.counts, strict=True):
        for resource, amount in (PEERS, 1), *task.resources:
            if amount and workers:
                held[resource] = held.get(resource, 0) + amount * workers
    return held
