"""Long lists: searched, in the order that people expect, and a page at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

MOST_ROWS = 100


class Listing(NamedTuple):
    """Which part of a list is asked for."""

    search: str = ""
    skip: int = 0
    rows: int = MOST_ROWS

    def matches(self, *texts: str | None) -> bool:
        """Each word of the search must be in one of them."""
        searched = " ".join(filter(None, texts)).lower() if self.search else ""
        return all(word in searched for word in self.search.lower().split())

    def page(self, items: Sequence[T], describe: Callable[[T], Any]) -> dict[str, Any]:
        """The last page if the list has shrunk. Only its rows are described."""
        skip = min(self.skip, max(0, len(items) - 1) // self.rows * self.rows)
        rows = [describe(item) for item in items[skip : skip + self.rows]]
        return {"total": len(items), "skip": skip, "size": self.rows, "rows": rows}
