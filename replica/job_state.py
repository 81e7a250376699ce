"""What the replica keeps of one job, beside its allocation."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from attrs import evolve, field

from ..scheduler.base.bits import members
from ..scheduler.base.lean import lean
from ..scheduler.base.maps import Map
from ..scheduler.model.demand import Demand
from ..scheduler.model.lanes import UNRESTRICTED, Restrictions
from ..scheduler.model.machine import Devices
from ..scheduler.model.parts import unplaced
from ..scheduler.model.schedule import Peer, Schedule, Worker
from .exit_status import describe_exit
from .items import Array
from .language.job_spec import JobSpec
from .language.ports import Ports
from .revisions import Revision
from .short_ids import ShortIds
from .slot import Slot

_LONGEST_BACK_OFF = 60_000


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    COMPLETED = "completed"
    KILLED = "killed"
    FAILED = "failed"
    SCHEDULED = "scheduled"
    """It never runs itself. Each due time of its schedule starts a copy of it."""

    @property
    def has_ended(self) -> bool:
        return self not in (JobState.WAITING, JobState.RUNNING, JobState.SCHEDULED)


class LastRun(NamedTuple):
    """Where a slot's latest claim was, and whether its worker had to be killed."""

    node: str
    forced: bool
    location: tuple[str, Ports] | None = None
    """It is kept only for rank 0 of a distributed task, which may finish before the others are told where it is."""


class Place(NamedTuple):
    node: str
    devices: Devices


class Exits(NamedTuple):
    """How the workers of one slot have ended by themselves."""

    last: int
    """The status of the latest exit. With 0, the slot has finished."""
    crashes: int
    streak: int = 0
    """Crashes since the last healthy run."""
    back_off: int = 0
    """The offset that reported the last crash, until a claim shows that it has been waited out; then 0."""
    fails_anywhere: bool = False
    """It was moved off a node for failing there, and has failed on the next."""
    failed_in: tuple[Place, ...] = ()
    """Where it has failed to start, or kept failing, since the last healthy run."""
    why: str | None = None
    """What the last one did, if its status does not tell."""

    @property
    def ending(self) -> str:
        return self.why or describe_exit(self.last)

    def after_crash(self, status: int, offset: int, why: str | None) -> Exits:
        return self._replace(last=status, crashes=self.crashes + 1, streak=self.streak + 1, back_off=offset, why=why)

    def forgiven(self) -> Exits:
        """With nothing left that would keep the next worker waiting, or move it."""
        return Exits(last=self.last, crashes=self.crashes, why=self.why)

    def delay(self, first: int) -> int:
        """How long the back-off after the last crash is."""
        return back_off(first, self.streak)


def back_off(first: int, crashes: int) -> int:
    """The delay after so many crashes in a row. It doubles with each."""
    return min(first << min(max(crashes - 1, 0), 32), max(first, _LONGEST_BACK_OFF))


class Tenure(NamedTuple):
    """Whose a job is, which queue it is in, and how long it has waited or run. Times are by the replica's clock."""

    user: str
    """Who is charged for it."""
    queue: str
    entered: int
    """When it last began to wait or to run."""
    ran: int = 0
    """For how long it had run before that."""
    preempted_by: str | None = None
    victims: tuple[str, ...] = ()
    """The jobs that it last preempted, as `preempted_by` is the job that last preempted it."""
    awaits_claim: bool = False
    """It has its allocation, and its time begins to count at its first claim."""
    submitter: str | None = None
    """Who submitted it, once someone else has been its `user`."""
    submitted_at: int | None = None
    started_at: int | None = None
    ended_at: int | None = None
    """These three are timestamps of the log, and `started_at` is of its first start. Rules 1 keep none of them."""

    @property
    def owner(self) -> str:
        return self.submitter or self.user


@lean(eq=False)
class Flow:
    """What the log knows of a stream."""

    changed: int = 0
    """The offset at which a worker last began or ceased to listen, or asked to go back."""
    endpoints: Map[Slot, tuple[str, int, str, bool]] = field(factory=Map[Slot, tuple[str, int, str, bool]])
    """Of the workers that listen: the host, the port, the public key and whether it takes CURVE."""
    positions: Map[Slot, str] = field(factory=Map[Slot, str])
    barrier: tuple[int, int] = (0, 0)
    """The epoch and barrier of the last checkpoint."""
    checkpointed: int | None = None
    """The offset of the last checkpoint."""
    checkpointed_at: int | None = None
    """When the last checkpoint came, by the replica's clock."""


@lean(eq=False)
class Rollout:
    """A job's slots are being restarted, a few at a time."""

    behind: Map[Slot, int]
    """The slots that have yet to be restarted, each with the revision that it runs until then."""
    specs: Map[int, JobSpec]
    forced: bool
    """A restart was asked for, so a slot is behind even if its revision is like the latest."""
    is_update: bool
    """It is bringing in a new revision, and not only restarting the old."""
    halted: str | None = None
    canaries: tuple[Slot, ...] = ()
    """Until it is promoted, it reaches only these."""
    awaits_promotion: bool = False
    unprepared: Map[str, bool] = field(factory=Map[str, bool])
    """The nodes that have yet to fetch the job's new code and build its environment. It waits for them all."""

    @property
    def due(self) -> Map[Slot, int]:
        """The slots in `behind` that it may restart now."""
        if not self.canaries:
            return self.behind
        return Map((slot, self.behind[slot]) for slot in self.canaries if slot in self.behind)


