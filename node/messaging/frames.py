"""What travels between workers: a header, and then a batch of msgpack values or a small control message."""

import struct
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

import msgpack

BATCH_BYTES = 64 * 1024
NARROWEST_WINDOW = 32
VALUE_BYTES = 8 * 1024 * 1024
FRAME_BYTES = VALUE_BYTES + 2 * 1024 * 1024
"""ZeroMQ hangs up on anything longer. A frame may have a whole batch before its largest value."""
_OVERHEAD = 8
"""What a frame costs beside its body, so that a window holds only so many empty ones."""

_LAST = "\0last"
_PACKED_LAST = msgpack.packb(_LAST)
"""It is put behind a batch for unpacking. A value that is cut short swallows it, and so does not go unnoticed."""

_VERSION = struct.Struct("!QQ")
_REST = struct.Struct("!qBQ")


class Kind(IntEnum):
    """The first three are numbered by the cost of all before them on their channel. The others are repeated."""

    DATA = 0
    BARRIER = 1
    END = 2
    PROBE = 3
    """Its number is the cost of all that has been sent, by which a receiver sees that the last of it is missing."""
    CREDIT = 4
    """Its number is the cost up to which the sender may go, and its body the receiver's window."""
    START = 5
    """From the coordinator to an input. Its number is a barrier's."""
    REPORT = 6


class Drop(StrEnum):
    """Why a frame was dropped."""

    STALE = "stale"
    FOREIGN = "foreign"
    MALFORMED = "malformed"
    REFUSED = "refused"
    """A whole connection, for a key that the log did not have."""


class Frame(NamedTuple):
    channel: int
    kind: Kind
    number: int = 0
    body: bytes = b""

    @property
    def cost(self) -> int:
        return len(self.body) + _OVERHEAD


class Header:
    """The job, its allocation version and the epoch, with which every frame of one session begins."""

    def __init__(self, job: str, version: int, epoch: int) -> None:
        self._job = job.encode() + b"\0"
        self._prefix = self._job + _VERSION.pack(version, epoch)

    def write(self, frame: Frame) -> bytes:
        return b"".join((self._prefix, _REST.pack(frame.channel, frame.kind, frame.number), frame.body))

    def read(self, data: bytes) -> Frame | Drop:
        start = len(self._prefix)
        if not data.startswith(self._job):
            return Drop.FOREIGN
        if len(data) < start + _REST.size:
            return Drop.MALFORMED
        if not data.startswith(self._prefix):
            return Drop.STALE
        channel, kind, number = _REST.unpack_from(data, start)
        if kind > Kind.REPORT:
            return Drop.MALFORMED
        return Frame(channel, Kind(kind), number, data[start + _REST.size :])


def unpack_batch(body: bytes) -> list[Any] | None:
    """None if it is malformed."""
    # The second way is slower, and needed only where a table has a tuple for a key, which has come as a list.
    for hook in None, _with_tuple_keys:
        unpacker = msgpack.Unpacker(max_buffer_size=len(body) + 16, strict_map_key=False, object_pairs_hook=hook)
        try:
            unpacker.feed(body)
            unpacker.feed(_PACKED_LAST)
            values = list(unpacker)
        except TypeError:
            continue
        except (ValueError, RecursionError, OverflowError):
            return None
        return values if values and values.pop() == _LAST else None
    return None


def _with_tuple_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    def frozen(key: Any) -> Any:
        return tuple(map(frozen, key)) if type(key) is list else key  # pyright: ignore[reportUnknownArgumentType]

    return {frozen(key): value for key, value in pairs}
