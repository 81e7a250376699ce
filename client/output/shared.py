"""Output in the store beside the log, where each blob is one piece of one run's output."""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ...log.protocol import Blob, Log, Store, Stored
from ...replica.slot import Slot
from ...scheduler.model.quantities import format_bytes

PIECE_BYTES = 384 << 10
"""The most output that one piece has."""


class Run(NamedTuple):
    """One run of a worker, which its token identifies."""

    slot: Slot
    token: int
    node: str
    item: int | None = None


class Piece(NamedTuple):
    run: Run
    start: int
    stop: int
    """These count the bytes that the run has printed. So a gap shows, whatever its cause, and so does a repeat."""


Found = tuple[Piece, Stored]


def group_of(log: Log, job: str) -> str:
    """The store may outlive its log, and a new log has the same tokens again."""
    return f"{log.identity()}/{job}"


def as_blob(log: Log, run: Run, start: int, data: bytes) -> Blob:
    item = "" if run.item is None else run.item
    name = "/".join(map(str, [run.slot.task, run.slot.number, run.token, run.node, item, start, start + len(data)]))
    return Blob(name=name, data=zlib.compress(data, 1), group=group_of(log, run.slot.job))


def _piece_named(job: str, name: str) -> Piece | None:
    try:
        task, number, token, node, item, start, stop = name.split("/")
        run = Run(slot=Slot(job, task, int(number)), token=int(token), node=node, item=int(item) if item else None)
        return Piece(run, int(start), int(stop))
    except ValueError:
        return None


def _data_of(piece: Piece, stored: Stored) -> bytes | None:
    try:
        data = zlib.decompressobj().decompress(stored.read() or b"", PIECE_BYTES)
    except zlib.error:
        return None
    return data if len(data) == piece.stop - piece.start else None


class Reader:
    """Reads one job's output. If the store fails, a later call goes on where that one stopped."""

    def __init__(self, log: Log, store: Store, job: str) -> None:
        self._store, self._job, self._group = store, job, group_of(log, job)
        self._after = -1
        self._unread: deque[Found] = deque()
        self._read: dict[Run, tuple[int, bool]] = {}
        """How far each run has been read, and whether that was to the end of a line."""

    def find(self, choose: Callable[[Iterator[Found]], Iterable[Found]], since: int = 0) -> bool:
        """Choose among the pieces that have come since the last call and since that time, which are the newest first.

        Returns whether any was chosen.
        """
        newest = self._after

        def pieces() -> Iterator[Found]:
            nonlocal newest
            for stored in self._store.newest_first(self._group, self._after):
                newest = max(newest, stored.position)
                if stored.time < since:
                    return
                if stored.group == self._group and (piece := _piece_named(self._job, stored.name)):
                    yield piece, stored

        chosen = list(choose(pieces()))
        self._unread += reversed(chosen)
        self._after = newest
        return bool(chosen)

    def begin_with_the_chosen(self) -> None:
        """Do not report the output before the chosen pieces as dropped."""
        for piece, _ in self._unread:
            self._read.setdefault(piece.run, (piece.start, True))

    def read(self) -> Iterator[tuple[Run, bytes]]:
        """What has been chosen, oldest first: each byte once, and a line for those that are missing."""
        while self._unread:
            piece, stored = self._unread[0]
            data = _data_of(piece, stored)
            self._unread.popleft()
            reached, ends_a_line = self._read.get(piece.run, (0, True))
            missing = (piece.stop if data is None else piece.start) - reached
            text = (data or b"")[max(0, reached - piece.start) :]
            if missing > 0:
                mark = f"peerfold: {format_bytes(missing)} of output dropped here\n".encode()
                text = (b"" if ends_a_line else b"\n") + mark + text
            self._read[piece.run] = max(reached, piece.stop), text.endswith(b"\n") if text else ends_a_line
            yield piece.run, text
