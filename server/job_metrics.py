"""The metrics by job, task and queue. Users name those, so there is a bound on how many are listed."""

from collections.abc import Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ..replica.budget import unavailable
from ..replica.job_state import Job, JobState
from ..replica.language.units import STANDARD_RESOURCES
from ..replica.revisions import Origin
from ..replica.state import Replica
from ..replica.views.sharing import describe_queues
from ..replica.views.tasks import count_slots
from ..scheduler.model.machine import PEERS, WHOLE
from ..scheduler.model.quantities import MEMORY

_OF_JOB, _OF_TASK = ["job_id"], ["job_id", "task"]
"""Prometheus keeps the label `job` for itself."""
_RESOURCES_A_QUEUE = 8


def job_metrics(replica: Replica, now: int, most_tasks: int) -> Iterator[Metric]:
    """`now` is in milliseconds since 1970."""
    # A schedule wants no slots, and would look like a job that lacks them all.
    live = [job for name in replica.schedule.jobs if (job := replica.jobs[name]).state is not JobState.SCHEDULED]
    listed, tasks = list[Job](), 0
    for job in sorted(live, key=lambda job: _urgency(replica, job)):
        if tasks + len(job.spec.tasks) <= most_tasks:
            listed.append(job)
            tasks += len(job.spec.tasks)
    yield GaugeMetricFamily("peerfold_jobs_omitted", "Jobs that have no metrics of their own", len(live) - len(listed))
    yield from _by_task(replica, listed)
    yield _items(listed)
    yield from _by_job(replica, listed, clock=replica.clock + max(0, now - replica.time))


def _urgency(replica: Replica, job: Job) -> tuple[bool, bool, int]:
    """Jobs that have run and are in trouble come first, then those that run well, then the rest, each by age."""
    is_running, rollout = job.state is JobState.RUNNING, job.deployment.rollout
    has_run = is_running or job.tenure.ran > 0
    is_well = is_running and not (rollout and rollout.halted) and not unavailable(replica, replica.schedule, job)
    return not has_run, is_well, job.number


def _by_task(replica: Replica, jobs: list[Job]) -> Iterator[Metric]:
    wanted = GaugeMetricFamily("peerfold_slots_wanted", "Unfinished slots that the task should have", labels=_OF_TASK)
    placed = GaugeMetricFamily("peerfold_slots_placed", "Those of them that have a peer", labels=_OF_TASK)
    ready = GaugeMetricFamily("peerfold_slots_ready", "Those of them whose workers are ready", labels=_OF_TASK)
    finished = GaugeMetricFamily("peerfold_slots_finished", "Slots whose workers have exited 0", labels=_OF_TASK)
    restarts = CounterMetricFamily("peerfold_task_restarts", "Crashes since its code last changed", labels=_OF_TASK)
    families = wanted, placed, ready, finished, restarts
    for job in jobs:
        for task, *counts in count_slots(replica, job):
            for family, count in zip(families, counts, strict=True):
                # A short item ends before it counts as ready, which is no cause for an alert.
                if not (family is ready and task in job.arrays):
                    family.add_metric([job.spec.id, task], count)
    yield from families


def _items(jobs: list[Job]) -> Metric:
    items = GaugeMetricFamily("peerfold_items", "Of an array", labels=[*_OF_TASK, "state"])
    for job in jobs:
        for task, array in job.arrays.items():
            unfinished = {"waiting": array.waiting, "running": len(array.running)}
            for state, count in (unfinished | {"succeeded": array.succeeded, "failed": array.failed}).items():
                items.add_metric([job.spec.id, task, state], count)
    return items


def _by_job(replica: Replica, jobs: list[Job], clock: int) -> Iterator[Metric]:
    halted = GaugeMetricFamily("peerfold_rollout_halted", "Whether its rollout has halted", labels=_OF_JOB)
    reverted = GaugeMetricFamily("peerfold_rollout_reverted", "Whether auto_revert made its revision", labels=_OF_JOB)
    age = GaugeMetricFamily("peerfold_checkpoint_age_seconds", "Of a stream's last, or else of its run", labels=_OF_JOB)
    for job in jobs:
        name, rollout, flow = [job.spec.id], job.deployment.rollout, job.flow
        halted.add_metric(name, rollout is not None and rollout.halted is not None)
        reverted.add_metric(name, job.revisions[-1].origin is Origin.AUTO_REVERT)
        if flow and (since := job.tenure.entered if flow.checkpointed is None else flow.checkpointed_at) is not None:
            age.add_metric(name, (clock - since) / 1000)
    yield from (halted, reverted, age)


def queue_metrics(replica: Replica, most_queues: int) -> Iterator[Metric]:
    queues: dict[str, Any] = describe_queues(replica)
    listed = sorted(queues, key=lambda name: (-queues[name]["waiting"], -queues[name]["running"], name))[:most_queues]
    resources = _main_resources(replica)
    usage = GaugeMetricFamily(
        "peerfold_queue_usage", "In bytes of memory, or whole units", labels=["queue", "resource"]
    )
    jobs = GaugeMetricFamily("peerfold_queue_jobs", "In it and the queues under it", labels=["queue", "state"])
    for name in listed:
        for resource in resources:
            usage.add_metric([name, resource], _in_base_units(resource, queues[name]["usage"].get(resource, 0)))
        for state in JobState.RUNNING.value, JobState.WAITING.value, JobState.SCHEDULED.value:
            jobs.add_metric([name, state], queues[name][state])
    yield GaugeMetricFamily(
        "peerfold_queues_omitted", "Queues that have no metrics of their own", len(queues) - len(listed)
    )
    yield from (usage, jobs)


def _main_resources(replica: Replica) -> list[str]:
    offered = sorted(replica.schedule.fleet.capacity(), key=lambda name: name not in STANDARD_RESOURCES)
    return offered[:_RESOURCES_A_QUEUE]


def _in_base_units(resource: str, amount: int) -> float:
    if resource == MEMORY:
        return amount << 20
    return amount if resource == PEERS else amount / WHOLE
