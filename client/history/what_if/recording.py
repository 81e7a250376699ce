"""The first pass: what came into the real log from outside, and which job each submission was."""

from typing import NamedTuple

from ....replica.changes import CameDue, Change, Claimed, JobStateChanged, JobSubmitted, NodeLeft, Released
from ....replica.job_state import Job, JobState
from ....replica.language.commands import (
    Claim,
    Command,
    Complete,
    Due,
    Join,
    Kill,
    Leave,
    Operated,
    Rollback,
    Submit,
    Tick,
)
from ....replica.reducer import Step
from ....replica.slot import Slot
from ....replica.state import Replica
from ....scheduler.model.schedule import Move
from .real_job import RealJob, moved_jobs


class Event(NamedTuple):
    """Something that would have happened at this moment whatever the scheduler did."""

    clock: int
    time: int
    offset: int
    command: Command
    begins: RealJob | None = None
    was_skipped: bool = False
    """Whether this is a schedule's due time that started no run. Then `begins` is the run that was in its way."""


def ending(name: str, state: JobState) -> Complete | Kill:
    """No command fails a job, but to the jobs around it that is the same as a kill."""
    return Complete(job=name) if state is JobState.COMPLETED else Kill(job=name)


class Recording:
    def __init__(self, start: Replica, *, start_over: bool) -> None:
        self.start, self.last, self._start_over = start, start, start_over
        self.first_rules = start.settings.rules
        self.nodes = set(start.members)
        self.has_workers = bool(start.claims) or any(member.process for member in start.members.values())
        """Not so in a history that someone has written with neither a node's process nor a claim."""
        self._events: list[Event] = []
        self._jobs: list[RealJob] = []
        self._live: dict[str, RealJob] = {}
        for job in start.jobs.values():
            if not job.state.has_ended:
                self._add_job(job)
        for slot, holder in start.claims.items():
            if slot.job in self._live and holder.token > start.jobs[slot.job].number:
                self._live[slot.job].note_claim(slot, holder.item, start.clock)
        self.jobs_at_start = dict(self._live)

    def events_to_the_end(self) -> list[Event]:
        last = self.last
        return [*self._events, Event(clock=last.clock, time=last.time, offset=last.offset + 1, command=Tick())]

    def longest_run_time(self) -> int:
        return max((real.end.run_time for real in self._jobs if real.end), default=0)

    def unknown_run_times(self) -> int:
        return sum(real.end is None for real in self._jobs)

    def note(self, step: Step) -> None:
        before, self.last = self.last, step.replica
        if before.offset < 0:
            self.first_rules = step.replica.settings.rules
        begins = self._begun_by(step)
        if command := _from_outside(step, begins_a_job=begins is not None):
            was_skipped = any(isinstance(change, CameDue) and change.run is None for change in step.changes)
            self._add_event(command, begins, was_skipped=was_skipped)
        elif before.time - before.clock != self.last.time - self.last.clock:
            self._add_event(Tick())  # the timestamps have leapt, and reservations go by those
        if isinstance(command, Join):
            self.nodes.add(command.node)
        if isinstance(step.command, Claim) or (isinstance(command, Join) and command.process):
            self.has_workers = True
        for change in step.changes:
            self._note_change(change, before, step)
        for name in moved_jobs(step) if self._start_over else ():
            if name in self._live:
                self._live[name].note_move(self.last.clock)

    def _begun_by(self, step: Step) -> RealJob | None:
        for change in step.changes:
            match change:
                case JobSubmitted(name):
                    return self._add_job(step.replica.jobs[name], JobState.WAITING)
                case CameDue(name, run=None):
                    return self._live.get(step.replica.operations.schedules[name].last_run or "")
                case _:
                    pass
        return None

    def _add_job(self, job: Job, state: JobState | None = None) -> RealJob:
        real = RealJob(has_time_limit=job.spec.time_limit is not None, starts_over=self._start_over)
        self._live[job.spec.id] = real
        real.note_state(state or job.state, self.last.clock)
        if not job.spec.schedule:
            self._jobs.append(real)
        return real

    def _note_change(self, change: Change, before: Replica, step: Step) -> None:
        live, after = self._live, step.replica
        match change:
            case NodeLeft(node):
                self._add_event(Leave(node=node))
            case JobStateChanged(name, state) if state.has_ended:
                (real := live.pop(name)).note_end(state, before.jobs.get(name), step)
                if real.end is None:
                    self._add_event(ending(name, state))
            case JobStateChanged(name, state):
                live[name].note_state(state, after.clock)
            case Move(started=True) if change.job in live and change.task in after.jobs[change.job].arrays:
                live[change.job].note_peer(Slot(change.job, change.task, change.slot), after.clock)
            case Claimed(slot) if slot.job in live:
                live[slot.job].note_claim(slot, after.claims[slot].item, after.clock)
            case Released(slot) if slot.job in live:
                live[slot.job].note_release(change, before.claims[slot].item, after)
            case _:
                pass

    def _add_event(self, command: Command, begins: RealJob | None = None, *, was_skipped: bool = False) -> None:
        event = Event(
            clock=self.last.clock,
            time=self.last.time,
            offset=self.last.offset,
            command=command,
            begins=begins,
            was_skipped=was_skipped,
        )
        self._events.append(event)


def _from_outside(step: Step, *, begins_a_job: bool) -> Command | None:
    """The entry's command, unless it only answers to the allocation. The ends of jobs and nodes are kept apart."""
    match None if step.rejected else step.command:
        case Kill() | Complete():
            return None
        case Rollback() as command if begins_a_job:
            # Only a job that has failed can be brought back so, and an imagined one is killed in place of failing.
            spec = step.replica.jobs[command.job].spec
            return Submit(job=spec, user=command.user, groups=command.groups)
        case Operated() | Join() | Due() as command:
            return command
        case _:
            return None
