"""Amounts over time, stacked: one chart for each resource."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ...client.notes import natural
from ...replica.state import Replica
from ...scheduler.model.machine import PEERS
from ...scheduler.model.quantities import format_quantity
from .scene import Table

_MOST_STRETCHES, _MOST_SERIES = 240, 8
_OTHERS = "all others"

Jump = tuple[int, int]
"""A time, and by how much an amount changes then."""


class Charts:
    def __init__(self, start: int, end: int) -> None:
        self._start, self._end = start, max(end, start + 1)
        self._jumps: dict[str, dict[str, list[Jump]]] = defaultdict(lambda: defaultdict(list))

    def add(self, series: str, time: int, amounts: Mapping[str, int], sign: int = 1) -> None:
        """From this time on, the series has so much more or less."""
        for resource, amount in amounts.items():
            self._jumps[resource][series].append((min(max(time, self._start), self._end) - self._start, sign * amount))

    def described(self, replica: Replica) -> list[Table]:
        """Each is drawn against what this cluster has."""
        capacity = replica.schedule.fleet.capacity()
        resources = sorted(self._jumps, key=lambda resource: (resource == PEERS, resource))
        charts = (self._chart(resource, capacity.get(resource, 0)) for resource in resources)
        return [chart for chart in charts if chart["series"]]

    def _chart(self, resource: str, capacity: int) -> Table:
        """It is exact while there are few jumps. With more, each stretch has its mean."""
        by_series, length = self._jumps[resource], self._end - self._start
        times, totals = _levels([jump for jumps in by_series.values() for jump in jumps], length)
        edges = times if len(times) <= _MOST_STRETCHES else np.linspace(0, length, _MOST_STRETCHES + 1)
        means = {name: _means(jumps, edges) for name, jumps in by_series.items()}
        largest = sorted((name for name in means if means[name].any()), key=lambda name: -means[name] @ np.diff(edges))
        shown = {name: means[name] for name in sorted(largest[:_MOST_SERIES], key=natural)}
        if others := largest[_MOST_SERIES:]:
            shown[_OTHERS] = np.sum([means[name] for name in others], axis=0)
        peak = round(totals[:-1].max())
        return {
            "resource": resource,
            "start": self._start,
            "edges": edges.tolist(),
            "top": max(peak, capacity),
            "peak": format_quantity(resource, peak),
            "capacity": format_quantity(resource, capacity),
            "series": [{"name": name, "values": values.round(1).tolist()} for name, values in shown.items()],
        }


def _levels(jumps: Sequence[Jump], length: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The distinct times from 0 to the length, and the amount from each of them on."""
    table = np.array([(0, 0), *jumps, (length, 0)], dtype=np.float64)
    times, places = np.unique(table[:, 0], return_inverse=True)
    return times, np.cumsum(np.bincount(places, weights=table[:, 1]), dtype=np.float64)


def _means(jumps: Sequence[Jump], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    times, levels = _levels(jumps, edges[-1])
    areas = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times))])
    return np.diff(np.interp(edges, times, areas)) / np.diff(edges)
