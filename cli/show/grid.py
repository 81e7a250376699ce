"""Rows in aligned columns. rich's own tables would add a tenth to the time of `status`, in imports."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

import typer
from rich.cells import cell_len

from .terminal import plain

_GAP = "  "
_COLOURS = {
    "running": "green",
    "active": "green",
    "unplaced": "yellow",
    "backing-off": "red",
    "ok": "green",
    "waiting": "yellow",
    "scheduled": "cyan",
    "warning": "yellow",
    "failed": "red",
}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal, long cells are wrapped. In a pipe, a row stays on one line for grep."""
    table = [headings, *([plain(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    if is_terminal := sys.stdout.isatty():
        widths = _narrowed(widths, shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1))
    has_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for row in table:
        for line in _lines(row, widths):
            padding = [" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)]
            texts = [_styled(text, is_heading=row is headings) for text in line] if has_colour else line
            print(_GAP.join(text + spaces for text, spaces in zip(texts, padding, strict=True)).rstrip())


def _narrowed(widths: list[int], room: int) -> list[int]:
    """The widest columns give way."""
    fitting = (most for most in range(room, 0, -1) if sum(min(width, most) for width in widths) <= room)
    most = next(fitting, 1)
    return [min(width, most) for width in widths]


def _lines(row: Sequence[str], widths: Sequence[int]) -> Iterator[Sequence[str]]:
    wrapped = (
        [cell] if cell_len(cell) <= width else textwrap.wrap(cell, max(1, width * len(cell) // cell_len(cell)))
        for cell, width in zip(row, widths, strict=True)
    )
    return zip_longest(*wrapped, fillvalue="")


def _styled(text: str, *, is_heading: bool) -> str:
    if is_heading:
        return typer.style(text, bold=True)
    return typer.style(text, fg=_COLOURS[text]) if text in _COLOURS else text
