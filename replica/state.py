"""The replica: all that a node knows after folding a log up to one offset."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, NamedTuple

from attrs import field, frozen

from ..scheduler.maps import Map
from ..scheduler.planner import Plan
from ..scheduler.state import Peer, Schedule
from .reservation_spec import ReservationSpec
from .short_ids import ShortIds
from .spec import JobSpec


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    COMPLETED = "completed"
    KILLED = "killed"
    FAILED = "failed"

    @property
    def has_ended(self) -> bool:
        return self not in (JobState.WAITING, JobState.RUNNING)


class Slot(NamedTuple):
    job: str
    task: str
    number: int

    def __str__(self) -> str:
        return f"{self.job}/{self.task}/{self.number}"


class Holder(NamedTuple):
    """An accepted claim."""

    node: str
    token: int
    ready: bool = False


class Exits(NamedTuple):
    """How the workers of one slot have ended by themselves."""

    last: int
    crashes: int
    streak: int
    """Crashes since the last healthy run."""
    back_off: int
    """The offset that reported the last crash, until a claim shows that it has been waited out; then 0."""


class Member(NamedTuple):
    process: str | None
    lease: int | None
    rules: int
    joined: int
    address: str | None


class Beat(NamedTuple):
    offset: int
    number: int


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
    coordinator: Peer | None = None
    short_ids: ShortIds | None = None
    exits: Map[Slot, Exits] = field(factory=Map[Slot, Exits])
    finished: int = 0
    """How many of the exits are 0."""
    ending: str | None = None
    """Why it ended."""

    def has_finished(self, slot: Slot) -> bool:
        return self.finished > 0 and (exits := self.exits.get(slot)) is not None and exits.last == 0


@frozen
class Reservation:
    spec: ReservationSpec
    plan: Plan
    accepted: int
    """The offset of its acceptance or last update."""


@frozen
class Settings:
    rules: int = 1
    lease: int | None = None
    """What nodes take unless they are given their own."""
    max_time_step: int | None = None
    plan_step: int = 1000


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
    """A running hash of every change so far and its offset. Heartbeats and rejections leave it alone."""
    settings: Settings = field(factory=Settings)
    schedule: Schedule = field(factory=Schedule)
    members: Map[str, Member] = field(factory=Map[str, Member])
    beats: Map[str, Beat] = field(factory=Map[str, Beat])
    jobs: Map[str, Job] = field(factory=Map[str, Job])
    ended: tuple[str, ...] = ()
    """The ended jobs that are still in `jobs`, oldest first."""
    claims: Map[Slot, Holder] = field(factory=Map[Slot, Holder])
    held: Map[str, Map[Slot, int]] = field(factory=Map[str, Map[Slot, int]])
    """The claims again, as each node's slots and tokens."""
    claimed: Map[str, int] = field(factory=Map[str, int])
    """And how many of them each job has."""
    ids: Remembered = field(factory=Remembered)
    reservations: Map[str, Reservation] = field(factory=Map[str, Reservation])

    def to_dict(self) -> dict[str, Any]:
        """The replica as plain data, ready for JSON. Costs a pass over the whole cluster."""
        from .view import describe  # the view is built on this module

        return describe(self)
