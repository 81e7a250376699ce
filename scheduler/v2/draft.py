"""The draft on which this engine works."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from ..draft.draft import Draft
from ..draft.job import DraftJob, DraftLane
from ..model.queues import PriorityScope
from ..model.schedule import Cause, Preemption, Schedule
from ..model.task import Placement, Sizing
from ..nodes.strategies import STRATEGIES, Strategy, sparing_gpus, spread
from .budget import Budget
from .deal import Deal


class OrderedDraft(Draft):
    """It adds the entry's budget, the deal, and notes from which each stop gets its cause."""

    strategies = STRATEGIES | {Placement.SPREAD: Strategy(partial(spread, busyness=sparing_gpus))}
    keeps_sharing_tables = True

    def __init__(self, schedule: Schedule) -> None:
        self.budget, self.deal = Budget(), Deal()
        self.yielded_to: dict[str, str] = {}
        """For each running job that is short because another has taken its room, that other."""
        self.jobs_stopped = 0
        self._shed_for: dict[str, Cause] = {}
        """For each job that goes on without some of its desired units, why."""
        super().__init__(schedule)

    @property
    def priorities_are_local(self) -> bool:
        """Whether priorities are compared only inside a leaf."""
        return self.sharing is not None and self.sharing.priority_scope is PriorityScope.QUEUE

    @property
    def is_by_tags_alone(self) -> bool:
        """Whether all workers float, in one queue. Then no exchange of peers can help anyone who has failed."""
        return self.quotas is None and self._all_units.is_empty

    def repair_order(self, job: DraftJob) -> tuple[int, ...]:
        """Whichever would be the last to stop has the first choice of the room that is left."""
        return 0 if self.priorities_are_local else -job.demand.priority, job.demand.terms.preemptible

    def start(self, job: DraftJob) -> None:
        if job.demand.terms.time_limit:
            job.age = job.age._replace(started=self.clock)
        super().start(job)

    def why_dropped(self, lane: DraftLane) -> Cause:
        is_array = lane.sizing is Sizing.ITEMS
        if is_array and self._has_dropped_only_idle_slots(lane):
            return Cause.FINISHED
        if is_array or (lane.sizing is not Sizing.ELASTIC and lane.units < lane.job.counts[lane.tasks[0]]):
            return self._shed_for.get(lane.job.demand.job, Cause.YIELDED)
        return Cause.SHARE if lane.can_have_extras else Cause.STEPPED_ASIDE

    def _has_dropped_only_idle_slots(self, lane: DraftLane) -> bool:
        named = lane.job.demand.job, lane.job.demand.tasks[lane.tasks[0]].name
        idle = {slot for each in self.changed.ended_items if (each.job, each.task) == named for slot in each.idle}
        return lane.dropped.keys() <= idle

    def note_yielded(self, stripped: Iterable[DraftJob], to: DraftJob) -> None:
        self.yielded_to |= {job.demand.job: to.demand.job for job in stripped if job.is_short}

    def note_shed(self, checkpoint: int, cause: Cause, by: DraftJob) -> None:
        """Note the jobs that have given desired units to another since the checkpoint, and go on without them."""
        changes = Counter[DraftLane]()
        for lane, change, _ in self.journal[checkpoint:]:
            if lane.sizing is not Sizing.ELASTIC and lane.job is not by:
                changes[lane] += change
        for job in dict.fromkeys(lane.job for lane, change in changes.items() if change < 0):
            if not job.is_short and (name := job.demand.job) not in self.decided.started:
                self._shed_for[name] = cause
                self.decided.preemptions.append(Preemption(name, by.demand.job))

    def note_over_max(self, job: DraftJob) -> None:
        self._shed_for[job.demand.job] = Cause.QUEUE_MAX

    def stop_whole(self, job: DraftJob, cause: Cause, by: str | None = None) -> None:
        """Stop a job. Even one that started in this entry begins its wait anew, and so can't preempt again in it."""
        if by is not None and job.demand.job not in self.decided.started:
            self.decided.preemptions.append(Preemption(job.demand.job, by))
        job.age = job.age._replace(waits_since=self.clock)
        self.jobs_stopped += 1
        self.starve(job, cause)
        self.reconsider()
