"""JSON, as plain data in which numbers keep their spelling."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from .words import Numeral


def once_each(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A table of the pairs. Raises `ValueError` for a repeated key, of which a parser would keep only the last."""
    table: dict[Any, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice")
        table[key] = value
    return table


def _fraction(written: str) -> Numeral:
    return Numeral(written, float(written))


def parse_json(text: str, fraction: Callable[[str], object] = _fraction) -> object:
    """Raises `ValueError`."""
    try:
        return json.loads(text, object_pairs_hook=once_each, parse_float=fraction)
    except json.JSONDecodeError as error:
        before, rest = text[: error.pos].rstrip(), text[error.pos :]
        if rest.startswith(("//", "/*", "#")):
            raise json.JSONDecodeError("JSON has no comments", text, error.pos) from None
        if re.match(r",\s*[\]}]", before[-1:] + rest):
            raise json.JSONDecodeError("JSON takes no comma after the last item", text, len(before) - 1) from None
        raise
