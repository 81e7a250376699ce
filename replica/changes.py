"""What one entry changed. Nodes react to these, audits read them, and `digest.py` hashes them.

A change is hashed by the position of its fields, so a released one can neither gain a field nor have them reordered.
"""

from typing import Any, NamedTuple

from ..scheduler.model.quantities import format_quantity, format_time
from ..scheduler.model.schedule import Hold, Move, Peer, Preemption
from ..scheduler.planning.planner import Span
from .job_state import JobState
from .language.ports import Ports
from .slot import Slot
from .state import Service


class Configured(NamedTuple):
    settings: dict[str, Any]
    """The settings that the command has named, as the log has them."""


class NodeJoined(NamedTuple):
    node: str
    join: dict[str, Any]


class NodeLeft(NamedTuple):
    node: str
    evicted: bool


class JobSubmitted(NamedTuple):
    job: str
    spec: dict[str, Any]
    user: str
    queue: str


class JobStateChanged(NamedTuple):
    job: str
    state: JobState


class JobRestarted(NamedTuple):
    job: str


class CoordinatorChanged(NamedTuple):
    job: str
    peer: Peer | None


class Claimed(NamedTuple):
    slot: Slot
    node: str
    token: int


class Located(NamedTuple):
    slot: Slot
    address: str
    ports: Ports


class BecameUnready(NamedTuple):
    slot: Slot
    token: int
    why: str | None


class StoppedByNode(NamedTuple):
    """The node has stopped a worker of its own accord. This comes just before `Released`."""

    slot: Slot
    token: int
    why: str


class BecameReady(NamedTuple):
    slot: Slot
    token: int


class Released(NamedTuple):
    slot: Slot
    node: str
    token: int
    exit: int | None = None
    forced: bool = False
    lapsed: bool = False


class Retired(NamedTuple):
    """The slot is to be restarted where it is."""

    slot: Slot
    revision: int | None
    """The revision that a rollout is bringing it to. None if its restart was asked for by itself."""


class JobUpdated(NamedTuple):
    job: str
    spec: dict[str, Any]
    user: str
    queue: str


class RolloutBegun(NamedTuple):
    job: str
    slots: int


class RolloutEnded(NamedTuple):
    job: str
    halted: str | None


class CanariesReady(NamedTuple):
    job: str


class CodePrepared(NamedTuple):
    """The job's rollout waits for this node no longer."""

    job: str
    node: str


class Promoted(NamedTuple):
    job: str


class Reverted(NamedTuple):
    """`auto_revert` has undone a rollout. This follows the `JobUpdated` that goes back."""

    job: str


class ItemTaken(NamedTuple):
    """An array's slot is given an item. This follows `Claimed`."""

    slot: Slot
    item: int


class ItemFailed(NamedTuple):
    """An item is past `max_restarts`, and runs no more. This follows `Released`."""

    slot: Slot
    item: int


class Unblocked(NamedTuple):
    """All the jobs that this one depends on have completed."""

    job: str


class CameDue(NamedTuple):
    job: str
    at: int
    run: str | None
    """The job that it starts. None if it is skipped."""


class Rebalancing(NamedTuple):
    job: str
    begun: bool


class Avoiding(NamedTuple):
    job: str
    nodes: tuple[str, ...]


class NodeMarked(NamedTuple):
    node: str
    state: Service


class GpuMarked(NamedTuple):
    node: str
    gpu: int
    cordoned: bool


class DrainBegun(NamedTuple):
    """All of the node's work has somewhere to go."""

    node: str


class Listening(NamedTuple):
    slot: Slot
    host: str
    port: int
    key: str
    curve: bool


class Checkpointed(NamedTuple):
    job: str
    positions: tuple[tuple[str, int, str], ...]


class Rewound(NamedTuple):
    slot: Slot
    why: str


class Reserved(NamedTuple):
    reservation: str
    spec: dict[str, Any]
    plan: tuple[Span, ...]


class Unreserved(NamedTuple):
    reservation: str


class ReservationDropped(NamedTuple):
    """The cluster has shrunk, and can no longer keep it."""

    reservation: str
    time: int
    resource: str
    reserved: int
    capacity: int

    def __str__(self) -> str:
        reserved, capacity = (format_quantity(self.resource, amount) for amount in (self.reserved, self.capacity))
        why = f"{reserved} {self.resource} was reserved for {format_time(self.time)}, and the cluster has {capacity}"
        return f"reservation {self.reservation} was dropped: {why}"


class SetAsideChanged(NamedTuple):
    set_aside: Hold | None


class Woke(NamedTuple):
    """A delay, a limit or the edge of a reservation has come due, in an entry that itself changes nothing."""


class SchedulingFailed(NamedTuple):
    """A bug: the entry had its own effect, and nothing was scheduled. `Step.fault` has the error."""


Change = (
    Configured
    | NodeJoined
    | NodeLeft
    | JobSubmitted
    | JobStateChanged
    | JobRestarted
    | CoordinatorChanged
    | Move
    | Claimed
    | Located
    | BecameReady
    | BecameUnready
    | StoppedByNode
    | Released
    | Retired
    | JobUpdated
    | RolloutBegun
    | RolloutEnded
    | CanariesReady
    | CodePrepared
    | Promoted
    | Reverted
    | ItemTaken
    | ItemFailed
    | Unblocked
    | CameDue
    | Rebalancing
    | Avoiding
    | NodeMarked
    | GpuMarked
    | DrainBegun
    | Listening
    | Checkpointed
    | Rewound
    | Reserved
    | Unreserved
    | ReservationDropped
    | Preemption
    | SetAsideChanged
    | Woke
    | SchedulingFailed
)
