"""What a reader of the past has folded or fetched already: checkpoints, and blocks of the index."""

import threading
from bisect import bisect_left, bisect_right
from operator import attrgetter

from ...replica.state import Replica
from .index.block import Block

CHECKPOINT_INTERVAL = 256
_MOST_BYTES = 64 << 20
_BLOCK_BYTES, _ROW_BYTES = 600, 200
"""What each takes in memory, beside its data."""

_first_offset, _last_offset = attrgetter("before.offset"), attrgetter("after.offset")


class Cache:
    """Its size is bounded, and threads may share it."""

    def __init__(self, most_checkpoints: int) -> None:
        self._most_checkpoints, self._lock = most_checkpoints, threading.Lock()
        self._checkpoints: dict[int, Replica] = {}
        """By offset, in the order in which they came."""
        self._blocks: list[Block] = []
        """By offset. They may overlap, but none lies within another."""
        self._size = 0

    def checkpoints(self) -> list[Replica]:
        """In the order of their offsets."""
        with self._lock:
            return [self._checkpoints[offset] for offset in sorted(self._checkpoints)]

    def add_checkpoint(self, replica: Replica) -> None:
        """When there are too many, drop the one whose neighbours are closest together.

        The quarter that came last is spared, since the next question is likely to be near the last one.
        """
        with self._lock:
            self._checkpoints[replica.offset] = replica
            if len(self._checkpoints) > self._most_checkpoints:
                older = sorted(list(self._checkpoints)[: -self._most_checkpoints // 4])
                neighbours = zip([-1, *older], older, older[1:], strict=False)
                _, least_missed = min((above - below, offset) for below, offset, above in neighbours)
                del self._checkpoints[least_missed]

    def block_with(self, offset: int) -> Block | None:
        """Of the blocks that cover this offset, the one that goes back furthest."""
        with self._lock:
            index = bisect_left(self._blocks, offset, key=_last_offset)
            return next((each for each in self._blocks[index : index + 1] if each.before.offset < offset), None)

    def last_end_before(self, offset: int) -> int:
        """The last offset before this one at which a block ends, or -1."""
        with self._lock:
            index = bisect_left(self._blocks, offset, key=_last_offset)
            return self._blocks[index - 1].after.offset if index else -1

    def add_block(self, block: Block) -> None:
        with self._lock:
            begun = bisect_right(self._blocks, block.before.offset, key=_first_offset)
            if begun and self._blocks[begun - 1].after.offset >= block.after.offset:
                return
            within = slice(
                bisect_left(self._blocks, block.before.offset, key=_first_offset),
                bisect_right(self._blocks, block.after.offset, key=_last_offset),
            )
            self._size += _size_of(block) - sum(map(_size_of, self._blocks[within]))
            self._blocks[within] = [block]
            while self._size > _MOST_BYTES:
                self._size -= _size_of(self._blocks.pop(0))


def _size_of(block: Block) -> int:
    return _BLOCK_BYTES + _ROW_BYTES * len(block.rows) + block.size
