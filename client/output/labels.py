"""Telling apart the lines of several workers in one stream."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...replica.slot import Slot

_LONGEST_LINE = 1 << 17


class Chunk(NamedTuple):
    slot: Slot
    label: bytes
    data: bytes
    token: int | None = None


def slot_label(slot: Slot) -> bytes:
    return f"[{slot.task}/{slot.number}] ".encode()


def labelled(chunks: Iterable[Chunk]) -> Iterator[bytes]:
    """Label each line. An unfinished one is held back until it ends, its slot has a new worker, or all is read."""
    unfinished: dict[Slot, Chunk] = {}
    for chunk in chunks:
        data = chunk.data
        if (earlier := unfinished.pop(chunk.slot, None)) and earlier.token == chunk.token:
            data = earlier.data + data
        elif earlier:
            yield _lines(earlier.label, [earlier.data])
        *lines, rest = data.split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            unfinished[chunk.slot] = chunk._replace(data=rest)
        yield _lines(chunk.label, lines)
    yield from (_lines(chunk.label, [chunk.data]) for chunk in unfinished.values())


def _lines(label: bytes, lines: Iterable[bytes]) -> bytes:
    return b"".join(label + line + b"\n" for line in lines)
