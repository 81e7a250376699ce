"""The replica: all that a node knows after folding a log up to one offset."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from attrs import field, frozen

from ..scheduler.base.arrays import HIGHEST, LOWEST
from ..scheduler.base.bits import members
from ..scheduler.base.maps import Map
from ..scheduler.model.machine import Devices
from ..scheduler.model.parts import unplaced
from ..scheduler.model.queues import PriorityScope
from ..scheduler.model.schedule import Peer, Schedule, Worker
from ..scheduler.model.task import Placement
from .bugs import RECENT_MS, Bug
from .calendar import Calendar
from .exit_status import describe_exit
from .language.commands import Join
from .language.job_spec import JobSpec
from .language.ports import Ports
from .language.queue_spec import QueueTree
from .language.units import OFF
from .operations import Operations
from .revisions import Revision
from .short_ids import ShortIds
from .slot import Slot

_LONGEST_BACK_OFF = 60_000


class Service(StrEnum):
    """Whether a node takes work."""

    READY = "ready"
    CORDONED = "cordoned"
    DRAINING = "draining"
    DRAINED = "drained"
    HELD = "held"
    ABSENT = "absent"


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    COMPLETED = "completed"
    KILLED = "killed"
    FAILED = "failed"

    @property
    def has_ended(self) -> bool:
        return self not in (JobState.WAITING, JobState.RUNNING)


class Location(NamedTuple):
    """Where a worker is to be found."""

    address: str
    ports: Ports


class Holder(NamedTuple):
    """An accepted claim."""

    node: str
    token: int
    ready: bool = False
    """Its worker is serving, and is not about to be stopped."""
    retired: bool = False
    """Its worker is to stop, so that the slot can start again."""
    location: Location | None = None


class Tally(NamedTuple):
    """Of one job's claims."""

    claims: int = 0
    ready: int = 0


class LastRun(NamedTuple):
    node: str
    forced: bool


class Place(NamedTuple):
    node: str
    devices: Devices


class Exits(NamedTuple):
    """How the workers of one slot have ended by themselves."""

    last: int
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
        return min(first << min(max(self.streak - 1, 0), 32), max(first, _LONGEST_BACK_OFF))


class Member(NamedTuple):
    process: str | None
    lease: int | None
    rules: int
    joined: int
    address: str | None
    data_dir: str | None

    @classmethod
    def of(cls, join: Join, *, joined: int) -> Member:
        return cls(
            process=join.process,
            lease=join.lease,
            rules=join.rules,
            joined=joined,
            address=join.address,
            data_dir=join.data_dir,
        )


class Beat(NamedTuple):
    offset: int
    number: int
    time: int


class Tenure(NamedTuple):
    """A job's dealings with the others that share its cluster. Times are by the replica's clock."""

    user: str
    queue: str
    entered: int
    """When it last began to wait or to run."""
    ran: int = 0
    """For how long it had run before that."""
    preempted_by: str | None = None
    victims: tuple[str, ...] = ()
    """Both are of the latest preemption that it had that part in."""
    awaits_claim: bool = False
    """It has its allocation, and its time begins to count at its first claim."""


@frozen(eq=False)
class Flow:
    """What the log knows of a stream."""

    changed: int = 0
    """The offset at which a worker last began or ceased to listen, or asked to go back."""
    endpoints: Map[Slot, tuple[str, int, str, bool]] = field(factory=Map[Slot, tuple[str, int, str, bool]])
    """Of the workers that listen: the host, the port, the public key and whether it takes CURVE."""
    positions: Map[Slot, str] = field(factory=Map[Slot, str])
    barrier: tuple[int, int] = (0, 0)
    checkpointed: int | None = None
    """The last checkpoint's epoch and barrier, and its offset."""
    checkpointed_at: int | None = None
    """By the replica's clock."""


@frozen(eq=False)
class Rollout:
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

    @property
    def due(self) -> Map[Slot, int]:
        """Those of `behind` that it may restart now."""
        if not self.canaries:
            return self.behind
        return Map((slot, self.behind[slot]) for slot in self.canaries if slot in self.behind)


class Strikes(NamedTuple):
    """A job's failed starts on one node, since one last succeeded there."""

    failures: int = 0
    slots: tuple[Slot, ...] = ()
    avoided: bool = False


@frozen(eq=False)
class Deployment:
    revision: int
    """The offset of the entry that gave the job its present spec."""
    previous: JobSpec | None = None
    rollout: Rollout | None = None
    strikes: Map[str, Strikes] = field(factory=Map[str, Strikes])
    revisions: tuple[Revision, ...] = ()
    """The last few, oldest first. Read them through `Job.revisions`."""


