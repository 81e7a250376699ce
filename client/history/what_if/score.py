"""The figures by which two histories are compared."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ....replica.changes import JobStateChanged, JobSubmitted, Unblocked
from ....replica.job_state import JobState
from ....replica.reducer import Step
from ....replica.state import Replica
from ....scheduler.model.schedule import Cause, Move, Preemption
from ....scheduler.nodes.room import Room
from .stopwatch import Stopwatch

_NOT_BY_SCHEDULING = Cause.JOB_ENDED, Cause.NODE_LOST, Cause.FINISHED


class Score:
    """Times are by the replica's clock, so that a leap of the timestamps does not count."""

    def __init__(self, start: Replica) -> None:
        self._use = _Use(start)
        self._waits: list[Stopwatch] = []
        self._live: dict[str, Stopwatch] = {}
        """The wait of each job that has not ended, for as long as that counts."""
        self._moved = self._preemptions = self._left_waiting = 0
        self._log_end: int | None = None
        self._latest = start.clock
        """When a job last started, stopped or ended, or the end of the log if that is later."""
        for name, job in start.jobs.items():
            if not (job.state.has_ended or job.spec.schedule):
                self._add(name, start.clock, waits=job.waits_for_room)

    def note(self, step: Step) -> None:
        replica = step.replica
        if step.changes and self._log_end is None:
            self._use.note(replica)
        for change in step.changes:
            match change:
                case JobSubmitted(name, spec) if "schedule" not in spec:
                    self._add(name, replica.clock, waits="depends_on" not in spec)
                case Unblocked(name):
                    self._follow(name, JobState.WAITING, replica.clock)
                case JobStateChanged(name, state):
                    self._follow(name, state, replica.clock)
                case Move(started=False) if change.cause not in _NOT_BY_SCHEDULING:
                    self._moved += 1
                case Preemption():
                    self._preemptions += 1
                case _:
                    pass

    def _add(self, name: str, now: int, *, waits: bool) -> None:
        """Only waiting for room counts, and not waiting for other jobs to complete."""
        self._live[name] = wait = Stopwatch()
        self._waits.append(wait)
        if waits:
            wait.start(now)

    def _follow(self, name: str, state: JobState, now: int) -> None:
        if (wait := self._live.get(name)) is None:
            return
        self._latest = now
        if state is JobState.WAITING:
            wait.start(now)
        else:
            wait.stop(now)
        if state.has_ended:
            del self._live[name]

    def end_log(self, clock: int, cut_short: Iterable[str] = ()) -> None:
        """The use of resources counts until now, and so do the waits of the jobs that are named."""
        self._use.pass_time(clock)
        self._log_end = self._latest = clock
        waits = [self._live.pop(name) for name in cut_short if name in self._live]
        self._left_waiting = sum(wait.since is not None for wait in waits)
        for wait in waits:
            wait.stop(clock)

    def result(self) -> dict[str, Any]:
        assert self._log_end is not None
        waits = [wait.read(self._latest) for wait in self._waits]
        return {
            "utilisation": self._use.shares(),
            "jobs": len(waits),
            "mean_wait": sum(waits) // max(len(waits), 1),
            "longest_wait": max(waits, default=0),
            "workers_moved": self._moved,
            "preemptions": self._preemptions,
            "still_waiting": self._left_waiting + sum(wait.since is not None for wait in self._live.values()),
            "overrun": self._latest - self._log_end,
        }


class _Use:
    """How much of each resource was allocated, and how much there was, each multiplied by for how long."""

    def __init__(self, start: Replica) -> None:
        self._used, self._offered = Counter[str](), Counter[str]()
        self._clock, self._schedule = start.clock, start.schedule

    def note(self, replica: Replica) -> None:
        if replica.schedule is not self._schedule:
            self.pass_time(replica.clock)
            self._schedule = replica.schedule

    def pass_time(self, clock: int) -> None:
        passed, self._clock = clock - self._clock, clock
        if passed:
            room = Room(self._schedule.fleet)
            self._offered.update({name: amount * passed for name, amount in room.capacity().items()})
            self._used.update({name: amount * passed for name, amount in room.in_use().items()})

    def shares(self) -> dict[str, float]:
        return {name: round(self._used[name] / offered, 4) for name, offered in self._offered.items() if offered}
