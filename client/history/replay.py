"""A log from its first entry, wherever that is kept, and replaying it."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice, repeat, starmap
from pathlib import Path
from typing import Any

from attrs import evolve

from ...log.address import Address, is_export, open_log
from ...log.protocol import Log, LogError, Trimmed, Unavailable
from ...replica.language.entry import Entry, Line
from ...replica.reducer import Step, apply
from ...replica.state import Replica
from ..errors import NeedsArchive
from ..follower import READ_TIMEOUT
from .archive import Archive

Source = Address | Iterable[Mapping[str, Any]]


def replay(source: Source, *, archive: Address | None = None, check: bool = False) -> Iterator[Step]:
    """Fold a log from its start, and yield one step per entry. Nothing is started and nothing written.

    `source` is a log's address, a `.jsonl` file, an archive's folder, or commands as dicts. A log that has
    been trimmed needs its `archive` too. With `check`, each step is checked as by `verify`.
    """
    steps = fold(start := Replica(), lines(source, archive))
    return _checked(start, steps) if check else steps


def verify(source: Source, *, archive: Address | None = None) -> Replica:
    """The last replica. Raises `BrokenInvariant` at the first entry that breaks one, or shows another digest."""
    return last_replica(replay(source, archive=archive, check=True))


def last_replica(steps: Iterable[Step], start: Replica | None = None) -> Replica:
    last = deque(steps, maxlen=1)
    return last[0].replica if last else start or Replica()


def fold(replica: Replica, entries: Iterable[Line]) -> Iterator[Step]:
    for entry, problem in entries:
        step = apply(replica, entry)
        replica = step.replica
        yield step if problem is None else evolve(step, rejected=problem)


def _checked(replica: Replica, steps: Iterable[Step]) -> Iterator[Step]:
    from ...replica.agreement import Agreement
    from ...replica.invariants.checks import BrokenInvariant, check_step

    agreement = Agreement.starting_at(replica)
    for step in steps:
        check_step(replica, step)
        replica, agreement = step.replica, agreement.after(step)
        if agreement.dissenters:
            raise BrokenInvariant(replica.offset, f"node {agreement.dissenters[0]} had reached another digest")
        yield step


def lines(source: Source, archive: Address | None = None, start: int = 0, time: int = 0) -> Iterator[Line]:
    """The entries from the offset `start`. A line of a file that has no time takes `time` from the entry before."""
    from ..files import jsonl  # `status` on a live log does not pay for the parsers

    if not isinstance(source, str | os.PathLike):
        yield from islice(jsonl.from_tables(source), start, None)
        return
    address = os.fspath(source)  # pyright: ignore[reportUnknownArgumentType]
    if is_export(address):
        yield from jsonl.from_file(Path(address), start, time)
    elif Path(address).is_dir():
        if not Archive(Path(address)).segments():
            raise LogError(f"{Path(address).absolute()} is a folder, and holds no archive")
        yield from zip(Archive(Path(address)).entries(start), repeat(None))
    else:
        with closing(open_log(address)) as log:
            yield from log_lines(log, archive, start)


def log_lines(log: Log, folder: Address | None, start: int) -> Iterator[Line]:
    """The entries from `start` to the log's present end. They come from its archive for as far as that goes."""
    end = log.bounds().stop
    if folder and (snapshot := (archive := Archive(Path(folder))).snapshot_before(log)) is not None:
        yield from zip(archive.entries(start), repeat(None))
        start = max(start, snapshot.replica.offset + 1)
    try:
        yield from zip(read_range(log, range(start, end)), repeat(None))
    except Trimmed as trimmed:
        raise NeedsArchive(f"{trimmed}; for a moment up to then, give its archive with --archive") from None


def read_entry(log: Log, offset: int) -> Entry:
    return next(read_range(log, range(offset, offset + 1)))


def read_range(log: Log, offsets: range) -> Iterator[Entry]:
    position = offsets.start
    while position < offsets.stop:
        if not (records := log.read(position, READ_TIMEOUT)):
            raise Unavailable(f"no answer from {log.address}")
        yield from starmap(Entry, records[: offsets.stop - position])
        position += len(records)
