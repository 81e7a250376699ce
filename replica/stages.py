"""The five stages that follow any change to what scheduling reads."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from ..scheduler.model.schedule import GAP, Cause, Peer, Preemption, Schedule
from ..scheduler.v1.cycle import Edit, edit_only
from ..scheduler.v1.draft.draft import Draft, Outcome
from .bugs import describe_error
from .changes import CoordinatorChanged, JobStateChanged, SchedulingFailed, SetAsideChanged
from .handlers.jobs import complete_if_finished, end, restarted
from .language.job_spec import RestartScope
from .short_ids import ShortIds
from .slot import Slot
from .state import Job, JobState
from .update import Update


class _Reallocated:
    """A job whose allocation has changed, on its way through the stages."""

    __slots__ = ("coordinator", "job", "name", "scheduled", "short_ids", "state", "tenure", "version")

    def __init__(self, job: Job, schedule: Schedule) -> None:
        self.job, self.name = job, job.spec.id
        self.state, self.version, self.tenure = job.state, job.version, job.tenure
        self.coordinator, self.short_ids = job.coordinator, job.short_ids
        scheduled = schedule.jobs.get(self.name)
        self.scheduled = scheduled if scheduled is not None and any(scheduled.counts) else None
        """None if the job holds nothing now."""

    def commit(self) -> Job:
        job = self.job
        return Job(
            job.spec,
            job.number,
            job.since,
            self.state,
            self.version,
            self.tenure,
            job.deployment,
            self.coordinator,
            self.short_ids,
            job.exits,
            job.finished,
            job.ending,
            job.flow,
            job.last_runs,
        )


def run_stages(update: Update) -> None:
    """Tell the scheduler of the edits that are pending, and follow up what it decides."""
    while update.edits:
        edits, update.edits = update.edits, []
        adopt(update, reallocate_peers(update, edits))


def attempt(update: Update, edit: Edit) -> Outcome:
    """What an edit would lead to. It has no effect unless it is adopted."""
    run_stages(update)
    return reallocate_peers(update, [edit])


def stopped_by(outcome: Outcome) -> list[str]:
    """The running jobs that it stops whole for want of room."""
    preempted = {victim for victim, _ in outcome.preemptions}
    return [job for job in (*outcome.killed_by_loss, *outcome.starved) if job not in preempted]


def adopt(update: Update, outcome: Outcome) -> None:
    if outcome.fault is not None:
        update.fault = outcome.fault
        update.changes.append(SchedulingFailed())
    if outcome.schedule.set_aside != update.schedule.set_aside:
        update.changes.append(SetAsideChanged(outcome.schedule.set_aside))
    update.schedule, update.resized = outcome.schedule, ()
    update.changes += outcome.moves
    for move in outcome.moves if update.claims else ():
        if not move.started:
            update.withdraw(Slot(move.job, move.task, move.slot))
    moved = dict.fromkeys([move.job for move in outcome.moves])
    record_preemptions(update, [each for each in outcome.preemptions if each.victim in moved])
    for name in outcome.killed_by_loss:
        if not (job := update.jobs[name]).state.has_ended:
            end(update, job, JobState.KILLED, _why_killed(job, outcome))
    jobs = [_Reallocated(update.jobs[name], update.schedule) for name in moved]
    deallocate_starved_jobs(update, jobs)
    assign_coordinators(update, jobs, shrunk={move.job for move in outcome.moves if not move.started})
    add_allocation_versions(update, jobs)
    add_short_ids(jobs)
    restart_whole_jobs(update, jobs)
    committed = {job.name: job.commit() for job in jobs}
    update.jobs = update.jobs.update(committed)
    for job in jobs:
        if job.state is not job.job.state:
            update.retime(job.job, committed[job.name])
    for job in committed.values():
        complete_if_finished(update, job)


def reallocate_peers(update: Update, edits: Sequence[Edit]) -> Outcome:
    def edit(draft: Draft) -> None:
        draft.clock = update.clock
        for each in edits:
            each(draft)

    try:
        return update.scheduler(update.schedule, edit)
    except MemoryError:
        raise  # it differs from node to node, so going on would split the cluster
    except Exception as error:
        return without_scheduling(update.schedule, edit, fault=describe_error(error))


def without_scheduling(schedule: Schedule, edit: Edit, *, fault: str) -> Outcome:
    """For when scheduling meets a bug: the edit has its own effect, and nothing else moves."""
    return evolve(edit_only(schedule, edit), fault=fault)


def _why_killed(job: Job, outcome: Outcome) -> str:
    if job.tenure.preempted_by:
        return f"it was preempted by {job.tenure.preempted_by}, and has a task whose flux is kill"
    if any(move.job == job.spec.id and move.cause is Cause.QUEUE_MAX for move in outcome.moves):
        return "its queue's max left no room for it, and it has a task whose flux is kill"
    return "it lost a worker of a task whose flux is kill"


def record_preemptions(update: Update, preemptions: Sequence[Preemption]) -> None:
    """Each side's record names the other."""

    def note(name: str, **fields: Any) -> None:
        job = update.jobs[name]
        update.jobs = update.jobs.set(name, evolve(job, tenure=job.tenure._replace(**fields)))

    victims: dict[str, list[str]] = {}
    for victim, by in preemptions:
        note(victim, preempted_by=by)
        victims.setdefault(by, []).append(victim)
    for by, names in victims.items():
        note(by, victims=tuple(names))
    update.changes += preemptions


def deallocate_starved_jobs(update: Update, jobs: list[_Reallocated]) -> None:
    """A job that admission left without its minimum holds nothing, and waits; any other runs."""
    for job in jobs:
        state = JobState.WAITING if job.scheduled is None else JobState.RUNNING
        if job.state is not state and not job.state.has_ended:
            ran = job.tenure.ran + (update.clock - job.tenure.entered if job.state is JobState.RUNNING else 0)
            job.state, job.tenure = state, job.tenure._replace(entered=update.clock, ran=ran)
            update.changes.append(JobStateChanged(job.name, state))


def assign_coordinators(update: Update, jobs: list[_Reallocated], shrunk: set[str]) -> None:
    """The coordinator stays while its peer serves the job. A new one is the first task's lowest slot."""
    fleet = update.schedule.fleet
    for job in jobs:
        if job.coordinator is not None and (job.name not in shrunk or fleet.job_on(job.coordinator) == job.name):
            continue
        successor: Peer | None = None
        if job.scheduled is not None:
            seats = next(seats for seats in job.scheduled.seats if len(seats))
            successor = fleet.peer(next(int(seat) for seat in seats if seat != GAP))
        job.coordinator = successor
        update.changes.append(CoordinatorChanged(job.name, successor))


def add_allocation_versions(update: Update, jobs: list[_Reallocated]) -> None:
    for job in jobs:
        job.version = update.offset


def restart_whole_jobs(update: Update, jobs: list[_Reallocated]) -> None:
    """Their workers were told of each other as they were, so any change to them starts the job afresh."""
    for job in jobs:
        if job.job.spec.restart is RestartScope.JOB and job.job.state is JobState.RUNNING:
            job.job = restarted(update, job.job)


def add_short_ids(jobs: list[_Reallocated]) -> None:
    for job in jobs:
        job.short_ids = job.scheduled and ShortIds(job.job.spec, job.scheduled)
