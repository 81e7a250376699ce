"""Keeping only the last lines of the output that was there when reading began."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from io import BytesIO
from typing import Generic, TypeVar

Source = TypeVar("Source", bound=Hashable)


class Backlog(Generic[Source]):
    """Keeps `count` lines of each slot, or all if that is None. `slot_of` says which slot a source belongs to."""

    def __init__(self, count: int | None, slot_of: Callable[[Source], Hashable] = lambda source: source) -> None:
        self._count, self._slot_of = count, slot_of
        self._kept: dict[Hashable, deque[tuple[Source, bytes]]] = {}

    def shorten(self, pieces: Iterable[tuple[Source, bytes]]) -> Iterator[tuple[Source, bytes]]:
        """The first reading that gets to its end is shortened. Later ones have new output, and pass unchanged."""
        if self._count is None:
            yield from pieces
            return
        for source, data in pieces:
            lines = self._kept.setdefault(self._slot_of(source), deque(maxlen=self._count))
            if lines and lines[-1][0] == source and not lines[-1][1].endswith(b"\n"):
                data = lines.pop()[1] + data
            lines.extend((source, line) for line in BytesIO(data))
        self._count = None
        for lines in self._kept.values():
            yield from lines
        self._kept.clear()
