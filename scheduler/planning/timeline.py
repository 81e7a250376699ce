"""Amounts that change over time, stored as runs: cost follows the changes, and not the length of the window."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from operator import add, sub
from typing import NamedTuple

Vector = tuple[int, ...]


class Run(NamedTuple):
    start: int
    end: int
    """In ms, and not part of the run."""
    amounts: Vector


class TooCostly(Exception):
    """Planning has used up its allowance of steps."""


class Effort:
    """Counts steps and not time, so that every node gives up on the same requests."""

    def __init__(self, steps: int) -> None:
        self._left = steps

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooCostly


class Timeline:
    """The sum of some runs within a window, and zero where there is none."""

    def __init__(self, start: int, end: int, width: int, effort: Effort, runs: Iterable[Run] = ()) -> None:
        self.start, self.end, self._effort = start, end, effort
        zero = (0,) * width
        changes: dict[int, Vector] = {start: zero}
        for first, last, amounts in runs:
            effort.spend(1)
            if first < end and last > start:
                first = max(first, start)
                changes[first] = tuple(map(add, changes.get(first, zero), amounts))
                changes[last] = tuple(map(sub, changes.get(last, zero), amounts))
        self._times = sorted(time for time in changes if time < end)
        self._values: list[Vector] = []
        for time in self._times:
            self._values.append(tuple(map(add, self._values[-1] if self._values else zero, changes[time])))

    def runs(self, start: int, end: int) -> Iterator[Run]:
        """The pieces that cover an interval, cut to it."""
        first, stop = bisect_right(self._times, start) - 1, bisect_left(self._times, end)
        self._effort.spend(stop - first)
        for index in range(first, stop):
            yield Run(max(self._times[index], start), min(self._end_of(index), end), self._values[index])

    def run_at(self, time: int) -> Run:
        index = bisect_right(self._times, time) - 1
        return Run(self._times[index], self._end_of(index), self._values[index])

    def combine(self, run: Run, operator: Callable[[int, int], int]) -> None:
        start, end = max(run.start, self.start), min(run.end, self.end)
        if start < end:
            first, stop = self._split(start), self._split(end)
            self._effort.spend(stop - first)
            self._values[first:stop] = [tuple(map(operator, value, run.amounts)) for value in self._values[first:stop]]

    def merged(self) -> list[Run]:
        """The runs that are not zero, with equal neighbours joined."""
        runs: list[Run] = []
        for run in self.runs(self.start, self.end):
            if runs and (runs[-1].end, runs[-1].amounts) == (run.start, run.amounts):
                runs[-1] = runs[-1]._replace(end=run.end)
            elif any(run.amounts):
                runs.append(run)
        return runs

    def _end_of(self, index: int) -> int:
        return self._times[index + 1] if index + 1 < len(self._times) else self.end

    def _split(self, time: int) -> int:
        index = bisect_left(self._times, time)
        if time < self.end and self._times[index : index + 1] != [time]:
            self._times.insert(index, time)
            self._values.insert(index, self._values[index - 1])
        return index
