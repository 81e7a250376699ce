"""The five stages that follow any change to what scheduling reads, and the ways in which a handler sets them off.

Most handlers only call `update.edit`, and the reducer calls `run_stages` afterwards. One that must know what an edit
leads to before it accepts it calls `attempt`, and then `adopt` if it likes the outcome.
"""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from ..scheduler.model.edits import Edit, Outcome, SetRunTime
from ..scheduler.model.schedule import GAP, Cause, Move, Preemption, Schedule, ScheduledJob
from . import effort
from .bugs import describe_error
from .changes import CoordinatorChanged, JobStateChanged, SchedulingFailed, SetAsideChanged
from .job_state import Job, JobState
from .language.job_spec import RestartScope
from .lifecycle import complete_if_finished, end_jobs_killed_by_loss, restarted
from .short_ids import ShortIds
from .slot import Slot
from .update import Update


def run_stages(update: Update) -> None:
    """Schedule the pending edits. That may complete a job, which is an edit in its turn."""
    while edits := update.take_edits() or _corrected_run_times(update):
        adopt(update, _ask_engine(update, edits))


def attempt(update: Update, *edits: Edit) -> Outcome:
    """What these edits would lead to, after those that are pending. They have no effect unless it is adopted."""
    run_stages(update)
    return _ask_engine(update, edits)


def schedule_for_step(update: Update) -> Schedule:
    """The schedule from which an alarm, a drain, a rollout or rebalancing decides its next step.

    It may change any job, so read `update.jobs` afterwards.
    """
    if not update.gates.steps_ahead_of_edits:
        run_stages(update)
    return update.schedule_as_gated


def adopt(update: Update, outcome: Outcome) -> None:
    """Make an outcome the cluster's allocation. The order of the changes is part of the digest."""
    _record_decisions(update, outcome)
    end_jobs_killed_by_loss(update, outcome)
    jobs = _five_stages(update, outcome)
    _keep_or_retire_claims(update, outcome.moves)
    _forget_crashes_on_other_nodes(update, outcome.moves, jobs)
    _restart_and_complete(update, outcome, jobs)
    for name in outcome.starved:  # one that has started again at once has the same state, and may have no moves
        update.note_retimed(update.jobs[name])


# The five stages.


class _MovedJob:
    """A job that has gained or lost a worker. The stages fill in its new fields, so that its record is rebuilt once."""

    __slots__ = (
        "allocation",
        "before",
        "coordinator",
        "lost_a_worker",
        "name",
        "short_ids",
        "state",
        "tenure",
        "version",
    )

    def __init__(self, job: Job, schedule: Schedule, lost_a_worker: bool) -> None:
        self.before, self.name, self.lost_a_worker = job, job.spec.id, lost_a_worker
        self.state, self.tenure, self.version = job.state, job.tenure, job.version
        self.coordinator, self.short_ids = job.coordinator, job.short_ids
        scheduled = schedule.jobs.get(self.name)
        self.allocation = scheduled if scheduled is not None and any(scheduled.counts) else None
        """None if it holds nothing now."""

    def record(self) -> Job:
        # Not by `evolve`, which is several times as slow, and an entry may move many jobs.
        before = self.before
        return Job(
            spec=before.spec,
            number=before.number,
            since=before.since,
            state=self.state,
            version=self.version,
            tenure=self.tenure,
            deployment=before.deployment,
            coordinator=self.coordinator,
            short_ids=self.short_ids,
            exits=before.exits,
            finished=before.finished,
            ending=before.ending,
            flow=before.flow,
            last_runs=before.last_runs,
            arrays=before.arrays,
            waits_for=before.waits_for,
        )


def _five_stages(update: Update, outcome: Outcome) -> list[_MovedJob]:
    jobs = reallocate_peers(update, outcome)
    deallocate_starved_jobs(update, jobs)
    assign_coordinators(update, jobs)
    add_allocation_versions(update, jobs)
    add_short_ids(jobs)
    _store(update, jobs)
    return jobs


