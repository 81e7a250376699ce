"""The draft: a schedule that is being changed, private to one call of an engine.

It is built in three layers. `Bookings` counts units against the room, `Tables` keeps the index in step with that, and
`Draft` adds, starts and stops whole jobs, and commits the result.
"""

from collections.abc import Iterable, Mapping
from typing import ClassVar, TypeVar

from ..model.demand import Age, Demand
from ..model.edits import Outcome
from ..model.schedule import Cause, Round, Schedule, ScheduledJob
from ..model.task import Placement
from ..nodes.least_stranding import with_requests_of
from ..nodes.strategies import STRATEGIES, Strategy
from .job import DraftJob, DraftLane
from .notes import Changed, Decided
from .slots import vacate
from .tables import Tables


class Draft(Tables):
    """Bookings can be rolled back to a checkpoint. Edits, starts, stops and seats are final.

    An engine may subclass it, to replace `strategies`, `keeps_sharing_tables`, `repair_order` and `why_dropped`.
    """

    strategies: ClassVar[Mapping[Placement, Strategy]] = STRATEGIES

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.starts, self.gpu_requests, self.clock = schedule.starts, schedule.gpu_requests, schedule.clock
        self.sharing = schedule.queue_state and schedule.queue_state.tree.sharing
        """The settings from which `compute_quotas` builds the quotas, once the edits are done."""

        at_rest = schedule.unsettled is None
        self.decided, self.changed = Decided(), Changed(peers_lost=not at_rest, freed=set() if at_rest else None)
        for job in schedule.unsettled or ():
            self.repost(self.job(job))

    def add_job(self, demand: Demand, number: int, age: Age | None = None) -> None:
        age = age or Age(self.clock, self.clock)
        self.jobs = self.jobs.set(demand.job, ScheduledJob.waiting(demand, number, age))
        self.numbered = self.numbered.set(number, demand.job)
        self._wait(demand, number, age)
        if not demand.terms.is_blocked:
            self.changed.newcomers.append(demand.job)
        self.gpu_requests = with_requests_of(self.gpu_requests, demand)

    def drop_job(self, name: str, cause: Cause = Cause.JOB_ENDED) -> None:
        job = self.job(name)
        if job.rank is not None:
            self._stop(job, cause)
        elif not job.demand.terms.is_blocked:
            self.waiting.remove(job.demand, job.number)
        self._forget(job)

    def reconsider(self) -> None:
        """Have every waiting job tried again."""
        self.changed.freed = None

    def note_freed(self, rows: Iterable[int]) -> None:
        """Note that these nodes have gained room."""
        if self.changed.freed is not None:
            self.changed.freed.update(rows)

    def start(self, job: DraftJob) -> None:
        """Make a waiting job, whose minimum is booked, the newest running one."""
        self.waiting.remove(job.demand, job.number)
        if job.age.after_loss:
            job.age = job.age._replace(after_loss=False)
        self.add_running(job, self.starts)
        self.starts += 1
        self.decided.started[job.demand.job] = None

    def _wait(self, demand: Demand, number: int, age: Age) -> None:
        if not demand.terms.is_blocked:
            traits = self.quotas.tree.traits(demand, age, demand.request) if self.quotas else []
            self.waiting.add(demand, number, age, traits)

    def starve(self, job: DraftJob, cause: Cause = Cause.STARVED) -> None:
        """Stop a running job whole. It waits again, unless it had an immovable task running."""
        name = job.demand.job
        self._stop(job, cause)
        if name in self.decided.started:
            del self.decided.started[name]
        elif job.demand.has_immovable_task:
            self.decided.killed_by_loss.append(name)
            self._forget(job)
            return
        else:
            job.age = job.age._replace(waits_since=self.clock)
        self._wait(job.demand, job.number, job.age)
        self.decided.starved.append(name)

    def _stop(self, job: DraftJob, cause: Cause) -> None:
        self.strip(job)
        for lane in job.lanes:
            lane.dropped.clear()
        for task in range(len(job.seats)):
            self.note_freed(job.rows(task).tolist())
            self.decided.moves += vacate(self.room, job, task, job.slots(task).tolist(), cause)
        self._remove_running(job)
        job.backlog = ()
        job.favour(tuple(job.counts))

    def _forget(self, job: DraftJob) -> None:
        del self.touched[job.demand.job]
        self.jobs, self.numbered = self.jobs.discard(job.demand.job), self.numbered.discard(job.number)

    def why_dropped(self, lane: DraftLane) -> Cause:
        """The cause of the stops of a lane whose job goes on running."""
        return Cause.SHARE

    def commit(self, *, settled: bool = True, left: Round | None = None, spent: int = 0) -> Outcome:
        """The new schedule. It is `settled` if a cycle has run, and `left` is the round that this could not finish."""
        self._post_bookings()
        committed = {name: job.commit() for name, job in self.touched.items()}
        running = (name for name, scheduled in committed.items() if scheduled.rank is not None)
        schedule = Schedule(
            job_scheduler=self.job_scheduler,
            fleet=self.room.commit(),
            jobs=self.jobs.update(committed),
            numbered=self.numbered,
            starts=self.starts,
            unsettled=None if settled else tuple(sorted(running)),
            round=left,
            gpu_requests=self.gpu_requests,
            clock=self.clock,
            queue_state=self.quotas and self.quotas.commit(),
            index=self._commit_index(),
        )
        return Outcome(
            schedule=schedule,
            moves=self.decided.moves,
            preemptions=self.decided.preemptions,
            starved=self.decided.starved,
            killed_by_loss=self.decided.killed_by_loss,
            spent=spent,
        )


AnyDraft = TypeVar("AnyDraft", bound=Draft)
