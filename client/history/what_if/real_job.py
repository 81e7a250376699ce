"""How long one real job ran, and each of its workers and items."""

from typing import NamedTuple

from ....replica.changes import Released
from ....replica.job_state import Job, JobState
from ....replica.language.commands import Release
from ....replica.reducer import Step
from ....replica.slot import Slot
from ....replica.state import Replica
from ....scheduler.model.schedule import Move
from .stopwatch import Stopwatch

Numbered = tuple[str, int]
"""A task, and the number of one of its slots or items."""


class Mark(NamedTuple):
    """Something happened after this much running."""

    run_time: int
    offset: int
    """Of the real entry. What falls on the same millisecond keeps its real order by this."""


class RealJob:
    """One submission. A later job of the same name is another."""

    def __init__(self, *, has_time_limit: bool, starts_over: bool) -> None:
        self.has_time_limit = has_time_limit
        self.state = JobState.WAITING
        """The last that it had."""
        self.starts_over = starts_over
        """Whether its run time counts from 0 again each time that it has been stopped."""
        self.end: Mark | None = None
        """Only if it was running when it ended, since otherwise nobody knows how long it needed."""
        self.ran_out_of_items = False
        """If so, its items decide when it ends, and not its run time."""
        self.slots: dict[Numbered, Mark] = {}
        """How long the job had run when each of these finished."""
        self.items: dict[Numbered, Mark] = {}
        """How long each of these took, with all its tries."""
        self.unclaimed = Stopwatch()
        """The part of its run time before its first claims, which its `time_limit` may leave out."""
        self._running, self._in_all = Stopwatch(), Stopwatch()
        self._unfinished_items: dict[Numbered, Stopwatch] = {}
        self._free_since: dict[Slot, int] = {}

    def note_state(self, state: JobState, now: int) -> None:
        self.state = state
        for stopwatch in self._running, self._in_all, self.unclaimed:
            if state is JobState.RUNNING:
                stopwatch.start(now)
            else:
                stopwatch.stop(now, forget=self.starts_over and stopwatch is not self._in_all)

    def note_move(self, now: int) -> None:
        if self.state is JobState.RUNNING and self.starts_over:
            self.note_state(JobState.WAITING, now)
            self.note_state(JobState.RUNNING, now)

    def note_end(self, state: JobState, before: Job | None, step: Step) -> None:
        now = step.replica.clock
        if before is not None and self.state is JobState.RUNNING:
            if state is JobState.FAILED and before.due is not None and before.due <= now:
                self.starts_over = False  # its `time_limit` has counted all its runs
            self.end = _mark(self._running if self.starts_over else self._in_all, step.replica)
            after = step.replica.jobs.get(before.spec.id)
            self.ran_out_of_items = isinstance(step.command, Release) and after is not None and _is_done(after)
        self.state = state
        self.unclaimed.stop(now)

    def note_peer(self, slot: Slot, now: int) -> None:
        """An item counts from when its slot could have taken it, so that it keeps the time that its node took."""
        self._free_since[slot] = now

    def note_claim(self, slot: Slot, item: int | None, now: int) -> None:
        self.unclaimed.stop(now)
        self.slots.pop((slot.task, slot.number), None)  # it runs again
        if item is not None:
            crashed = self.items.pop(key := (slot.task, item), None)
            stopwatch = self._unfinished_items.setdefault(key, Stopwatch(crashed.run_time if crashed else 0))
            stopwatch.start(self._free_since.get(slot, now))

    def note_release(self, release: Released, item: int | None, after: Replica) -> None:
        slot = release.slot
        if item is None:
            if release.exit == 0 and (job := after.jobs.get(slot.job)) and job.has_finished(slot):
                self.slots[slot.task, slot.number] = _mark(self._running, after)
        elif stopwatch := self._unfinished_items.get(key := (slot.task, item)):
            self._free_since[slot] = after.clock
            if release.exit is None:
                stopwatch.stop(after.clock, forget=self.starts_over)
            else:
                self.items[key] = _mark(self._unfinished_items.pop(key), after)


def moved_jobs(step: Step) -> list[str]:
    """Those with a worker that starts again on another peer at once, so that they are interrupted and never wait."""
    moves = [change for change in step.changes if isinstance(change, Move)]
    stopped = {(move.job, move.task, move.slot) for move in moves if not move.started}
    names = dict.fromkeys(move.job for move in moves if move.started and (move.job, move.task, move.slot) in stopped)
    return [name for name in names if (job := step.replica.jobs.get(name)) and not job.arrays]


def _mark(stopwatch: Stopwatch, replica: Replica) -> Mark:
    return Mark(run_time=stopwatch.read(replica.clock), offset=replica.offset)


def _is_done(job: Job) -> bool:
    """Whether it is an array that has no item left, and has no other cause to have ended."""
    arrays = list(job.arrays.values())
    is_explained = job.state is JobState.COMPLETED or any(array.failed for array in arrays)
    return bool(arrays) and is_explained and not any(array.left for array in arrays)
