"""Fair share by decayed usage, after Armada, in integers. The lower a queue's priority number, the more it earns.

Usage, priorities and fractions are scaled by `ONE`, and always round down.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate
from math import isqrt
from typing import NamedTuple, TypeVar

from .machine import WHOLE
from .quantities import CPU

K = TypeVar("K")

_BITS = 64
ONE = 1 << _BITS
FLOOR = ONE // 2
"""The lowest priority number, so that a queue that has used nothing is not owed everything."""
_ROOTS = tuple(accumulate(range(_BITS - 1), lambda root, _: isqrt(root * ONE), initial=isqrt(ONE * ONE // 2)))
"""The square root of a half, the square root of that, and so on."""

Scarcity = Mapping[str, tuple[int, int]]
"""What one of each resource is worth in the yardstick, as a numerator and a denominator."""


def scarcity(totals: Mapping[str, int], yardstick: str = CPU) -> Scarcity:
    """All of any one resource is worth as much as all of the yardstick."""
    worth = totals.get(yardstick, 0)
    return {**{name: (worth, total) for name, total in totals.items() if total}, yardstick: (1, 1)}


def usage(scores: Scarcity, amounts: Mapping[str, int]) -> int:
    """What the amounts are worth together, in whole units of the yardstick."""
    total = 0
    for name, amount in amounts.items():
        numerator, denominator = scores.get(name, (1, 1))
        total += amount * numerator * ONE // (denominator * WHOLE)
    return total


@lru_cache(maxsize=4096)
def keep(elapsed: int, half_life: int) -> int:
    """The part of a value that is left after so many ms."""
    halvings, rest = divmod(max(elapsed, 0), half_life)
    if halvings >= _BITS:
        return 0
    part = ONE
    for root, bit in zip(_ROOTS, f"{(rest << _BITS) // half_life:064b}", strict=True):
        if bit == "1":
            part = part * root >> _BITS
    return part >> halvings


class History(NamedTuple):
    """A queue's decayed usage. It is stepped only when the usage changes, so idle entries change no bit of it."""

    value: int = 0
    since: int = 0
    usage: int = 0
    """What has been in use since then."""

    def at(self, clock: int, half_life: int) -> int:
        part = keep(clock - self.since, half_life)
        return (self.value * part + self.usage * (ONE - part)) >> _BITS

    def using(self, usage: int, clock: int, half_life: int) -> "History":
        return History(self.at(clock, half_life), clock, usage)


def priority(decayed: int, factor: int) -> int:
    """A queue's priority number, from its decayed usage and its priority factor in thousandths."""
    return max(FLOOR, decayed * factor // WHOLE)


def slices(free: int, queues: Mapping[K, tuple[int, int]]) -> dict[K, int]:
    """Each queue's fraction of every free resource, from its priority and usage. `free` is a usage too.

    All that these queues use or could have is shared by the inverse of their priorities. What is free then goes to
    those that have less than that, in proportion to what they lack.
    """
    pot = free + sum(used for _, used in queues.values())
    weights = {queue: ONE**3 // number for queue, (number, _) in queues.items()}
    total = sum(weights.values())
    gaps = {queue: max(0, pot * weights[queue] // total - used) for queue, (_, used) in queues.items()}
    lacking = sum(gaps.values()) or 1
    return {queue: gap * ONE // lacking for queue, gap in gaps.items()}
