"""The threads between a node and its log. They do the waiting, so that the loop never does."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from queue import SimpleQueue

from ..client import snapshots
from ..client.follower import Follower
from ..log.protocol import Log, LogError, Unavailable
from ..reactions.messages import Read, Restored
from ..replica.language.commands import Command
from ..replica.language.entry import encode
from ..replica.reducer import Step
from . import linux

logger = logging.getLogger("peerfold")

_STEPS_AT_A_TIME = 256
_RETRY_SECONDS = 0.1
_PACE_SECONDS = 0.04
"""A fetch costs a millisecond of CPU however little it brings, so a busy log is read in batches."""
_BURST = 10


class Outage:
    """Reports a lasting failure when it begins, changes and ends, not each time."""

    def __init__(self, doing: str) -> None:
        self._doing, self._last = doing, ""

    def note(self, error: LogError | None) -> None:
        if error is not None and str(error) != self._last:
            logger.warning("cannot %s the log: %s", self._doing, error)
        elif error is None and self._last:
            logger.info("can %s the log again", self._doing)
        self._last = str(error or "")


class Reader:
    """Folds the log, and stays at most two batches ahead of the loop."""

    def __init__(self, follower: Follower, post: Callable[[Read | Restored], None]) -> None:
        self._follower, self._post = follower, post
        self._credit = threading.Semaphore(2)

    def taken(self) -> None:
        self._credit.release()

    def run(self) -> None:
        outage, paid_until = Outage("read"), 0.0
        while True:
            before = self._follower.replica
            try:
                steps = list(islice(self._follower.poll(0.5), _STEPS_AT_A_TIME))
            except Unavailable as error:
                outage.note(error)
                time.sleep(_RETRY_SECONDS)
                continue
            if self._follower.replica is not before:
                outage.note(None)
                self._credit.acquire()
                self._post(Read(steps) if steps else Restored(self._follower.replica))
            if 0 < len(steps) < _STEPS_AT_A_TIME:
                paid_until = max(paid_until, time.monotonic() - _BURST * _PACE_SECONDS) + _PACE_SECONDS
                time.sleep(max(0, paid_until - time.monotonic()))


class Appender:
    """Appends in order, and tries each command once: the step function repeats what still matters."""

    def __init__(self, log: Log, stale_after: int) -> None:
        self._log, self._stale_after = log, stale_after
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._filled = threading.Condition()

    def append(self, command: Command) -> None:
        with self._filled:
            self._waiting.append((linux.now(), encode(command)))
            self._filled.notify()

    def run(self) -> None:
        outage = Outage("append to")
        while True:
            with self._filled:
                self._filled.wait_for(lambda: self._waiting)
                oldest = linux.now() - self._stale_after
                entries = [entry for queued, entry in self._waiting if queued >= oldest]
                self._waiting.clear()
            try:
                if entries:
                    self._log.append(entries)
                    outage.note(None)
            except LogError as error:
                outage.note(error)


class Snapshotter:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._due: SimpleQueue[Step] = SimpleQueue()

    def save(self, step: Step) -> None:
        self._due.put(step)

    def run(self) -> None:
        while True:
            step = self._due.get()
            if not self._due.empty():
                continue
            try:
                snapshots.save(self._log, step.replica, step.entry)
                logger.info("saved a snapshot at offset %d", step.entry.offset)
            except LogError as error:
                logger.warning("cannot save a snapshot: %s", error)
