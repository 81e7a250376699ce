"""Small helpers over int64 arrays, and over sets of node rows kept as the bits of one integer."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
K = TypeVar("K")

HIGHEST = 2**63 - 1
LOWEST = -(2**63)


def zeros(*shape: int) -> Ints:
    return np.zeros(shape, np.int64)


def ints(values: Sequence[int] | Sequence[Sequence[int]] | Sequence[Ints]) -> Ints:
    return np.array(values, np.int64)


def everything(size: int) -> Mask:
    return np.ones(size, np.bool_)


def nothing(size: int) -> Mask:
    return np.zeros(size, np.bool_)


def sealed(array: Ints) -> Ints:
    """The same array, made read-only so that schedules can share it."""
    array.setflags(write=False)
    return array


def writable(columns: dict[K, Ints], key: K) -> Ints:
    """The column under `key`, copied first if a committed schedule still shares it."""
    column = columns[key]
    if not column.flags.writeable:
        column = columns[key] = column.copy()
    return column


def where(values: Ints | Mask) -> Ints:
    """The indexes of the non-zero values."""
    return values.nonzero()[0]


def sums_before(values: Ints, firsts: Ints) -> Ints:
    """For each value, the sum of those before it in its run. `firsts` has the index at which each one's run begins."""
    sums = values.cumsum() - values
    return sums - sums.take(firsts)


def counting_up(counts: Ints) -> Ints:
    """From 0 to each count, one run after another: 2 and 3 give 0, 1, 0, 1, 2."""
    starts: Ints = (counts.cumsum() - counts).repeat(counts)
    return np.arange(len(starts)) - starts


def counts_by(groups: Ints, size: int) -> Ints:
    """How often each number below `size` occurs."""
    return np.bincount(groups, minlength=size)


def marked(indexes: Ints, size: int) -> Mask:
    """True at these indexes."""
    mask = np.zeros(size, np.bool_)
    mask[indexes] = True
    return mask


def sums_by(groups: Ints, values: Ints, size: int) -> Ints:
    """The sum of the values in each of `size` groups."""
    sums = zeros(size)
    np.add.at(sums, groups, values)
    return sums


def highest(groups: Ints, values: Ints, size: int) -> Ints:
    """The highest value in each of `size` groups, and LOWEST in an empty one."""
    found = np.full(size, LOWEST, np.int64)
    np.maximum.at(found, groups, values)
    return found


def row_sums(table: Ints) -> Ints:
    """The sum of each row. This is several times as fast as `sum(axis=1)` for short rows."""
    return table @ np.ones(table.shape[1], np.int64)


def any_row(mask: Mask) -> Mask:
    """For each column, whether any of its rows is true."""
    return np.logical_or.reduce(mask)


def mask_of(bits: int, size: int) -> Mask:
    packed = np.frombuffer(bits.to_bytes((size + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)


def spliced(table: Ints, start: int, stop: int, *rows: Sequence[int]) -> Ints:
    """A copy of a column-major table with `rows` in place of the rows from `start` to `stop`."""
    middle = [ints(rows).T] if rows else []
    return np.concatenate([table[:, :start], *middle, table[:, stop:]], axis=1)


def fingerprint(*values: object) -> int:
    """A positive 62-bit stand-in for plain values, so that a column can be searched for equal ones."""
    return int.from_bytes(blake2b(ascii(values).encode(), digest_size=8).digest()) >> 2 | 1