class Strikes(NamedTuple):
    """A job's failed starts on one node, since one last succeeded there."""

    failures: int = 0
    slots: tuple[Slot, ...] = ()
    avoided: bool = False


@lean(eq=False)
class Deployment:
    """A job's revisions, how far the latest has come, and the nodes on which it has failed to start."""

    revision: int
    """The offset of the entry that gave the job its present spec."""
    previous: JobSpec | None = None
    """What `rollback` goes back to by default."""
    rollout: Rollout | None = None
    strikes: Map[str, Strikes] = field(factory=Map[str, Strikes])
    revisions: tuple[Revision, ...] = ()
    """The last few, oldest first. Read them through `Job.revisions`."""


@lean(eq=False)
class Job:
    spec: JobSpec
    number: int
    """The offset of its submission."""
    since: int
    """The offset of its submission or last whole restart. Only a claim with a higher token is of the present run."""
    state: JobState
    version: int
    """The offset of the last entry that changed its allocation."""
    tenure: Tenure
    deployment: Deployment
    coordinator: Peer | None = None
    short_ids: ShortIds | None = None
    exits: Map[Slot, Exits] = field(factory=Map[Slot, Exits])
    finished: int = 0
    """How many of the exits are 0."""
    ending: str | None = None
    """Why it ended."""
    flow: Flow | None = None
    last_runs: Map[Slot, LastRun] = field(factory=Map[Slot, LastRun])
    arrays: Map[str, Array] = field(factory=Map[str, Array])
    """By task."""
    waits_for: tuple[str, ...] = ()
    """The jobs in its `depends_on` that have yet to complete."""

    def demand(self, restrictions: Restrictions = UNRESTRICTED) -> Demand:
        """What it asks of the scheduler, as if none of its slots had finished."""
        is_blocked = bool(self.waits_for or self.spec.schedule)
        demand = self.spec.demand(self.tenure.queue, restrictions, user=self.tenure.user, is_blocked=is_blocked)
        for task, array in self.arrays.items():
            demand = demand.with_items_left(task, array.left, running=False)
        return demand

    def with_array(self, task: str, array: Array) -> Job:
        return evolve(self, arrays=self.arrays.set(task, array))

    def spec_of(self, slot: Slot) -> JobSpec:
        """What a worker of this slot is to run now."""
        rollout = self.deployment.rollout
        return rollout.specs[rollout.behind[slot]] if rollout and slot in rollout.behind else self.spec

    def revision_of(self, slot: Slot) -> int:
        latest, rollout = self.deployment.revision, self.deployment.rollout
        return rollout.behind.get(slot, latest) if rollout else latest

    @property
    def revisions(self) -> tuple[Revision, ...]:
        """The revisions that it keeps, oldest first. The last is the present one."""
        known = self.deployment.revisions
        return known or (Revision(number=self.deployment.revision, spec=self.spec, user=self.tenure.user),)

    @property
    def may_revert(self) -> bool:
        """Whether its rollout would be undone if it halted."""
        rollout, previous = self.deployment.rollout, self.deployment.previous
        return self.spec.auto_revert and rollout is not None and rollout.is_update and previous not in (None, self.spec)

    @property
    def epoch(self) -> int:
        """The offset since which its workers and their connections have been as they are."""
        return max(self.version, self.since, self.flow.changed if self.flow else 0)

    @property
    def waits_for_room(self) -> bool:
        """Whether it is waiting, and not because it depends on other jobs."""
        return self.state is JobState.WAITING and not self.waits_for

    @property
    def due(self) -> int | None:
        """When it reaches the limit on its present state, if it has one."""
        if self.state is JobState.RUNNING and self.spec.time_limit and not self.tenure.awaits_claim:
            return self.tenure.entered + self.spec.time_limit - self.tenure.ran
        if self.waits_for_room and self.spec.wait_limit:
            return self.tenure.entered + self.spec.wait_limit
        return None

    def slots(self, schedule: Schedule) -> Iterator[Slot]:
        """The slots that have a peer."""
        if (scheduled := schedule.jobs.get(name := self.spec.id)) is not None:
            for index, task in enumerate(scheduled.demand.tasks):
                yield from (Slot(name, task.name, number) for number in scheduled.slots(index))

    def unplaced(self, schedule: Schedule) -> Iterator[Slot]:
        """The shards that it runs without."""
        if self.state is JobState.RUNNING and (scheduled := schedule.jobs[name := self.spec.id]).demand.desiring_lanes:
            for index, task in enumerate(self.spec.tasks):
                yield from (Slot(name, task.name, number) for number in members(unplaced(scheduled, index)).tolist())

    def peer_of(self, schedule: Schedule, slot: Slot) -> Peer | None:
        task = self.spec.task_index(slot.task) if slot.job in schedule.jobs else None
        return None if task is None else schedule.peer_of(slot.job, task, slot.number)

    def is_rank_0(self, slot: Slot) -> bool:
        return slot.number == 0 and any(task.distributed and task.name == slot.task for task in self.spec.tasks)

    def has_finished(self, slot: Slot) -> bool:
        return self.finished > 0 and (exits := self.exits.get(slot)) is not None and exits.last == 0


def slot_of(schedule: Schedule, worker: Worker) -> Slot:
    """A worker knows its task only by an index, which may be that of a former part."""
    return Slot(worker.job, schedule.jobs[worker.job].demand.tasks[worker.task].name, worker.slot)
