"""Values that keep the spelling they had in a file, until a field says what they mean."""

import re
from typing import Self

_STRAYS = {
    "[\xa0\u202f]": "a no-break space; type an ordinary one",
    "[\u200b\ufeff]": "an invisible character; type the line again",
    "[\u2018\u2019\u201c\u201d\u201e]": "a curly quote; type a straight one",
    "^```": "the fence of a block of Markdown; delete it",
}
"""What comes along with text that is copied from a web page or a word processor. No parser's message names these."""


class Bare(str):
    """A word without quotes in YAML. Whether `no`, `null` or `1.10` is text depends on the field."""


class Numeral(str):
    """A number in TOML or JSON. Where text is meant, as in a command, `0o755` and `1.10` stay as they were written."""

    number: int | float

    def __new__(cls, written: str, number: int | float) -> Self:
        numeral = super().__new__(cls, written)
        numeral.number = number
        return numeral


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, Bare) and value in ("", "~", "null", "Null", "NULL"))


def stray_in(text: str) -> str | None:
    """Names a character that is hard to see and does not belong in a file."""
    return next((what for pattern, what in _STRAYS.items() if re.search(pattern, text)), None)
