"""Any moment of a log, reached from the nearest snapshot or checkpoint."""

from __future__ import annotations

import math
import os
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ...log.address import Address, is_export, open_log
from ...log.protocol import Log
from ...replica.language.entry import Line
from ...replica.language.schema import Invalid
from ...replica.reducer import Step
from ...replica.state import Replica
from ...scheduler.model.quantities import format_time
from .. import snapshots
from ..follower import Follower
from .archive import Archive
from .cache import CHECKPOINT_INTERVAL, Cache
from .index.block import Block, Indexer
from .replay import fold, lines, log_lines, read_entry

Meter = Callable[[Iterable[Step]], Iterable[Step]]
"""Sees the steps of each fold go by, to show progress."""

_NEAR = 1024
"""So many entries are folded sooner than a snapshot is found."""
_CHECKPOINTS, _CHECKPOINTS_OF_A_FILE = 12, 128
"""Those of a file come of one fold, and share most of their memory. Those from different snapshots share none."""


class Moment(NamedTuple):
    """An offset, or a time in milliseconds. With neither, the log's end."""

    offset: int | None = None
    time: int | None = None


END = Moment()


class Past:
    """Reads a live log, a `.jsonl` file or an archive. Threads may share it: each has its own connection."""

    def __init__(self, source: Address, archive: Address | None = None, meter: Meter = iter) -> None:
        self.source, self._meter = os.fspath(source), meter
        is_archive = Path(self.source).is_dir()
        self.is_file = is_export(self.source) and not is_archive
        self.is_live = not (is_archive or self.is_file)
        folder = self.source if is_archive else archive
        self.archive = Archive(Path(folder)) if folder and not self.is_file else None
        self.cache = Cache(_CHECKPOINTS_OF_A_FILE if self.is_file else _CHECKPOINTS)
        self.time_at = lru_cache(maxsize=4096)(self._time_at)
        self._logs: dict[int, Log] = {}
        """By thread."""
        self._peaks: dict[int, int] = {}
        """By offset, the timestamps that the next entry was found to go back from."""

    def __enter__(self) -> Past:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        while self._logs:
            self._logs.popitem()[1].close()

    @property
    def log(self) -> Log:
        """Only if it `is_live`."""
        if (log := self._logs.get(threading.get_ident())) is None:
            log = self._logs[threading.get_ident()] = open_log(self.source)
        return log

    def _lines_after(self, replica: Replica) -> Iterator[Line]:
        if self.is_live:
            return log_lines(self.log, self.archive and self.archive.folder, replica.offset + 1)
        return lines(self.source, start=replica.offset + 1, time=replica.time)

    def at(self, moment: Moment = END) -> Replica:
        """The replica after the last entry that is no later than this."""
        offset = self.offset_of(moment)
        replica = self.up_to(offset)
        if offset is not None and replica.offset < offset:
            end = "is empty" if replica.offset < 0 else f"ends at offset {replica.offset}"
            raise Invalid(f"there is no such offset: the log {end}")
        return replica

    def up_to(self, offset: int | None) -> Replica:
        """The replica at this offset, or at the log's end if that comes first."""
        indexer = Indexer(self.start_before(offset))
        deque(self.blocks(indexer, offset), maxlen=0)
        return indexer.replica

    def before(self, moment: Moment) -> Replica:
        """The replica before the first entry that is no earlier than this."""
        return self.at(Moment(self.offset_before(moment)))

    def after(self, replica: Replica, until: int | None = None) -> Iterable[Step]:
        """The steps that follow it, up to an offset or the log's present end."""
        if until is not None and until <= replica.offset:
            return ()
        entries = self._lines_after(replica)
        return self._meter(fold(replica, takewhile(lambda line: until is None or line[0].offset <= until, entries)))

    def blocks(self, indexer: Indexer, until: int | None) -> Iterator[Block]:
        """Fold on from the indexer's replica, and leave what comes of that in the cache."""
        for step in self.after(indexer.replica, until):
            if self.is_file and step.entry.time < indexer.replica.time:
                self._peaks[indexer.replica.offset] = indexer.replica.time
            if step.entry.offset % CHECKPOINT_INTERVAL == 0:
                self.cache.add_checkpoint(step.replica)
            if block := indexer.note(step):
                self.cache.add_block(block)
                yield block
        self.cache.add_checkpoint(indexer.replica)
        if block := indexer.cut():
            self.cache.add_block(block)
            yield block

    def between(self, since: Moment, until: Moment = END) -> Iterable[Step]:
        replica, last = self.before(since), self.offset_of(until)
        if last is not None and last < replica.offset:
            raise Invalid("the stretch ends before it begins")
        return self.after(replica, last)

    def follow(self, since: Moment = END, goes_on: Callable[[], bool] = lambda: True) -> Iterator[Step]:
        """As `between`, and then on a live log the step of each new entry."""
        replica = self.before(since)
        for step in self.after(replica):
            replica = step.replica
            yield step
        if self.is_live:
            follower = Follower(self.log, replica)
            while goes_on():
                yield from follower.poll_patiently()

    def _time_at(self, offset: int) -> int:
        """The timestamp of an entry that is known to be there."""
        is_in_the_log = self.is_live and offset in self.log.bounds()
        return read_entry(self.log, offset).time if is_in_the_log else self.up_to(offset).time

    def reach(self, last: int | None) -> Replica:
        """As `up_to`, but also in a log that has gone back behind its newest snapshot, and has yet to be recovered."""
        return self.up_to(self.log.bounds().stop - 1 if last is None and self.is_live else last)

    def earliest(self) -> int:
        """The first offset whose step can be had. A trimmed log has a snapshot at its first entry, and none before."""
        start = self.log.bounds().start if self.is_live and not self.archive else 0
        return start and start + 1

    def offset_of(self, moment: Moment) -> int | None:
        """Of the last entry that is no later than this. None stands for the log's end."""
        if moment.time is None:
            return moment.offset
        if (offset := self._last_until(moment.time)) < 0:
            raise Invalid(f"the log has no entry as early as {format_time(moment.time)}")
        return offset

    def offset_before(self, moment: Moment) -> int | None:
        """Of the last entry that is earlier than this, or -1. None stands for the log's end."""
        if moment.time is not None:
            return self._last_until(moment.time - 1)
        return None if moment.offset is None else moment.offset - 1

    def _last_until(self, time: int) -> int:
        """Where timestamps have leapt back, more than one entry is the last before a later one.

        In a file this finds the first of them, and elsewhere any.
        """
        if self.is_live and (offset := self._search_the_log(time)) is not None:
            return offset
        start = self._replica_by(time) or Replica()
        return start.offset + sum(1 for _ in takewhile(lambda line: line[0].time <= time, self._lines_after(start)))

    def _search_the_log(self, time: int) -> int | None:
        bounds = self.log.bounds()

        def is_later(offset: int) -> bool:
            return offset >= bounds.stop or (offset >= bounds.start and self.time_at(offset) > time)

        # Up to a power of two, so that searches in a growing log ask about the same offsets.
        first_later = bisect_left(range(1 << bounds.stop.bit_length()), True, key=is_later)
        return first_later - 1 if first_later > bounds.start else None

    def _replica_by(self, time: int) -> Replica | None:
        """One that is no later, from which to read on."""
        if self.archive:
            return self.archive.replica_before(self.archive.last_segment_begun_by(time) - 1)
        later_peak = min((offset for offset, peak in self._peaks.copy().items() if peak > time), default=math.inf)
        checkpoints = reversed(self.cache.checkpoints()) if self.is_file else ()
        return next((each for each in checkpoints if each.time <= time and each.offset < later_peak), None)

    def start_before(self, offset: int | None) -> Replica:
        """The nearest replica that is no later, and that needs no folding."""
        if offset is not None and offset < 0:
            return Replica()
        earliest = self.earliest() - 1
        usable = (each for each in reversed(self.cache.checkpoints()) if offset is None or each.offset <= offset)
        checkpoint = next((each for each in usable if each.offset >= earliest), None)
        if checkpoint and offset is not None and offset - checkpoint.offset <= _NEAR:
            return checkpoint
        snapshot = snapshots.load_newest(self.log, until=offset) if self.is_live else None
        if snapshot is None and self.archive:
            snapshot = self.archive.replica_before(offset)
        start = max(filter(None, [checkpoint, snapshot]), key=lambda each: each.offset, default=Replica())
        self.cache.add_checkpoint(start)
        return start
