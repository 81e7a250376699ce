"""Any moment of a log, reached from the nearest snapshot."""

import os
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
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
from .replay import fold, last_replica, lines, log_lines, read_entry

Meter = Callable[[Iterable[Step]], Iterable[Step]]
"""Sees the steps of each fold go by, to show progress."""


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
        self.is_live = not (is_archive or is_export(self.source))
        self._archive = self.source if is_archive else archive
        self._local = threading.local()

    def __enter__(self) -> "Past":
        return self

    def __exit__(self, *error: object) -> None:
        if hasattr(self._local, "log"):
            self._log.close()

    @property
    def _log(self) -> Log:
        if not hasattr(self._local, "log"):
            self._local.log = open_log(self.source)
        return self._local.log

    def _lines(self, start: int = 0) -> Iterator[Line]:
        return log_lines(self._log, self._archive, start) if self.is_live else lines(self.source, start=start)

    def at(self, moment: Moment = END) -> Replica:
        """The replica after the last entry that is no later than this."""
        offset = self.offset_of(moment)
        replica = self._snapshot_before(offset)
        if replica.offset != offset:
            replica = last_replica(self.after(replica, offset), replica)
        if offset is not None and replica.offset < offset:
            end = "is empty" if replica.offset < 0 else f"ends at offset {replica.offset}"
            raise Invalid(f"there is no such offset: the log {end}")
        return replica

    def before(self, moment: Moment) -> Replica:
        """The replica before the first entry that is no earlier than this."""
        if moment.time is not None:
            return self.at(Moment(self._last_until(moment.time - 1)))
        return self.at(Moment(None if moment.offset is None else moment.offset - 1))

    def after(self, replica: Replica, until: int | None = None) -> Iterable[Step]:
        """The steps that follow it, up to an offset or the log's present end."""
        entries = self._lines(replica.offset + 1)
        return self._meter(fold(replica, takewhile(lambda line: until is None or line[0].offset <= until, entries)))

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
            follower = Follower(self._log, replica)
            while goes_on():
                yield from follower.poll_patiently()

    def earliest(self) -> int:
        """The first offset whose step can be had. A trimmed log has a snapshot at its first entry, and none before."""
        start = self._log.bounds().start if self.is_live and not self._archive else 0
        return start and start + 1

    def offset_of(self, moment: Moment) -> int | None:
        """Of the last entry that is no later than this. None stands for the log's end."""
        if moment.time is None:
            return moment.offset
        if (offset := self._last_until(moment.time)) < 0:
            raise Invalid(f"the log has no entry as early as {format_time(moment.time)}")
        return offset

    def _last_until(self, time: int) -> int:
        """Where timestamps have leapt back, more than one entry is the last before a later one. This finds any."""
        if self.is_live:
            bounds = self._log.bounds()
            if count := bisect_right(bounds, time, key=lambda offset: read_entry(self._log, offset).time):
                return bounds[count - 1]
        return sum(1 for _ in takewhile(lambda line: line[0].time <= time, self._lines())) - 1

    def _snapshot_before(self, offset: int | None) -> Replica:
        replica = snapshots.load_newest(self._log, until=offset) if self.is_live else None
        if replica is None and self._archive and not is_export(self.source):
            replica = Archive(Path(self._archive)).replica_before(offset)
        return replica or Replica()
