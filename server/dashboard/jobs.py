"""Jobs and their slots, as the dashboard lists them."""

from ...client import notes
from ...client.notes import natural
from ...client.outlook import next_run
from ...replica.job_state import Job, JobState
from ...replica.language.schema import Invalid
from ...replica.language.task_spec import TaskSpec
from ...replica.rules import reasons_of
from ...replica.slot import Slot
from ...replica.views.batch import describe_batch
from ...replica.views.cluster import describe_hold, why_waiting
from ...replica.views.forecast import as_timestamp
from ...replica.views.operations import describe_deployment
from ...replica.views.revisions import describe_revisions
from ...replica.views.sharing import queue_of
from ...replica.views.slots import listed_slots
from ...replica.views.tasks import count_slots
from ...scheduler.model.quantities import format_amounts
from ...scheduler.model.task import UNBOUNDED
from . import trouble
from .listing import Listing
from .nodes import slot_row
from .scene import Scene, Table

_UNKNOWN = "unknown"
"""It is shown for a job that has workers on a silent node, and no other trouble."""
_URGENCY = [*(kind.value for kind in trouble.Kind), _UNKNOWN, None]
_STATES = [JobState.WAITING, JobState.RUNNING, JobState.SCHEDULED, JobState.FAILED, JobState.COMPLETED, JobState.KILLED]


def list_jobs(scene: Scene, listing: Listing) -> Table:
    """Those in trouble come first."""
    replica = scene.replica
    worst = {name: _worst_trouble(scene, job) for name, job in replica.jobs.items()}

    def matches(name: str, job: Job) -> bool:
        people = job.tenure.user, job.tenure.owner
        return listing.matches(name, job.state, worst[name], queue_of(replica, job), *people)

    def order(name: str) -> tuple[object, ...]:
        return (
            name != listing.search,
            _URGENCY.index(worst[name]),
            _STATES.index(replica.jobs[name].state),
            natural(name),
        )

    names = [name for name, job in replica.jobs.items() if not listing.search or matches(name, job)]
    return listing.page(sorted(names, key=order), lambda name: _summary(scene, replica.jobs[name], worst[name]))


def _worst_trouble(scene: Scene, job: Job) -> str | None:
    kinds = {each.kind.value for each in trouble.of_job(scene, job)}
    if job.spec.id in scene.unconfirmed:
        kinds.add(_UNKNOWN)
    return min(kinds, key=_URGENCY.index, default=None)


def _summary(scene: Scene, job: Job, worst: str | None) -> Table:
    replica, name = scene.replica, job.spec.id
    batch = {"state": job.state.value, **describe_batch(replica, job)}
    waits = job.state is JobState.WAITING
    reason = why_waiting(replica, job, reasons_of(replica)) if waits else job.ending
    note = reason or notes.job_note(describe_deployment(replica, job))
    return {
        **batch,
        "id": name,
        "trouble": worst,
        "queue": queue_of(replica, job),
        "user": job.tenure.user,
        "ready": scene.ready(name),
        "wanted": scene.wanted(job),
        "wants": [f"{task.name}: {_wants(task)}" for task in job.spec.tasks] if waits else [],
        "notes": list(filter(None, [note, notes.items_note(batch), notes.schedule_note(batch, None)])),
        "estimated_start": scene.estimated_starts().get(name) if waits else next_run(replica, job),
    }


def _wants(task: TaskSpec) -> str:
    """As in `2 to 8 workers, each with 1 gpu, on nodes tagged a100`."""
    if task.per_node:
        workers = "a worker on each node"
    elif task.low == task.high:
        workers = f"{task.low:,} worker{'s' * (task.low > 1)}"
    elif task.high >= UNBOUNDED:
        workers = f"{task.low:,} or more workers"
    else:
        workers = f"{task.low:,} to {task.high:,} workers"
    needs = [
        task.resources and f"{'each ' * (task.high > 1)}with {format_amounts(task.resources)}",
        task.tags and f"on nodes tagged {' and '.join(task.tags)}",
        task.node and f"on node {task.node}",
    ]
    return ", ".join([workers, *(need for need in needs if isinstance(need, str))])


def about_job(scene: Scene, name: str) -> Table:
    replica = scene.replica
    if (job := replica.jobs.get(name)) is None:
        raise Invalid(f"the cluster has no job {name} at this moment")
    summary, hold = _summary(scene, job, _worst_trouble(scene, job)), describe_hold(replica)
    return summary | {
        "revision": job.deployment.revision,
        "priority": job.spec.priority,
        "limit_at": None if job.due is None else as_timestamp(replica, job.due),
        "hold": notes.hold_note(hold) if hold and hold["job"] == name else None,
        "failures": list(notes.failure_lines(summary)),
    }


def tasks_of(scene: Scene, name: str) -> Table:
    job = scene.replica.jobs.get(name)
    counts = count_slots(scene.replica, job) if job and job.state is JobState.RUNNING else ()
    placed, tasks = {each.task: each.placed for each in counts}, job.spec.tasks if job else ()

    def row(task: TaskSpec) -> Table:
        return {"name": task.name, "after": task.after, "wants": _wants(task), "placed": placed.get(task.name)}

    return {"tasks": list(map(row, tasks))}


def revisions_of(scene: Scene, name: str) -> Table:
    """The latest first."""
    job = scene.replica.jobs.get(name)
    return {"revisions": describe_revisions(job)[::-1] if job else []}


def prospects(scene: Scene, name: str) -> Table:
    """What `explain` adds: what would let it start, or why it is no larger."""
    replica, job = scene.replica, scene.replica.jobs.get(name)
    if job and job.waits_for_room:
        return {"remedies": scene.remedies(name), "has_nodes": bool(replica.members)}
    can_grow = job and job.state is JobState.RUNNING and any(map(_is_elastic, job.spec.tasks))
    return {"not_larger": reasons_of(replica).why_not_larger(name)} if can_grow else {}


def _is_elastic(task: TaskSpec) -> bool:
    return task.low < task.high and not task.items


def slots_of(scene: Scene, name: str, listing: Listing) -> Table:
    job = scene.replica.jobs.get(name)

    def matches(slot: Slot) -> bool:
        row = slot_row(scene, slot)
        return listing.matches(row["name"], row["node"], row["state"], row["address"])

    slots = listed_slots(scene.replica, job) if job else []
    return listing.page(list(filter(matches, slots)) if listing.search else slots, lambda slot: slot_row(scene, slot))
