"""CSV in which a name stays text. A spreadsheet would run `=1+1`, and turn `007` and `mar1` into numbers."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence

from .terminal import plain

_MONTH = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep|oct(ober)?|(sept|nov|dec)(ember)?"
_WORD_WITH_A_VALUE = re.compile(rf"true|false|nan|inf(inity)?|({_MONTH})[-.,]?\d[-.,\d]*", re.IGNORECASE)
_FORMULA_AFTER_SEMICOLON = re.compile(r'(?<=;)(?=[-+=@"])')
"""In many countries a spreadsheet splits a line at its semicolons."""


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = ([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in (headings, *rows))
    csv.writer(sys.stdout, lineterminator="\n").writerows(cells)


def _as_text(name: str) -> str:
    """An apostrophe in front marks text. A name that begins with one gets another, so that it can be taken off."""
    name = _FORMULA_AFTER_SEMICOLON.sub("'", plain(name))
    is_safe = name[:1].isalpha() and not _WORD_WITH_A_VALUE.fullmatch(name)
    return name if is_safe else f"'{name}"
