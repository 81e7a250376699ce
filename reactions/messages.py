"""What a node is, what happens to it, and what it does."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from attrs import frozen

from ..replica.language.commands import Command, FromWorker
from ..replica.language.distributed import RankVariables
from ..replica.language.job_spec import JobSpec
from ..replica.language.ports import Ports
from ..replica.language.task_spec import TaskSpec
from ..replica.reducer import Step
from ..replica.slot import Slot
from ..replica.state import Location, Replica
from ..scheduler.model.machine import Devices, Machine
from .wiring import Wiring

BEATS_A_LEASE = 5
MAX_LAG = 300_000
LOOPBACK = "127.0.0.1"


@frozen
class Identity:
    """One node process."""

    machine: Machine
    process: str
    """Random, so that a successor with the same name is never taken for this process."""
    lease: int
    rules: int
    address: str | None = None
    advertises: bool = False
    """Whether its workers listen at that address, and not on loopback."""
    data_dir: str | None = None
    max_lag: int = MAX_LAG
    """How far its fold may fall behind before it gives up its slots."""

    @property
    def name(self) -> str:
        return self.machine.name

    @property
    def beat(self) -> int:
        return self.lease // BEATS_A_LEASE

    @property
    def worker_address(self) -> str:
        """At which its workers listen, and are reached."""
        return (self.advertises and self.address) or LOOPBACK

    def is_member(self, replica: Replica) -> bool:
        member = replica.members.get(self.machine.name)
        return member is not None and member.process == self.process


class Mention(NamedTuple):
    """A join, heartbeat or leave of this process, or an eviction of its node."""

    offset: int
    command: Command


# Events: what happens to a node.


@frozen
class Fetched:
    """These entries are in the log. This event comes before their `Read`, and none is ever left out."""

    mentions: Sequence[Mention]


@frozen
class Read:
    """These entries have been folded."""

    steps: Sequence[Step]
    fetched_at: int
    """When the last of them was fetched."""
    has_more: bool = False
    """Later entries have been fetched, and have yet to be folded."""


@frozen
class Restored:
    """The node has skipped ahead to a snapshot."""

    replica: Replica


@frozen
class PortsReserved:
    slot: Slot
    names: tuple[str, ...]
    ports: Ports
    """Empty if too few are free. The worker then fails to start, and says so."""


class Workplace(NamedTuple):
    """Where a node has put a job's code."""

    folder: str
    environment: str | None
    """None if the code declares no dependencies."""


class Setback(NamedTuple):
    """Why a node has no workplace for a job's code."""

    why: str
    """One line, as in "could not fetch the code"."""
    details: str = ""


@frozen
class CodeDone:
    code: str
    outcome: Workplace | Setback


@frozen
class WorkerReady:
    slot: Slot
    token: int


@frozen
class WorkerUnhealthy:
    """It has failed its check as often as it may."""

    slot: Slot
    token: int
    why: str


@frozen
class WorkerGone:
    """The worker and all its descendants are dead."""

    slot: Slot
    token: int
    status: int | None
    """None if it was lost with the lease or the warden."""
    why: str | None = None
    """What it did, if it was killed for passing a limit."""


@frozen
class WorkerAsks:
    """A worker of a stream wants this in the log."""

    command: FromWorker


@frozen
class AskedToLeave:
    """The node is to stop its workers and leave the cluster, as after SIGTERM."""


Event = (
    Fetched
    | Read
    | Restored
    | PortsReserved
    | CodeDone
    | WorkerReady
    | WorkerUnhealthy
    | WorkerGone
    | WorkerAsks
    | AskedToLeave
)


# Effects: what a node does.


@frozen
class Append:
    """May be late, lost or repeated. The node learns what became of it only by reading."""

    command: Command


@frozen
class ExtendLease:
    """Workers may live until then, and must be dead by then unless another of these comes."""

    until: int


@frozen
class ReservePorts:
    """It is answered by `PortsReserved`."""

    slot: Slot
    names: tuple[str, ...]


@frozen
class FreePorts:
    ports: Ports


@frozen
class PrepareCode:
    """Fetch it, and build its environment. It is answered by `CodeDone`, and kept until `FreeCode`."""

    code: str


@frozen
class FreeCode:
    code: str


class Rank(NamedTuple):
    """A worker's place in a task with `distributed`."""

    variables: RankVariables
    visible: Devices
    """The GPUs of the ranks that are local to it, in their order."""
    confined_to: str | None
    """The host name of rank 0's machine, if no other can reach it."""


@frozen
class StartWorker:
    slot: Slot
    token: int
    job: JobSpec
    task: TaskSpec
    devices: Devices
    leader: str | None
    """For a task of a fixed size, the address of the node that has its slot 0."""
    location: Location
    values: Mapping[str, str]
    """The values of the task's placeholders."""
    item: int | None = None
    rank: Rank | None = None
    code: Workplace | Setback | None = None
    """With a setback, the worker fails to start, and says why."""


@frozen
class StopWorker:
    slot: Slot
    token: int
    grace: int


@frozen
class Wire:
    """A worker of a stream is to leave its epoch, and enter that of the wiring if there is one yet."""

    slot: Slot
    token: int
    wiring: Wiring | None


@frozen
class SaveSnapshot:
    step: Step
    most_bytes: int
    """If it turns out larger, it is left for a later offset."""


class Level(IntEnum):
    """With the values that `logging` gives them."""

    INFO = 20
    WARNING = 30
    ERROR = 40


@frozen
class Say:
    level: Level
    text: str


@frozen
class Exit:
    left: bool
    """False if the log could not be told."""


WorkEffect = ExtendLease | ReservePorts | FreePorts | PrepareCode | FreeCode | StartWorker | StopWorker | Wire
"""The effects that a node with worker processes and an embedded one carry out differently."""
Effect = WorkEffect | Append | SaveSnapshot | Say | Exit
