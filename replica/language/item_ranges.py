"""Sets of an array's items, which people write as in `3,17-20`."""

import re
from collections.abc import Iterable

from .. import limits
from .schema import Invalid, Kind, Plain, shown, text

Ranges = tuple[tuple[int, int], ...]
"""Each has its first item, and the one after its last."""

_TEXT = text("(?s).*", "", limits.TEXT_LENGTH)
_RANGE = re.compile(r" *([0-9]{1,18})(?:-([0-9]{1,18}))? *")


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """The same items in rising order, in as few ranges as can be."""
    found: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(stop, found[-1][1])
        else:
            found.append((start, stop))
    return tuple(found)


def ranges_of(items: Iterable[int]) -> Ranges:
    return merged((item, item + 1) for item in items)


def includes(ranges: Ranges, item: int) -> bool:
    return any(start <= item < stop for start, stop in ranges)


def count_items(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)


def format_ranges(ranges: Ranges) -> str:
    return ",".join(str(start) if stop == start + 1 else f"{start}-{stop - 1}" for start, stop in ranges)


def _read_range(written: str) -> tuple[int, int]:
    if (match := _RANGE.fullmatch(written)) is None:
        raise Invalid(f"{shown(written)} is no item or range of items: write them as in 3,17-20")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise Invalid(f"the range {first}-{last} runs backwards")
    return first, last + 1


ITEM_RANGES = Kind[Ranges](
    Plain.TEXT, lambda value: merged(map(_read_range, _TEXT.read(value).split(","))), format_ranges
)
