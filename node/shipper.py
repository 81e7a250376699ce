"""Sending workers' output to the store beside the log, in batches and at a capped rate.

Whatever can't be sent in time is dropped from the old end, so that the last words before a crash survive a flood.
"""

import threading
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..client.outage import Outage
from ..client.output.shared import PIECE_BYTES, Run, as_blob
from ..log.protocol import Log, LogError, Section

ROUND_SECONDS = 0.25
RUN_BYTES_A_ROUND = 64 << 10
NODE_BYTES_A_SECOND = 1 << 20
RUN_BACKLOG_BYTES = 1 << 20
NODE_BACKLOG_BYTES = 16 << 20
ENDED_BACKLOG_BYTES = 1 << 20
"""The limit for all the runs that have ended. It is low, since their releases wait only briefly for the sending."""
_BATCH_BYTES = 512 << 10
_OVERHEAD_BYTES = 256
"""What each piece counts as, beside its data."""
_MOST_ENDED = 4096
"""How many ended runs are kept through an outage."""
_RETRY_SECONDS = 1.0


class Backlog:
    """What one run has printed, and the store does not have yet."""

    def __init__(self, run: Run) -> None:
        self.run, self.data = run, bytearray()
        self.start = 0
        """How many bytes the run had printed before `data`."""
        self.is_sent = threading.Event()
        """Set once the run has ended, and nothing of it is left to send."""


class _Taken(NamedTuple):
    backlog: Backlog
    start: int
    data: bytes


class Shipper:
    """No method but `run` waits."""

    def __init__(self, log: Log) -> None:
        self._log, self._changed = log, threading.Condition()
        self._running: dict[Backlog, None] = {}
        self._ended: dict[Backlog, None] = {}
        """Both are ordered sets, and have only the backlogs with something to send."""
        self._size = 0

    def write(self, backlog: Backlog, data: bytes) -> None:
        if not data:
            return
        with self._changed:
            backlog.data += data
            self._size += len(data)
            if not self._running:
                self._changed.notify()
            self._running[backlog] = None
            self._cut(backlog, RUN_BACKLOG_BYTES)
            while self._size > NODE_BACKLOG_BYTES:
                self._shorten_the_longest([*self._running, *self._ended])

    def finish(self, backlog: Backlog) -> None:
        """A run that has printed nothing is sent too, so that it is known, unless it is an item's."""
        with self._changed:
            if backlog not in self._running and (backlog.start or backlog.run.item is not None):
                backlog.is_sent.set()
                return
            self._running.pop(backlog, None)
            self._ended[backlog] = None
            if len(self._ended) > _MOST_ENDED:
                self._cut(oldest := next(iter(self._ended)), 0)
                del self._ended[oldest]
            while sum(len(each.data) for each in self._ended) > ENDED_BACKLOG_BYTES:
                self._shorten_the_longest(self._ended)
            self._changed.notify()

    def _shorten_the_longest(self, backlogs: Iterable[Backlog]) -> None:
        longest = max(backlogs, key=lambda each: len(each.data))
        self._cut(longest, len(longest.data) * 3 // 4)

    def _cut(self, backlog: Backlog, most: int) -> None:
        """Drop the oldest bytes until at most so many are left, and on to the start of a line if one is near."""
        if (excess := len(backlog.data) - most) > 0:
            newline = backlog.data.find(b"\n", excess - 1, excess + 4096)
            self._drop(backlog, excess if newline < 0 else newline + 1)

    def _drop(self, backlog: Backlog, count: int) -> None:
        del backlog.data[:count]
        backlog.start += count
        self._size -= count

    def run(self) -> None:
        """A round comes every so often. What an ended run has left goes at once, since its release waits for that."""
        outage, next_round, store = Outage("share output"), 0.0, None
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._running or self._ended)
                self._changed.wait_for(lambda: self._ended, next_round - time.monotonic())
                if is_a_round := bool(self._running) and time.monotonic() >= next_round:
                    next_round = time.monotonic() + ROUND_SECONDS
                batch = self._next_batch(with_running=is_a_round)
            try:
                store = store or self._log.store(Section.OUTPUT)
                store.put([as_blob(self._log, each.backlog.run, each.start, each.data) for each in batch])
            except LogError as error:
                outage.note(error)
                time.sleep(_RETRY_SECONDS)
            else:
                outage.note(None)
                self._note_sent(batch)
                time.sleep(sum(len(each.data) + _OVERHEAD_BYTES for each in batch) / NODE_BYTES_A_SECOND)

    def _next_batch(self, *, with_running: bool) -> list[_Taken]:
        """The runs that have ended come first, but can't take all of it."""
        sizes = _shares(self._ended, room=PIECE_BYTES, most=PIECE_BYTES)
        if with_running:
            sizes |= _shares(self._running, room=_BATCH_BYTES - sum(sizes.values()), most=RUN_BYTES_A_ROUND)
        in_order = sorted(sizes, key=lambda each: (each.run.token, each.run.slot))
        return [_Taken(each, each.start, _first_lines(each.data, sizes[each])) for each in in_order]

    def _note_sent(self, batch: list[_Taken]) -> None:
        with self._changed:
            for backlog, start, data in batch:
                self._drop(backlog, max(0, start + len(data) - backlog.start))
                if not backlog.data:
                    self._running.pop(backlog, None)
                if not backlog.data and backlog in self._ended:
                    del self._ended[backlog]
                    backlog.is_sent.set()


def _shares(backlogs: Collection[Backlog], room: int, most: int) -> dict[Backlog, int]:
    """Share the room evenly. The shortest backlogs go first, and leave to the others what they don't need."""
    sizes: dict[Backlog, int] = {}
    for backlog in sorted(backlogs, key=lambda each: len(each.data)):
        sizes[backlog] = min(len(backlog.data), most, room // (len(backlogs) - len(sizes)))
        room -= sizes[backlog]
    return sizes


def _first_lines(data: bytearray, most: int) -> bytes:
    """What follows may be dropped, so a piece that leaves some behind ends with a line if it can."""
    if len(data) <= most:
        return bytes(data)
    newline = data.rfind(b"\n", 0, most)
    return bytes(data[: most if newline < 0 else newline + 1])
