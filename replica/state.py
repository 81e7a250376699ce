"""The replica: all that a node knows after folding a log up to one offset."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, NamedTuple

from attrs import field

from ..scheduler.base.arrays import HIGHEST, LOWEST
from ..scheduler.base.lean import lean
from ..scheduler.base.maps import Map
from ..scheduler.model.queues import PriorityScope
from ..scheduler.model.schedule import Peer, Schedule
from ..scheduler.model.task import Placement
from .bugs import RECENT_MS, Bug
from .calendar import Calendar
from .job_state import Job
from .language.commands import Join
from .language.job_spec import OutputMode
from .language.ports import Ports
from .language.queue_spec import Acl, QueueTree
from .language.units import OFF
from .operations import Operations
from .slot import Slot


class Service(StrEnum):
    """Whether a node takes work."""

    READY = "ready"
    CORDONED = "cordoned"
    DRAINING = "draining"
    DRAINED = "drained"
    HELD = "held"
    ABSENT = "absent"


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
    item: int | None = None
    """Which one it runs, if the slot is an array's."""

    @property
    def is_serving(self) -> bool:
        """Whether its job's budget counts it as available. The budget leaves out items."""
        return self.ready and self.item is None

    def is_current(self, job: Job) -> bool:
        """Whether it is not retired, and came in a later entry than the job's submission or last whole restart."""
        return self.token > job.since and not self.retired

    def is_to_stay(self, job: Job, peer: Peer | None) -> bool:
        """Whether it is current, and on the node to which its slot is allocated. `peer` is the slot's."""
        return peer is not None and peer.node == self.node and self.is_current(job)


class Tally(NamedTuple):
    """How many claims one job has."""

    claims: int = 0
    ready: int = 0
    """How many are serving."""
    items: int = 0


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


@lean()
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
    admins: Acl | None = None
    output: OutputMode | None = None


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


@lean(eq=False)
class Remembered:
    """The ids of recent commands and their offsets, in two generations so that forgetting costs nothing."""

    young: Map[str, int] = field(factory=Map[str, int])
    old: Map[str, int] = field(factory=Map[str, int])


@lean(eq=False)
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
    """How many of the claims each job has."""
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
    def has_work_left(self) -> bool:
        """Whether a tick would get anywhere. Work that meets a bug stays due for ever, and is left to heartbeats."""
        last_entry_met_a_bug = self.last_bug is not None and self.last_bug.offset == self.offset
        scheduling_failed = self.schedule.unsettled is not None
        return not (self.at_rest or last_entry_met_a_bug or scheduling_failed)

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
