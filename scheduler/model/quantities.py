"""Amounts and times, written the way people write them."""

from collections.abc import Iterable

import numpy as np

from .machine import PEERS, WHOLE

CPU = "cpu"
MEMORY = "memory"
"""The one resource counted in MiB, not in thousandths."""
TIME_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


def format_duration(milliseconds: int) -> str:
    unit = next(unit for unit, size in TIME_UNITS.items() if milliseconds % size == 0)
    return f"{milliseconds // TIME_UNITS[unit]}{unit}" if milliseconds else "0s"


def format_time(milliseconds: int) -> str:
    """ISO 8601, in UTC."""
    return f"{np.datetime64(milliseconds, 'ms')}".removesuffix(".000") + "Z"


def to_the_second(milliseconds: int) -> str:
    """`format_time` without the milliseconds."""
    return format_time(milliseconds - milliseconds % 1000)


def format_amounts(amounts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(
        counted(amount, "peer") if name == PEERS else f"{format_quantity(name, amount)} {name}"
        for name, amount in amounts
    )


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def format_quantity(resource: str, amount: int) -> str:
    if resource == PEERS:
        return str(amount)
    if resource != MEMORY:
        whole, thousandths = divmod(amount, WHOLE)
        return f"{whole}.{thousandths:03}".rstrip("0").rstrip(".")
    for unit, size in ("Ti", 1 << 20), ("Gi", 1 << 10):
        if amount and amount % size == 0:
            return f"{amount // size}{unit}"
    return f"{amount}Mi"


def format_bytes(count: int) -> str:
    """Rounded up to a tenth of its unit."""
    for unit, size in ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10):
        if count >= size:
            whole, tenths = divmod(-(-count * 10 // size), 10)
            return f"{whole}.{tenths} {unit}" if tenths else f"{whole} {unit}"
    return counted(count, "byte")
