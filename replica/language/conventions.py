"""Entries that tell their readers more than their command does.

Released rules take no new field, so they are known by their id or their bytes. To the reducer they are like any other.
"""

from .commands import Leave
from .entry import Envelope, encode, pack, pop_envelope, unpack
from .schema import Invalid

CRASH_ID = "crash-"
"""Begins the id of a `leave` that was sent for a node whose process has died."""
RECOVERY_ID = "recovery-"
"""Begins the id of the empty `configure` that ends a recovery."""
PADDING = pack({"command": "tick", "padding": None})
"""A recovery fills the offsets that may have been tokens with these."""


def crash_report(node: str, process: str) -> bytes:
    """It names the process, so it can't remove a successor however late it lands."""
    return encode(Leave(node=node, process=process), Envelope(id=CRASH_ID + process))


def ends_recovery(data: bytes) -> bool:
    try:
        return RECOVERY_ID.encode() in data and (pop_envelope(unpack(data)).id or "").startswith(RECOVERY_ID)
    except Invalid:
        return False
