"""The two threads that read a node's log. One fetches and the other folds, so that a slow entry delays no lease."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from queue import Queue

from ..client.follower import Follower
from ..client.history.replay import read_entry
from ..client.outage import Outage
from ..log.protocol import BATCH, LogError, Trimmed, Unavailable
from ..reactions.messages import Fetched, Identity, Read, Restored
from ..reactions.preview import mentions_of
from ..replica.language.commands import Release
from ..replica.language.conventions import PADDING
from ..replica.language.entry import Entry
from ..replica.reducer import Step
from . import linux
from .bookmarker import Bookmarker

logger = logging.getLogger("peerfold")

_STEPS_AHEAD = 512
"""How far the fold may be ahead of the loop. Each `Read` that waits keeps one or two replicas in memory."""
_BYTES_AHEAD = 256 << 20
"""How far the fetching may be ahead of the fold."""
_OVERHEAD_BYTES = 150
"""What an entry takes in memory beside its data."""
_SLOW_MS = 1000
_RETRY_SECONDS = 0.1
_PACE_SECONDS = 0.04
"""A fetch costs a millisecond of CPU however little it brings, so a busy log is read in batches."""
_BURST = 10
"""After a quiet time, this many fetches may follow each other without a pause."""


class Reader:
    def __init__(
        self,
        me: Identity,
        follower: Follower,
        bookmarker: Bookmarker | None,
        post: Callable[[Fetched | Read | Restored], None],
    ) -> None:
        self._me, self._follower, self._bookmarker, self._post = me, follower, bookmarker, post
        self._position = follower.replica.offset + 1
        self._batches: Queue[tuple[Sequence[Entry], int] | None] = Queue()
        """Each batch comes with the time at which it was fetched. None follows the last."""
        self._fetched_bytes = self._folded_bytes = 0
        self._credit = threading.Semaphore(_STEPS_AHEAD)
        self._has_appended = threading.Event()
        self._next_fetch_at = 0.0
        self._is_stopped = False

    def taken(self) -> None:
        """The loop has taken a `Read`."""
        self._credit.release()

    def hurry(self) -> None:
        """The node has appended something, and may be waiting to read it back."""
        self._has_appended.set()

    def stop(self) -> None:
        self._is_stopped = True
        self._credit.release()

    def fetch(self) -> None:
        try:
            self._fetch()
        finally:
            self._batches.put(None)

    def _fetch(self) -> None:
        outage = Outage("read the log")
        while not self._is_stopped:
            try:
                entries = self._next_entries()
            except Unavailable as error:
                outage.note(error)
                time.sleep(_RETRY_SECONDS)
                continue
            if entries:
                outage.note(None)
                self._pass_on(entries)
            if 0 < len(entries) < BATCH:
                self._pace()

    def _pace(self) -> None:
        """Wait until the next fetch is due, or the node has appended something."""
        now = time.monotonic()
        earliest = now - _BURST * _PACE_SECONDS
        self._next_fetch_at = min(max(self._next_fetch_at, earliest), now) + _PACE_SECONDS
        self._has_appended.wait(max(0, self._next_fetch_at - now))
        self._has_appended.clear()

    def _next_entries(self) -> list[Entry]:
        try:
            return list(map(Entry._make, self._follower.log.read(self._position, 0.5)))
        except Trimmed as trimmed:
            with suppress(Trimmed):  # if it has been trimmed again, the next read finds that
                self._leap(trimmed)
            return []

    def _leap(self, trimmed: Trimmed) -> None:
        """A trimmed entry may have been an eviction, so nothing is fetched until the loop has the snapshot."""
        self._batches.join()
        self._follower.leap(trimmed)
        replica = self._follower.replica
        if self._bookmarker and self._me.is_member(replica):  # the snapshot may have new claims of this node
            self._bookmarker.write(replica, read_entry(self._follower.log, replica.offset))
        self._position = replica.offset + 1
        self._post(Restored(replica))

    def _pass_on(self, entries: Sequence[Entry]) -> None:
        if any(entry.data == PADDING for entry in entries):
            raise LogError(f"{self._follower.log.address} has been recovered while this node ran; start the node again")
        if mentions := mentions_of(self._me, entries):
            self._post(Fetched(mentions))
        self._position += len(entries)
        self._batches.put((entries, linux.now()))
        self._fetched_bytes += _size_of(entries)
        if self._fetched_bytes - self._folded_bytes > _BYTES_AHEAD:
            self._batches.join()

    def fold(self) -> None:
        for entries, fetched_at in iter(self._batches.get, None):
            steps: list[Step] = []
            for entry in takewhile(lambda _: not self._is_stopped, entries):
                began = linux.now()
                step = self._follower.fold(entry)
                if (took := linux.now() - began) > _SLOW_MS:
                    logger.warning("the entry at offset %d took %.1f s to fold", entry.offset, took / 1000)
                if self._bookmarker:
                    self._bookmarker.note(step)
                steps.append(step)
                # In an array a claim follows each release. They go together, to save the loop a step.
                awaits_claim = len(steps) == 1 and isinstance(step.command, Release) and entry is not entries[-1]
                if not awaits_claim:
                    self._credit.acquire()
                    self._post(Read(steps, fetched_at, has_more=entry.offset + 1 < self._position))
                    steps = []
            self._folded_bytes += _size_of(entries)
            self._batches.task_done()


def _size_of(entries: Sequence[Entry]) -> int:
    return sum(len(entry.data) + _OVERHEAD_BYTES for entry in entries)
