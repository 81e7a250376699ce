"""A line that shows how far a long replay, or an array, has come."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from .terminal import complain, plain

if TYPE_CHECKING:
    from ...replica.reducer import Step

_EVERY_SECONDS = 0.5
_IN_A_PIPE_SECONDS = 10
_CLEAR = "\r\x1b[K"


def with_progress(steps: Iterable[Step]) -> Iterable[Step]:
    return _shown(steps) if sys.stderr.isatty() else steps


def _shown(steps: Iterable[Step]) -> Iterator[Step]:
    from ...scheduler.model.quantities import format_time

    began = shown = time.monotonic()
    try:
        for count, step in enumerate(steps):
            if (now := time.monotonic()) > shown + _EVERY_SECONDS:
                where = f"offset {step.entry.offset:,}, of {format_time(step.entry.time)}"
                # The cursor goes back to the start, so that other output writes over the line.
                print(
                    f"{_CLEAR}at {where}; {count / (now - began):,.0f} a second\r", end="", file=sys.stderr, flush=True
                )
                shown = now
            yield step
    finally:
        if shown > began:
            print(_CLEAR, end="", file=sys.stderr, flush=True)


class ProgressLine:
    """On a terminal it is written over. In a pipe each version is a line of its own, and so comes seldom."""

    def __init__(self) -> None:
        self._is_on_terminal, self._shown = sys.stderr.isatty(), ""
        self.interval = _EVERY_SECONDS if self._is_on_terminal else _IN_A_PIPE_SECONDS

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_on_terminal and self._shown:
            print(f"{_CLEAR}peerfold: {plain(self._shown)}", file=sys.stderr, flush=True)

    def show(self, text: str) -> None:
        if self._is_on_terminal:
            # A line that wraps could not be written over.
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(f"{_CLEAR}{plain(text)[: width - 1]}\r", end="", file=sys.stderr, flush=True)
        elif text != self._shown:
            complain(text)
        self._shown = text
