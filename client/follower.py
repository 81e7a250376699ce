"""Keeping a replica up to date with a log."""

import logging
import time
from collections import deque
from collections.abc import Iterator

from ..log.protocol import Log, LogError, Record, Trimmed, Unavailable
from ..replica.language.entry import Entry
from ..replica.reducer import Step, apply
from ..replica.state import Replica
from . import snapshots

logger = logging.getLogger("peerfold")

READ_TIMEOUT = 5.0
_POLL_SECONDS = 0.5


class Follower:
    """Starts from the newest snapshot. If the log is trimmed past it, `replica` leaps to a snapshot again."""

    def __init__(self, log: Log, replica: Replica | None = None) -> None:
        self.log = log
        self.replica = replica or snapshots.load_newest(log) or Replica()
        self._unfolded: deque[Record] = deque()
        self.applied, self.apply_seconds = 0, 0.0

    def poll(self, timeout: float) -> Iterator[Step]:
        """The steps of the entries that are there, or that come within `timeout`. Stopping early loses none."""
        if not self._unfolded:
            try:
                self._unfolded += self.log.read(self.replica.offset + 1, timeout)
            except Trimmed as trimmed:
                self.leap(trimmed)
        while self._unfolded:
            step = self.fold(Entry(*self._unfolded[0]))
            self._unfolded.popleft()
            yield step

    def fold(self, entry: Entry) -> Step:
        """Apply the entry that follows the replica's offset."""
        began = time.perf_counter()
        step = apply(self.replica, entry)
        self.applied += 1
        self.apply_seconds += time.perf_counter() - began
        self.replica = step.replica
        return step

    def poll_patiently(self) -> Iterator[Step]:
        """One short `poll`. During an outage it sleeps for as long, and yields nothing."""
        try:
            yield from self.poll(_POLL_SECONDS)
        except Unavailable:
            time.sleep(_POLL_SECONDS)

    def poll_surely(self) -> Iterator[Step]:
        """One `poll` of a log that is known to have more."""
        before = self.replica.offset
        yield from self.poll(READ_TIMEOUT)
        if self.replica.offset == before:
            raise Unavailable(f"no answer from {self.log.address}")

    def catch_up(self) -> Replica:
        """Fold all that was in the log when this was called."""
        end = self.log.bounds().stop
        while self.replica.offset < end - 1:
            deque(self.poll_surely(), maxlen=0)
        return self.replica

    def leap(self, trimmed: Trimmed) -> None:
        """Go on from the newest snapshot, since the log no longer has the next entry."""
        replica = snapshots.load_newest(self.log)
        if replica is None or replica.offset + 1 < trimmed.start:
            raise LogError(
                f"{trimmed}, and no snapshot covers those before. Restore them or a snapshot from a backup, "
                "or begin a new log with `peerfold init`; only `peerfold trim` drops entries safely."
            )
        logger.warning("the log was trimmed past offset %d; going on from a snapshot", self.replica.offset)
        self.replica = replica
