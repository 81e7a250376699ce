"""Any moment of a log, reached by folding from the nearest snapshot or checkpoint.

A snapshot is stored beside the log or in its archive. A checkpoint is a replica that this process has kept in memory.
"""

from __future__ import annotations

import math
import os
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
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
from ..errors import NeedsArchive
from ..follower import Follower
from .archive import Archive
from .cache import CHECKPOINT_INTERVAL, Cache
from .index.block import Block, Indexer
from .replay import fold, last_replica, lines, log_lines, read_entry

Meter = Callable[[Iterable[Step]], Iterable[Step]]
"""Sees the steps of each fold go by, to show progress."""

_NEAR = 1024
"""Folding this many entries is quicker than finding a snapshot."""
_CHECKPOINTS, _CHECKPOINTS_OF_A_FILE = 12, 128
"""How many to keep. A file's come from one fold and share most of their memory, so it can have more."""


class Moment(NamedTuple):
    """An offset, or a time in milliseconds. With neither, the log's end."""

    offset: int | None = None
    time: int | None = None


END = Moment()


class Past:
    """Reads a live log, a `.jsonl` file or an archive. Threads may share it: each has its own connection.

    It indexes whatever it folds, so that a question about events need not fold the same entries again. A caller that
    only wants replicas saves that work by turning off `reads_events`.
    """

    def __init__(
        self, source: Address, archive: Address | None = None, meter: Meter = iter, *, reads_events: bool = True
    ) -> None:
        self.source, self._meter, self._reads_events = os.fspath(source), meter, reads_events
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
        """The offset and timestamp of each entry of a file after which the timestamps go back."""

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
        with self._asking_for(moment):
            offset = self.offset_of(moment)
            replica = self.up_to(offset)
        if offset is not None and replica.offset < offset:
            end = "is empty" if replica.offset < 0 else f"ends at offset {replica.offset}"
            raise Invalid(f"there is no such offset: the log {end}")
        return replica

    def up_to(self, offset: int | None, *, may_be_restored: bool = False) -> Replica:
        """The replica at this offset, or at the log's end if that comes first.

        A log that was restored from a backup, and not yet recovered, ends before its newest snapshot. Asking for its
        end raises `Diverged`, unless the caller allows that it `may_be_restored`.
        """
        if offset is None and may_be_restored and self.is_live:
            offset = self.log.bounds().stop - 1
        with self._asking_for(Moment(offset)):
            start = self.start_before(offset)
            if not self._reads_events:
                return last_replica(self._fold_with_checkpoints(start, offset), start)
            indexer = Indexer(start)
            deque(self.blocks(indexer, offset), maxlen=0)
            return indexer.replica

    def before(self, moment: Moment) -> Replica:
        """The replica before the first entry that is no earlier than this."""
        with self._asking_for(moment):
            return self.at(Moment(self.offset_before(moment)))

    @contextmanager
    def _asking_for(self, moment: Moment) -> Generator[None]:
        """A fold that needs trimmed entries fails at its first one. Name the moment that was asked for instead."""
        try:
            yield
        except NeedsArchive:
            if moment == END:
                raise
            asked = f"offset {moment.offset}" if moment.time is None else format_time(moment.time)
            problem = f"{self.source} has been trimmed up to offset {self.log.bounds().start}"
            raise NeedsArchive(f"{problem}; for {asked}, give its archive with --archive") from None

    def after(self, replica: Replica, until: int | None = None) -> Iterable[Step]:
        """The steps that follow it, up to an offset or the log's present end."""
        if until is not None and until <= replica.offset:
            return ()
        entries = self._lines_after(replica)
        return self._meter(fold(replica, takewhile(lambda line: until is None or line[0].offset <= until, entries)))

    def _fold_with_checkpoints(self, replica: Replica, until: int | None) -> Iterator[Step]:
        """As `after`, but it leaves replicas in the cache from which later questions can start."""
        for step in self.after(replica, until):
            if self.is_file and step.entry.time < replica.time:
                self._peaks[replica.offset] = replica.time
            replica = step.replica
            if replica.offset % CHECKPOINT_INTERVAL == 0:
                self.cache.add_checkpoint(replica)
            yield step
        self.cache.add_checkpoint(replica)

    def blocks(self, indexer: Indexer, until: int | None) -> Iterator[Block]:
        """Fold on from the indexer's replica, and yield the blocks of the index that this makes. They are cached."""
        for step in self._fold_with_checkpoints(indexer.replica, until):
            if block := indexer.note(step):
                self.cache.add_block(block)
                yield block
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

    def earliest(self) -> int:
        """The first offset whose step can be had. A trimmed log has a snapshot at its first entry, and none before."""
        start = self.log.bounds().start if self.is_live and not self.archive else 0
        return start and start + 1

    def offset_of(self, moment: Moment) -> int | None:
        """Of the last entry that is no later than this. None stands for the log's end."""
        if moment.time is None:
            return moment.offset
        with self._asking_for(moment):
            offset = self._last_until(moment.time)
        if offset < 0:
            raise Invalid(f"the log has no entry as early as {format_time(moment.time)}")
        return offset

    def offset_before(self, moment: Moment) -> int | None:
        """Of the last entry that is earlier than this, or -1. None stands for the log's end."""
        if moment.time is not None:
            with self._asking_for(moment):
                return self._last_until(moment.time - 1)
        return None if moment.offset is None else moment.offset - 1

    def _last_until(self, time: int) -> int:
        """The offset of the last entry that is no later than this time, or -1.

        If timestamps have gone back, they pass that time more than once. In a file this finds the first such place,
        and elsewhere any of them.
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
        """A replica that is no later than this time, from which to read on."""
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
