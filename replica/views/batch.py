"""A job's items, schedule and times as plain data."""

from itertools import islice
from typing import Any

from ..items import Array
from ..job_state import Job
from ..language.item_ranges import format_ranges
from ..state import Replica

_FAILURES_LISTED = 100


def describe_batch(replica: Replica, job: Job) -> dict[str, Any]:
    return {
        "owner": job.tenure.owner,
        "submitted": job.tenure.submitted_at,
        "started": job.tenure.started_at,
        "ended": job.tenure.ended_at,
        "waits_for": list(job.waits_for),
        "schedule": _schedule(replica, job),
        "items": {task: describe_array(array) for task, array in job.arrays.items()},
    }


def _schedule(replica: Replica, job: Job) -> dict[str, Any] | None:
    if (recurrence := replica.operations.schedules.get(job.spec.id)) is None:
        return None
    return {"cron": job.spec.schedule, "time_zone": job.spec.time_zone, **recurrence._asdict()}


def describe_array(array: Array) -> dict[str, Any]:
    failed = ((item, crash) for item, crash in array.crashed.items() if crash.has_failed)
    return {
        "total": array.total,
        "succeeded": array.succeeded,
        "running": len(array.running),
        "waiting": array.waiting,
        "failed": array.failed,
        "retrying": len(array.crashed) - array.failed,
        "failed_items": format_ranges(array.failed_items()),
        "unfinished_items": format_ranges(array.unfinished_items()),
        "failures": [
            {"item": item, "status": crash.status, "ending": crash.ending, "node": crash.node, "crashes": crash.crashes}
            for item, crash in islice(failed, _FAILURES_LISTED)
        ],
    }
