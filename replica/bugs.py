"""Bugs in the reducer. Every node meets one at the same entry, so letting it escape would stop them all for good."""

from collections.abc import Callable
from traceback import walk_tb
from typing import NamedTuple

RECENT_MS = 3_600_000
"""For how long a bug counts as a problem of the cluster, by the replica's clock."""
_FUNCTIONS_NAMED = 4


class Bug(NamedTuple):
    """An entry that met a bug. It has no error message, since those differ between versions of Python."""

    offset: int
    clock: int
    error: str
    """The exception's type."""
    rejected: bool
    """False if the entry's command took effect all the same."""

    def __str__(self) -> str:
        outcome = "was rejected" if self.rejected else "took effect alone"
        details = f"`peerfold events --since {self.offset} --until {self.offset}` has more"
        return f"the entry at offset {self.offset} met a bug ({self.error}), and {outcome}; {details}"


def describe_error(error: Exception) -> str:
    """Enough for a bug report, on one line."""
    functions = [frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)]
    return f"{type(error).__name__}: {error} (in {' > '.join(functions[-_FUNCTIONS_NAMED:])})"


def explained(explain: Callable[[], str]) -> str:
    """An explanation runs the scheduler again, and a bug there must not hide the rest of the answer."""
    try:
        return explain()
    except MemoryError:
        raise
    except Exception as error:
        return f"the explanation met a bug: {describe_error(error)}"
