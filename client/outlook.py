"""When jobs that don't run are expected to. These are timestamps, in milliseconds."""

from contextlib import suppress

from ..replica.job_state import Job
from ..replica.language.schema import Invalid
from ..replica.state import Replica


def next_run(replica: Replica, job: Job) -> int | None:
    """When a job with a schedule is next due. That is in the past while no node is up to start the run."""
    if (recurrence := replica.operations.schedules.get(job.spec.id)) is not None:
        from .cron import next_due  # other jobs don't pay for the imports

        with suppress(Invalid):  # this machine may lack the time zone
            return next_due(job.spec, recurrence.last_due)
    return None


def next_runs(replica: Replica) -> dict[str, int | None]:
    return {name: next_run(replica, replica.jobs[name]) for name in replica.operations.schedules}
