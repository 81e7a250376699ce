"""Amounts of resources, written the way people write them."""

from .model import WHOLE

CPU = "cpu"
MEMORY = "memory"
"""The one resource counted in MiB, not in thousandths."""


def format_quantity(resource: str, amount: int) -> str:
    if resource != MEMORY:
        whole, thousandths = divmod(amount, WHOLE)
        return f"{whole}.{thousandths:03}".rstrip("0").rstrip(".")
    for unit, size in ("Ti", 1 << 20), ("Gi", 1 << 10):
        if amount and amount % size == 0:
            return f"{amount // size}{unit}"
    return f"{amount}Mi"
