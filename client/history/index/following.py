"""A node's follower, which indexes the entries that it folds anyway."""

import logging
from collections import deque

from ....log.protocol import Log, Trimmed
from ....replica.bugs import describe_error
from ....replica.language.entry import Entry
from ....replica.reducer import Step
from ...follower import Follower
from .block import Block, Indexer

logger = logging.getLogger("peerfold")

_MOST_BLOCKS, _MOST_BYTES = 64, 32 << 20


class IndexingFollower(Follower):
    """It keeps its latest blocks, for when it is this node's turn to store them."""

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._indexer = Indexer(self.replica)
        self._latest: deque[tuple[Block, int]] = deque(maxlen=_MOST_BLOCKS)
        """Each with its size."""

    def fold(self, entry: Entry) -> Step:
        step = super().fold(entry)
        try:
            block = self._indexer.note(step)
        except Exception as error:  # every node would meet it, and none needs the index to run
            logger.error("cannot index the entry at offset %d: %s", entry.offset, describe_error(error))
            self._indexer.restart(step.replica)
            return step
        if block:
            self._latest.append((block, block.size))
            while sum(size for _, size in self._latest) > _MOST_BYTES:
                self._latest.popleft()
        return step

    def leap(self, trimmed: Trimmed) -> None:
        super().leap(trimmed)
        self._indexer.restart(self.replica)
        self._latest.clear()

    def blocks_until(self, offset: int) -> list[Block]:
        """The blocks that it has kept, up to this offset. Any thread may call this."""
        return [block for block, _ in self._latest.copy() if block.after.offset <= offset]
