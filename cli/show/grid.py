"""Rows in aligned columns. rich's own tables would add a tenth to the time of `status`, in imports."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import typer
from rich.cells import cell_len

from .terminal import plain

_GAP = "  "
_NARROWEST_TEXT = 20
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
    """In a pipe, a row stays on one line for grep. On a terminal, cells are wrapped between their words.

    If that leaves the last column too narrow, as it does a job's reason, its text goes below the row.
    """
    table = [headings, *([plain(cell) for cell in row] for row in rows)]
    is_terminal, columns = sys.stdout.isatty(), list(zip(*table, strict=True))
    room = shutil.get_terminal_size().columns if is_terminal else sys.maxsize
    widths = _widths(columns, room)
    left_for_last = min(widths[-1], room - sum(width + len(_GAP) for width in widths[:-1]))
    if is_last_below := len(columns) > 1 and left_for_last < min(_NARROWEST_TEXT, _widest(columns[-1])):
        widths = _widths(columns[:-1], room)
    has_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for row in table:
        for line in zip_longest(*map(_wrapped, row, widths), fillvalue=""):
            padding = [" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)]
            texts = [_styled(text, is_heading=row is headings) if has_colour and text in row else text for text in line]
            print(_GAP.join(text + spaces for text, spaces in zip(texts, padding, strict=True)).rstrip())
        if is_last_below and row is not headings and row[-1] not in ("", "-"):
            for text in _wrapped(f"{headings[-1].lower()}: {row[-1]}", room - len(_GAP)):
                print(_GAP + text)


def _widest(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts), default=0)


def _widths(columns: Sequence[Sequence[str]], room: int) -> list[int]:
    """The widest columns give way, down to their longest words. Only a very long word is broken."""
    wanted, room = list(map(_widest, columns)), room - len(_GAP) * (len(columns) - 1)
    if sum(wanted) <= room:
        return wanted
    least = [min(_widest(" ".join(column).split()), _NARROWEST_TEXT) for column in columns]
    narrowed = (
        [max(low, min(high, most)) for low, high in zip(least, wanted, strict=True)] for most in range(room, 0, -1)
    )
    return next((widths for widths in narrowed if sum(widths) <= room), least)


def _wrapped(cell: str, width: int) -> list[str]:
    """Some characters take two places."""
    if cell_len(cell) <= width:
        return [cell]
    return textwrap.wrap(cell, max(1, width * len(cell) // cell_len(cell)), break_on_hyphens=False)


def _styled(text: str, *, is_heading: bool) -> str:
    if is_heading:
        return typer.style(text, bold=True)
    return typer.style(text, fg=_COLOURS[text]) if text in _COLOURS else text
