"""Sets of slot numbers, kept as the bits of one integer. A negative one has every number but a few."""

from collections.abc import Iterable

import numpy as np

from .arrays import Ints, Mask, ints, mask_of, where

ALL = -1


def below(count: int) -> int:
    """The set of the numbers from 0 to `count` - 1."""
    return (1 << count) - 1


def bits_of(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def set_of(numbers: Iterable[int]) -> int:
    listed = ints(list(numbers))
    return bits_of(np.bincount(listed) > 0) if len(listed) else 0


def members(bits: int) -> Ints:
    """The numbers in a finite set, in order."""
    return where(mask_of(bits, bits.bit_length()))


def lowest(bits: int, count: int) -> Ints:
    """The `count` lowest numbers in a set, or all if it has fewer."""
    return members(bits & below(bits.bit_length() + count))[:count]


def lowest_set(bits: int, count: int) -> int:
    """`lowest`, as a set."""
    kept = lowest(bits, count)
    return bits & below(kept.item(-1) + 1) if len(kept) else 0


def has(bits: int, number: int) -> bool:
    return bool(bits >> number & 1)