def reallocate_peers(update: Update, outcome: Outcome) -> list[_MovedJob]:
    """The engine's schedule becomes the replica's, and a worker that is to stop no longer counts as ready."""
    update.schedule = outcome.schedule
    stops = [move for move in outcome.moves if not move.started]
    for stop in stops if update.claims else ():
        update.withdraw(Slot(stop.job, stop.task, stop.slot))
    shrunk = {stop.job for stop in stops}
    moved = dict.fromkeys([move.job for move in outcome.moves])
    return [_MovedJob(update.jobs[name], outcome.schedule, name in shrunk) for name in moved]


def deallocate_starved_jobs(update: Update, jobs: list[_MovedJob]) -> None:
    """A job that is left without its minimum holds nothing, and waits; any other runs."""
    for job in jobs:
        state = JobState.WAITING if job.allocation is None else JobState.RUNNING
        if job.state is not state and not job.state.has_ended:
            has_run = job.state is JobState.RUNNING and not job.tenure.awaits_claim
            ran = job.tenure.ran + (update.clock - job.tenure.entered if has_run else 0)
            awaits_claim = state is JobState.RUNNING and update.gates.times_from_first_claim
            job.state, job.tenure = state, job.tenure._replace(entered=update.clock, ran=ran, awaits_claim=awaits_claim)
            update.changes.append(JobStateChanged(job.name, state))
            if update.gates.keeps_times and state is JobState.RUNNING and job.tenure.started_at is None:
                job.tenure = job.tenure._replace(started_at=update.time)


def assign_coordinators(update: Update, jobs: list[_MovedJob]) -> None:
    """The coordinator stays while its peer serves the job. A new one is the first task's lowest slot."""
    fleet = update.schedule.fleet
    for job in jobs:
        if job.coordinator is not None and (not job.lost_a_worker or fleet.job_on(job.coordinator) == job.name):
            continue
        job.coordinator = job.allocation and fleet.peer(_first_seat(job.allocation))
        update.changes.append(CoordinatorChanged(job.name, job.coordinator))


def add_allocation_versions(update: Update, jobs: list[_MovedJob]) -> None:
    """By its version, a job's workers can tell whether they have the same picture of each other."""
    for job in jobs:
        job.version = update.offset


def add_short_ids(jobs: list[_MovedJob]) -> None:
    """Small numbers for the channels between a job's workers, to go in messages in place of names."""
    for job in jobs:
        job.short_ids = job.allocation and ShortIds(job.before.spec, job.allocation)


def _first_seat(job: ScheduledJob) -> int:
    seats = next(seats for seats in job.seats if len(seats))
    return seats.item(0 if seats.item(0) != GAP else (seats != GAP).argmax())


def _store(update: Update, jobs: list[_MovedJob]) -> None:
    records = {job.name: job.record() for job in jobs}
    for job in jobs:
        if job.state is not job.before.state:
            update.retime(job.before, records[job.name])
    update.jobs = update.jobs.update(records)


# Before and after them.


def _ask_engine(update: Update, edits: Sequence[Edit]) -> Outcome:
    """If scheduling meets a bug, the edits have their own effect and nothing else moves."""
    engine, schedule, fault = update.engine, update.schedule, update.cycle_fault
    if fault is None:
        try:
            outcome = engine.reschedule(schedule, update.clock, edits)
            update.effort += effort.of_cycle(outcome)
            return outcome
        except MemoryError:
            raise  # it differs from node to node, so going on would split the cluster
        except Exception as error:
            fault = describe_error(error)
    return evolve(engine.edit_only(schedule, update.clock, edits), fault=fault)


