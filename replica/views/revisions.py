"""A job's revisions as plain data, and the fields in which two differ."""

from collections.abc import Iterator
from typing import Any, cast

from ...scheduler.model.task import Placement
from ..job_state import Job
from ..language.job_spec import JOB, JobSpec, OutputMode
from ..state import Replica

Table = dict[str, Any]


def as_submitted(replica: Replica, spec: JobSpec) -> Table:
    """A table that gives this very job again, whatever the cluster's defaults have become."""
    written: Table = JOB.write(spec)
    if spec.with_defaults(replica.settings.placement, None) != spec:
        written["placement"] = Placement.SPREAD.value
    if spec.with_defaults(None, replica.settings.output) != spec:
        written["output"] = OutputMode.LOCAL.value
    tasks = written.pop("tasks")
    return written | {"tasks": tasks}


def describe_revisions(job: Job) -> list[Table]:
    """Oldest first. The changes of the oldest that is kept are not known."""
    revisions = job.revisions
    return [
        {
            "revision": revision.number,
            "time": revision.time,
            "user": revision.user,
            "origin": revision.origin and revision.origin.value,
            "reason": revision.reason,
            "fields": changed_fields(before.spec, revision.spec) if before else [],
        }
        for before, revision in zip((None, *revisions), revisions, strict=False)
    ]


def changed_fields(old: JobSpec, new: JobSpec) -> list[Table]:
    """Each with its path, and what it goes `from` and `to`. None stands for its default, or for not being there."""
    return list(_differences(_by_task_name(old), _by_task_name(new), ()))


def _by_task_name(spec: JobSpec) -> Table:
    written: Table = JOB.write(spec)
    return written | {"tasks": {task.pop("name"): task for task in written["tasks"]}}


def _differences(old: object, new: object, path: tuple[str, ...]) -> Iterator[Table]:
    is_a_whole_task = len(path) == 2 and None in (old, new)
    if isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new) and not is_a_whole_task:
        before, after = cast("Table", old or {}), cast("Table", new or {})
        for key in before | after:
            yield from _differences(before.get(key), after.get(key), (*path, key))
    elif old != new:
        yield {"field": ".".join(path), "from": old, "to": new}
