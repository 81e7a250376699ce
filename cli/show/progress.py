"""A line on a terminal that shows how far a long replay has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...replica.reducer import Step

_EVERY_SECONDS = 0.5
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
