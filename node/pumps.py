"""The threads that write to a node's log. They do the waiting, so that the loop never does."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue

from ..client import snapshots
from ..client.history.index import storing
from ..client.history.index.following import IndexingFollower
from ..client.outage import Outage
from ..log.protocol import Log, LogError
from ..reactions.messages import SaveSnapshot
from ..replica.bugs import describe_error
from ..replica.language.commands import Command
from ..replica.language.entry import encode
from . import linux

logger = logging.getLogger("peerfold")


class Appender:
    """Appends in order, and tries each command once: the step function repeats what still matters."""

    def __init__(self, log: Log, stale_after: int, on_append: Callable[[], None]) -> None:
        self._log, self._stale_after, self._on_append = log, stale_after, on_append
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._filled = threading.Condition()
        self._is_stopped = False

    def append(self, commands: Sequence[Command]) -> None:
        """Queue the commands. They go to the log in one write."""
        entries = [(linux.now(), encode(command)) for command in commands]
        with self._filled:
            self._waiting += entries
            self._filled.notify()

    def stop(self) -> None:
        with self._filled:
            self._is_stopped = True
            self._filled.notify()

    def run(self) -> None:
        outage = Outage("append to the log")
        while not self._is_stopped:
            with self._filled:
                self._filled.wait_for(lambda: self._waiting or self._is_stopped)
                oldest = linux.now() - self._stale_after
                entries = [entry for queued, entry in self._waiting if queued >= oldest]
                self._waiting.clear()
            try:
                if entries:
                    self._log.append(entries)
                    self._on_append()
                    outage.note(None)
            except LogError as error:
                outage.note(error)


class Snapshotter:
    """It saves the latest blocks of the index with each snapshot."""

    def __init__(self, follower: IndexingFollower) -> None:
        self._log, self._follower = follower.log, follower
        self._due: SimpleQueue[SaveSnapshot | None] = SimpleQueue()

    def save(self, order: SaveSnapshot) -> None:
        self._due.put(order)

    def stop(self) -> None:
        self._due.put(None)

    def run(self) -> None:
        while order := self._due.get():
            while not self._due.empty():
                # Only the latest is worth saving, and it may take the room of those that it replaces.
                if (later := self._due.get()) is None:
                    return
                order = SaveSnapshot(later.step, max(order.most_bytes, later.most_bytes))
            # The index goes first, so that whoever starts from the snapshot finds it.
            self._attempt("the index", partial(self._save_index, order))
            self._attempt("a snapshot", partial(self._save_snapshot, order))

    def _save_index(self, order: SaveSnapshot) -> None:
        storing.put_missing(self._log, self._follower.blocks_until(order.step.entry.offset))

    def _save_snapshot(self, order: SaveSnapshot) -> None:
        if snapshots.save(self._log, order.step.replica, order.step.entry, order.most_bytes):
            logger.info("saved a snapshot at offset %d", order.step.entry.offset)

    def _attempt(self, what: str, save: Callable[[], None]) -> None:
        try:
            save()
        except LogError as error:
            logger.warning("cannot save %s: %s", what, error)
        except Exception as error:  # a bug here would stop every node in turn, and a node can run without saving
            logger.error("cannot save %s: %s", what, describe_error(error))
