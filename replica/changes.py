"""What one entry changed. Nodes react to these, audits read them, and the digest is a hash over them."""

from hashlib import blake2b
from typing import Any, NamedTuple

import msgpack

from ..scheduler.planner import Span
from ..scheduler.state import Move, Peer
from .state import JobState, Slot


class Configured(NamedTuple):
    settings: dict[str, Any]


class NodeJoined(NamedTuple):
    node: str
    join: dict[str, Any]


class NodeLeft(NamedTuple):
    node: str
    evicted: bool


class JobSubmitted(NamedTuple):
    job: str
    spec: dict[str, Any]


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


class BecameReady(NamedTuple):
    slot: Slot
    token: int


class Released(NamedTuple):
    slot: Slot
    node: str
    token: int
    exit: int | None = None


class Reserved(NamedTuple):
    reservation: str
    spec: dict[str, Any]
    plan: tuple[Span, ...]


class Unreserved(NamedTuple):
    reservation: str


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
    | BecameReady
    | Released
    | Reserved
    | Unreserved
    | SchedulingFailed
)

# Codes, so that a class can be renamed without changing any digest.
_CODES: dict[type, int] = {
    Configured: 1,
    NodeJoined: 2,
    NodeLeft: 3,
    JobSubmitted: 4,
    JobStateChanged: 5,
    CoordinatorChanged: 6,
    Move: 7,
    Claimed: 8,
    BecameReady: 9,
    Released: 10,
    SchedulingFailed: 11,
    JobRestarted: 12,
    Reserved: 13,
    Unreserved: 14,
}


def next_digest(digest: str, offset: int, changes: list[Change]) -> str:
    codes = bytes([_CODES[type(change)] for change in changes])
    return blake2b(msgpack.packb([digest, offset, codes, changes]), digest_size=16).hexdigest()
