"""The imagined jobs. Each runs for as long as its real one did, and so does each of its workers."""

from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from attrs import define, evolve, field

from ....replica import limits
from ....replica.changes import Claimed, JobStateChanged, Released
from ....replica.job_state import JobState
from ....replica.language.commands import Complete, Kill, Release
from ....replica.reducer import Step
from ....replica.slot import Slot
from ....replica.state import Holder
from .imagined import ImaginedLog
from .nodes import PretendNodes, report
from .real_job import Mark, Numbered, RealJob, moved_jobs
from .recording import Recording, ending
from .stopwatch import Stopwatch


@define(eq=False)
class _Job:
    name: str
    real: RealJob
    running: Stopwatch = field(factory=Stopwatch)
    stops: int = 0
    """How often it has ceased to run. A timer that was set before the last time is void."""
    claims_after: int = 0
    """The run time at which its workers start."""
    items: dict[Numbered, Stopwatch] = field(factory=dict[Numbered, Stopwatch])
    """Those that have been begun, and have not ended."""
    item_of: dict[Slot, Numbered] = field(factory=dict[Slot, Numbered])


class _End(NamedTuple):
    job: _Job
    stops: int


class _Start(NamedTuple):
    job: _Job
    stops: int


class _Exit(NamedTuple):
    job: _Job
    slot: Slot
    node: str
    token: int


class _Timer(NamedTuple):
    clock: int
    offset: int
    number: int
    action: _End | _Start | _Exit