def _corrected_run_times(update: Update) -> list[Edit]:
    """Edits that correct the engine's run times.

    It counts from a job's allocation, and knows of no claim or earlier run.
    """
    if not update.retimed:
        return []
    edits: list[Edit] = []
    for name in filter(update.schedule.jobs.__contains__, update.retimed):
        job, age = update.jobs[name], update.schedule.jobs[name].age
        started = job.tenure.entered if job.state is JobState.RUNNING else age.started
        if (age.started, age.ran) != (started, job.tenure.ran):
            edits.append(SetRunTime(job=name, started=started, ran=job.tenure.ran))
    update.retimed = {}
    return edits


def _record_decisions(update: Update, outcome: Outcome) -> None:
    if outcome.fault is not None:
        update.fault = outcome.fault
        update.changes.append(SchedulingFailed())
    if outcome.schedule.set_aside != update.schedule.set_aside:
        update.changes.append(SetAsideChanged(outcome.schedule.set_aside))
    update.changes += outcome.moves
    if outcome.preemptions:
        moved = {move.job for move in outcome.moves}
        _record_preemptions(update, [each for each in outcome.preemptions if each.victim in moved])


def _record_preemptions(update: Update, preemptions: Sequence[Preemption]) -> None:
    """Each side's record names the other."""

    def note(name: str, **fields: Any) -> None:
        job = update.jobs[name]
        update.put(evolve(job, tenure=job.tenure._replace(**fields)))

    victims: dict[str, list[str]] = {}
    for victim, by in preemptions:
        note(victim, preempted_by=by)
        victims.setdefault(by, []).append(victim)
    for by, names in victims.items():
        note(by, victims=tuple(names))
    update.changes += preemptions


def _keep_or_retire_claims(update: Update, moves: Sequence[Move]) -> None:
    """A slot that comes to the node which still holds it needs no new claim, unless it has missed an update."""
    gates = update.gates
    if not (update.claims and (gates.retires_outdated_claims or gates.times_from_first_claim)):
        return
    for move in (move for move in moves if move.started and move.job in update.tallies):
        job, slot = update.jobs[move.job], Slot(move.job, move.task, move.slot)
        if (holder := update.claims.get(slot)) is None or holder.node != move.node:
            continue
        # A rollout passes over a slot that has no peer, whose old worker would now run on.
        if gates.retires_outdated_claims and holder.token < job.revision_of(slot):
            update.set_holder(slot, holder._replace(ready=False, retired=True))
        elif gates.times_from_first_claim and job.tenure.awaits_claim and holder.is_current(job):
            update.start_clock(job)


def _forget_crashes_on_other_nodes(update: Update, moves: Sequence[Move], jobs: list[_MovedJob]) -> None:
    """A per-node slot's number passes from a node that has left to one that joins, which is not to blame."""
    with_exits = (job.before.spec for job in jobs if job.before.exits)
    per_node = {(spec.id, task.name) for spec in with_exits for task in spec.tasks if task.per_node}
    for move in moves if per_node else ():
        if move.started and (move.job, move.task) in per_node:
            job, slot = update.jobs[move.job], Slot(move.job, move.task, move.slot)
            if slot in job.exits and job.last_runs[slot].node != move.node:
                afresh = job.exits[slot].forgiven()._replace(crashes=0)
                update.put(evolve(job, exits=job.exits.set(slot, afresh)))


def _restart_and_complete(update: Update, outcome: Outcome, jobs: list[_MovedJob]) -> None:
    schedule = outcome.schedule
    gangs = [job for job in jobs if job.before.spec.restart is RestartScope.JOB]
    disturbed = {move.job for move in outcome.moves if move.cause is not Cause.FINISHED} if gangs else ()
    for job in gangs:
        # Its workers were told of each other as they were, so any change to them starts the job afresh.
        if job.name in disturbed and job.before.state is JobState.RUNNING:
            update.put(restarted(update, schedule, update.jobs[job.name]))
    for job in jobs:
        if job.before.finished:  # it may have lost the last slots that had not finished
            complete_if_finished(update, schedule, update.jobs[job.name])
