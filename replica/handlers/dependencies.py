"""Jobs that wait for others to complete."""

from attrs import evolve

from ...scheduler.model.edits import AddJob, DropJob
from .. import effort
from ..changes import Unblocked
from ..job_state import Job, JobState
from ..language.job_spec import JobSpec
from ..lifecycle import end
from ..operations import EndedDependency
from ..update import Rejected, Update


def check_dependencies(update: Update, spec: JobSpec, earlier: Job | None) -> None:
    """`earlier` is the job that this is to update. What that depended on already is not held against it."""
    added = [name for name in spec.depends_on if earlier is None or name not in earlier.spec.depends_on]
    for name in added:
        if (dependency := update.jobs.get(name)) is None:
            raise Rejected(f"job {spec.id} depends on {name}, and there is no such job; submit that first")
        if dependency.state is JobState.SCHEDULED:
            raise Rejected(f"job {spec.id} depends on {name}, which has a schedule and so never completes")
    if earlier is None:
        return  # nobody waits for it yet, so there can be no cycle
    if path := _path_of_waits(update, added, spec.id):
        raise Rejected(f"the jobs would wait for each other: {' depends on '.join([spec.id, *path])}")
    unmet = [name for name in added if update.jobs[name].state is not JobState.COMPLETED]
    if unmet and not earlier.waits_for:
        raise Rejected(f"job {spec.id} runs or waits for room already, so it is too late to depend on {unmet[0]}")


def _path_of_waits(update: Update, starts: list[str], goal: str) -> list[str]:
    """A chain from one of these jobs to the goal, each waiting for the next. Empty if there is none."""
    reached_from: dict[str, str | None] = dict.fromkeys(starts)
    unvisited = list(starts)
    while unvisited and goal not in reached_from:
        job = update.jobs.get(name := unvisited.pop())
        awaited = [each for each in (job.waits_for if job else ()) if each not in reached_from]
        reached_from |= dict.fromkeys(awaited, name)
        unvisited += awaited
    path = [goal] if goal in reached_from else []
    while path and (before := reached_from[path[-1]]):
        path.append(before)
    return path[::-1]


def start_waiting(update: Update, name: str, dependencies: tuple[str, ...]) -> None:
    """Have a job wait for these. If one has ended already, `tell_dependents` tells it so in this entry."""
    states = {dependency: update.jobs[dependency].state for dependency in dependencies}
    operations = update.operations.with_dependent(name, (each for each, state in states.items() if not state.has_ended))
    ended = (
        EndedDependency(dependent=name, dependency=each, state=state.value, offset=update.offset)
        for each, state in states.items()
        if state.has_ended
    )
    update.operations = evolve(operations, ended_dependencies=(*operations.ended_dependencies, *ended))


def follow_update(update: Update, earlier: Job) -> None:
    """A job that waits for others may have been given another `depends_on`."""
    job = update.jobs[name := earlier.spec.id]
    if not job.waits_for or job.spec.depends_on == earlier.spec.depends_on:
        return
    added = tuple(each for each in job.spec.depends_on if each not in earlier.spec.depends_on)
    kept = [each for each in job.waits_for if each in job.spec.depends_on]
    update.operations = update.operations.without_dependent(name, (each for each in job.waits_for if each not in kept))
    start_waiting(update, name, added)
    _await_only(update, job, tuple(sorted((*kept, *added))))


def tell_dependents(update: Update) -> None:
    """Tell jobs that those which they wait for have ended, as far as the entry can afford."""
    told = 0
    while told < len(update.operations.ended_dependencies) and update.has_effort_left:
        _tell(update, update.operations.ended_dependencies[told])
        update.effort += effort.STEP
        told += 1
    if told:
        update.operations = evolve(update.operations, ended_dependencies=update.operations.ended_dependencies[told:])


def _tell(update: Update, ended: EndedDependency) -> None:
    job = update.jobs.get(ended.dependent)
    # Either name may have passed to another job since.
    if job is None or job.number > ended.offset or ended.dependency not in job.waits_for:
        return
    if ended.dependent in update.operations.dependents.get(ended.dependency, ()):
        return
    if ended.state == JobState.COMPLETED:
        _await_only(update, job, tuple(each for each in job.waits_for if each != ended.dependency))
    else:
        how = "was killed" if ended.state == JobState.KILLED else "failed"
        end(update, job, JobState.FAILED, f"it depends on {ended.dependency}, which {how}")


def _await_only(update: Update, job: Job, awaits: tuple[str, ...]) -> None:
    if awaits:
        update.put(evolve(job, waits_for=awaits))
        return
    # Its wait for room begins now, for its `wait_limit`, for preemption and for holds.
    unblocked = update.put(evolve(job, waits_for=(), tenure=job.tenure._replace(entered=update.clock)))
    update.retime(job, unblocked)
    update.changes.append(Unblocked(job.spec.id))
    update.edit(DropJob(job.spec.id))
    update.edit(AddJob(unblocked.demand(), job.number))