class ImaginedJobs:
    def __init__(self, log: ImaginedLog, nodes: PretendNodes, recording: Recording) -> None:
        self._log, self._nodes, self._recording = log, nodes, recording
        self._live: dict[str, _Job] = {}
        self._timers: list[_Timer] = []
        self._numbers = count()
        self.last_end = log.now
        """When a job or an item last ended."""
        for name, real in recording.jobs_at_start.items():
            self.add(name, real)
            self._note_state(self._live[name], log.replica.jobs[name].state)
        for slot, holder in log.replica.claims.items():
            if slot.job in self._live and holder.token > log.replica.jobs[slot.job].number:
                self._note_claim(self._live[slot.job], slot, holder)

    def add(self, name: str, real: RealJob) -> None:
        # Workers start at once, but a job that really ended just within its limit must not be cut off for that.
        delay = real.unclaimed.read(self._recording.last.clock) if real.has_time_limit else 0
        self._live[name] = _Job(name=name, real=real, claims_after=delay)

    def is_live(self, name: str) -> bool:
        return name in self._live

    def may_start(self, name: str) -> bool:
        if not self._recording.has_workers or (job := self._live.get(name)) is None:
            return False
        return job.running.read(self._log.now) >= job.claims_after

    def really_left_waiting(self) -> list[str]:
        return [name for name, job in self._live.items() if job.real.state is JobState.WAITING]

    def are_behind(self) -> bool:
        """Whether any has yet to end, or to start, as its real one did."""
        return any(
            job.real.state.has_ended or (job.real.state is JobState.RUNNING and job.running.since is None)
            for job in self._live.values()
        )

    def signed(self, command: Kill | Complete) -> Kill | Complete:
        """Sign it as the job's owner, who may always end the job."""
        return evolve(command, user=self._log.replica.jobs[command.job].tenure.user)

    # Setting timers.

    def note(self, step: Step) -> None:
        for change in step.changes:
            match change:
                case JobStateChanged(name, state) if name in self._live:
                    self._note_state(self._live[name], state)
                case Claimed(slot) if slot.job in self._live:
                    self._note_claim(self._live[slot.job], slot, step.replica.claims[slot])
                case Released(slot) if slot.job in self._live:
                    self._note_release(self._live[slot.job], change)
                case _:
                    pass
        for name in moved_jobs(step):
            if (job := self._live.get(name)) and job.real.starts_over and job.running.since is not None:
                self._note_state(job, JobState.WAITING)
                self._note_state(job, JobState.RUNNING)

    def _note_state(self, job: _Job, state: JobState) -> None:
        if state is JobState.RUNNING:
            job.running.start(self._log.now)
            if job.real.end and not job.real.ran_out_of_items:
                self._set(job.running, job.real.end, _End(job, job.stops))
            if job.running.read(self._log.now) < job.claims_after:
                after_the_end = self._recording.last.offset + 1
                self._set(job.running, Mark(job.claims_after, after_the_end), _Start(job, job.stops))
            return
        job.running.stop(self._log.now, forget=job.real.starts_over)
        job.stops += 1
        if state.has_ended:
            del self._live[job.name]
            self.last_end = self._log.now

    def _note_claim(self, job: _Job, slot: Slot, holder: Holder) -> None:
        if holder.item is None:
            stopwatch, mark = job.running, job.real.slots.get((slot.task, slot.number))
        else:
            job.item_of[slot] = item = slot.task, holder.item
            stopwatch, mark = job.items.setdefault(item, Stopwatch()), job.real.items.get(item)
            stopwatch.start(self._log.now)
        if mark is None and job.real.ran_out_of_items:
            mark = job.real.end  # nothing else would end a worker that the real job never had
        if mark:
            self._set(stopwatch, mark, _Exit(job=job, slot=slot, node=holder.node, token=holder.token))

    def _note_release(self, job: _Job, release: Released) -> None:
        if (item := job.item_of.pop(release.slot, None)) is None:
            return
        if release.exit is None:
            job.items[item].stop(self._log.now, forget=job.real.starts_over)
        else:
            del job.items[item]
            self.last_end = self._log.now

    def _set(self, stopwatch: Stopwatch, mark: Mark, action: _End | _Start | _Exit) -> None:
        now = self._log.now
        due = now + max(mark.run_time - stopwatch.read(now), 0)
        heappush(self._timers, _Timer(clock=due, offset=mark.offset, number=next(self._numbers), action=action))

    # Firing timers.

    def next_timer(self) -> tuple[int, int] | None:
        """The next timer's clock, and the real offset that it stands for."""
        while self._timers and self._is_void(self._timers[0].action):
            heappop(self._timers)
        return self._timers[0][:2] if self._timers else None

    def _is_void(self, action: _End | _Start | _Exit) -> bool:
        if isinstance(action, _Exit):
            holder = self._log.replica.claims.get(action.slot)
            return holder is None or holder.token != action.token
        return action.stops != action.job.stops

    def fire(self) -> None:
        timer = heappop(self._timers)
        match timer.action:
            case _End(job):
                self._end(job)
            case _Start(job):
                self._nodes.look_at_job(job.name)
            case _Exit() as first:
                self._exit(first.job, first.node, [first.slot, *self._exiting_with(timer, first)])

    def _exiting_with(self, timer: _Timer, first: _Exit) -> list[Slot]:
        """Workers that really shared a release do so again, since it matters whether room comes free all at once."""
        slots: list[Slot] = []
        while self.next_timer() == timer[:2] and len(slots) + 1 < limits.CLAIMS_AN_ENTRY:
            other = self._timers[0].action
            if not (isinstance(other, _Exit) and other.job is first.job and other.node == first.node):
                break
            heappop(self._timers)
            slots.append(other.slot)
        return slots

    def _exit(self, job: _Job, node: str, slots: list[Slot]) -> None:
        """End these workers, unless that would end the job early, as it may if it has fewer than it really had."""
        step = self._log.attempt(report(self._log.replica, Release, node, slots, status=0))
        after = step.replica.jobs[job.name]
        if not after.state.has_ended:
            if all(after.has_finished(slot) or slot in job.item_of for slot in slots):  # or else it counts as a crash
                self._log.accept(step)
        elif job.real.ran_out_of_items:
            self._end(job)

    def _end(self, job: _Job) -> None:
        self._log.send(self.signed(ending(job.name, job.real.state)))
