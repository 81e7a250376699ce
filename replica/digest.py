"""Changes as bytes, and the running hash over those by which nodes check that they agree."""

from collections.abc import Sequence
from hashlib import blake2b

import msgpack

from ..scheduler.model.schedule import Move, Preemption
from . import changes
from .changes import Change

# A kind of change is hashed by its code, so that its class can be renamed without changing any digest.
_CODES: dict[type[Change], int] = {
    changes.Configured: 1,
    changes.NodeJoined: 2,
    changes.NodeLeft: 3,
    changes.JobSubmitted: 4,
    changes.JobStateChanged: 5,
    changes.CoordinatorChanged: 6,
    Move: 7,
    changes.Claimed: 8,
    changes.BecameReady: 9,
    changes.Released: 10,
    changes.SchedulingFailed: 11,
    changes.JobRestarted: 12,
    changes.Reserved: 13,
    changes.Unreserved: 14,
    changes.ReservationDropped: 15,
    Preemption: 16,
    changes.SetAsideChanged: 17,
    changes.Woke: 18,
    changes.Listening: 19,
    changes.Checkpointed: 20,
    changes.Rewound: 21,
    changes.Retired: 22,
    changes.JobUpdated: 23,
    changes.RolloutBegun: 24,
    changes.RolloutEnded: 25,
    changes.Rebalancing: 26,
    changes.Avoiding: 27,
    changes.NodeMarked: 28,
    changes.DrainBegun: 29,
    changes.GpuMarked: 30,
    changes.Located: 31,
    changes.BecameUnready: 32,
    changes.StoppedByNode: 33,
    changes.CanariesReady: 34,
    changes.Promoted: 35,
    changes.Reverted: 36,
    changes.ItemTaken: 37,
    changes.ItemFailed: 38,
    changes.Unblocked: 39,
    changes.CameDue: 40,
    changes.CodePrepared: 41,
}
KINDS = {code: kind for kind, code in _CODES.items()}
_LIST_OF_FOUR = b"\x94"
"""In msgpack, the first byte of a short list gives its length."""


def pack_changes(offset: int, made: Sequence[Change]) -> bytes:
    """A list of three: the entry's offset, the code of each change, and the fields of each."""
    codes = bytes([_CODES[type(change)] for change in made])
    return msgpack.packb([offset, codes, made])


def digest_after(digest: str, packed_changes: bytes) -> str:
    """The hash of the list that `pack_changes` has made, with the last digest as a fourth item in front."""
    return blake2b(_LIST_OF_FOUR + msgpack.packb(digest) + packed_changes[1:], digest_size=16).hexdigest()