@frozen(eq=False)
class Job:
    spec: JobSpec
    number: int
    """The offset of its submission."""
    since: int
    """The offset of its submission or last whole restart. A claim with a lower token is of an earlier run."""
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

    def spec_of(self, slot: Slot) -> JobSpec:
        """What a worker of this slot is to run now."""
        rollout = self.deployment.rollout
        return rollout.specs[rollout.behind[slot]] if rollout and slot in rollout.behind else self.spec

    def revision_of(self, slot: Slot) -> int:
        latest, rollout = self.deployment.revision, self.deployment.rollout
        return rollout.behind.get(slot, latest) if rollout else latest

    @property
    def revisions(self) -> tuple[Revision, ...]:
        """The last is the present one."""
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
    def due(self) -> int | None:
        """When it reaches the limit on its present state, if it has one."""
        if self.state is JobState.RUNNING and self.spec.time_limit and not self.tenure.awaits_claim:
            return self.tenure.entered + self.spec.time_limit - self.tenure.ran
        if self.state is JobState.WAITING and self.spec.wait_limit:
            return self.tenure.entered + self.spec.wait_limit
        return None

    def slots(self, schedule: Schedule) -> Iterator[Slot]:
        """The allocated ones."""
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

    def has_finished(self, slot: Slot) -> bool:
        return self.finished > 0 and (exits := self.exits.get(slot)) is not None and exits.last == 0


def slot_of(schedule: Schedule, worker: Worker) -> Slot:
    """A worker knows its task only by an index, which may be that of a former part."""
    return Slot(worker.job, schedule.jobs[worker.job].demand.tasks[worker.task].name, worker.slot)


@frozen
class Settings:
    """Each has the name under which `configure` sets it."""

    rules: int = 1
    lease: int | None = None
    """What nodes take unless they are given their own."""
    max_time_step: int | None = None
    plan_step: int = 1000
    absence_grace: int = 300_000
    queues: QueueTree = field(factory=QueueTree)
    half_life: int = 1_200_000
    preemption_delay: int | None = None
    hold_after: int = OFF
    priority_scope: PriorityScope | None = None
    placement: Placement | None = None


Deadlines = tuple[tuple[int, str], ...]
"""The clock at which each job that has one reaches its time or wait limit, earliest first."""


Starting = Map[str, Map[Slot, int]]
"""By job, the claims whose workers have yet to be ready for the first time, each with the clock at which it came."""


class Alarm(NamedTuple):
    """Time has something to do once the clock reaches `clock`, or a timestamp is not from `since` to before `until`."""

    clock: int = HIGHEST
    since: int = LOWEST
    until: int = HIGHEST


RINGING = Alarm(LOWEST)


@frozen(eq=False)
class Remembered:
    """The ids of recent commands and their offsets, in two generations so that forgetting costs nothing."""

    young: Map[str, int] = field(factory=Map[str, int])
    old: Map[str, int] = field(factory=Map[str, int])


@frozen(eq=False)
class Replica:
    offset: int = -1
    time: int = 0
    """The last entry's timestamp."""
    clock: int = 0
    """Time passed: the sum of the steps between timestamps, each clamped so that leaps don't count."""
    digest: str = "0" * 32
    """A running hash of every change so far and its offset. A rejection has none, nor has an ordinary heartbeat."""
    settings: Settings = field(factory=Settings)
    schedule: Schedule = field(factory=Schedule)
    members: Map[str, Member] = field(factory=Map[str, Member])
    beats: Map[str, Beat] = field(factory=Map[str, Beat])
    jobs: Map[str, Job] = field(factory=Map[str, Job])
    ended: tuple[str, ...] = ()
    """The ended jobs that are still in `jobs`, oldest first."""
    claims: Map[Slot, Holder] = field(factory=Map[Slot, Holder])
    claims_by_node: Map[str, Map[Slot, int]] = field(factory=Map[str, Map[Slot, int]])
    """The claims again, as each node's slots and tokens."""
    tallies: Map[str, Tally] = field(factory=Map[str, Tally])
    """And how many of them each job has."""
    ids: Remembered = field(factory=Remembered)
    calendar: Calendar = field(factory=Calendar)
    deadlines: Deadlines = ()
    alarm: Alarm = field(factory=Alarm)
    operations: Operations = field(factory=Operations)
    last_bug: Bug | None = None
    starting: Starting = field(factory=Map[str, Map[Slot, int]])

    @property
    def at_rest(self) -> bool:
        """False while work that an entry had no budget for is left. Any accepted entry goes on with it."""
        return self.alarm.clock > self.clock

    @property
    def trouble(self) -> str | None:
        """What to tell an operator, if the reducer has met a bug lately."""
        if self.last_bug and self.clock - self.last_bug.clock < RECENT_MS:
            return str(self.last_bug)
        if self.schedule.unsettled is not None:
            return "scheduling last failed on a bug; `peerfold verify` names the entry"
        return None

    def to_dict(self) -> dict[str, Any]:
        """The replica as plain data, ready for JSON. Costs a pass over the whole cluster."""
        from .views.cluster import describe  # the view is built on this module

        return describe(self)
