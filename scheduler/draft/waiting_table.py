"""The table of waiting jobs, by priority and then submission."""

import numpy as np

from ..base.arrays import Ints, Mask, sealed, spliced, zeros
from ..model.demand import Age, Demand
from ..model.machine import GPU
from ..model.quantities import CPU, MEMORY

ORDER, JOB, SHAPE, MINIMUM, PERCENT, NEED, UNITS, AFTER_LOSS = range(8)
"""ORDER is the priority negated, and JOB the job's number.

NEED and UNITS describe the job's most particular lane, the likeliest to keep it waiting.
"""
LEAST = {CPU: 8, MEMORY: 9, GPU: 10}
"""The fields with the least of each resource that any of the job's workers asks for."""
TRAITS = 11
"""Where the fields described in `model/queues.py` begin, if there are any."""
NO_WAITING = sealed(zeros(TRAITS, 0))


def row_of(table: Ints, demand: Demand, number: int) -> int:
    """Where the job stands in the table, or would."""
    start, stop = table[ORDER].searchsorted([-demand.priority, 1 - demand.priority])
    return int(start + table[JOB, start:stop].searchsorted(number))


def several_lanes(table: Ints) -> Mask:
    """The jobs with a fixed lane and more besides. Lanes are placed one by one, so such a job may fit in less room."""
    return (table[MINIMUM] != table[UNITS]) & (table[NEED] < 0)


class WaitingTable:
    """A draft of the table. A job enters it only when it is read, so one that starts at once never does."""

    def __init__(self, table: Ints) -> None:
        self._table = table
        self._arrivals: dict[int, tuple[Demand, Age, list[int]]] = {}

    def add(self, demand: Demand, number: int, age: Age, traits: list[int]) -> None:
        self._arrivals[number] = demand, age, traits

    @property
    def is_empty(self) -> bool:
        return not (self._arrivals or self._table.size)

    def column(self, demand: Demand, number: int) -> Ints:
        """A table with this one job."""
        return self.table[:, [row_of(self.table, demand, number)]]

    def set_traits(self, traits: Ints) -> None:
        self._table = np.concatenate([self.table[:TRAITS], traits])

    def remove(self, demand: Demand, number: int) -> None:
        if self._arrivals.pop(number, None) is None:
            at = row_of(self._table, demand, number)
            self._table = spliced(self._table, at, at + 1)

    @property
    def table(self) -> Ints:
        while self._arrivals:
            number, (demand, age, traits) = self._arrivals.popitem()
            at = row_of(self._table, demand, number)
            self._table = spliced(self._table, at, at, column_of(demand, number, age) + traits)
        return sealed(self._table)


def column_of(demand: Demand, number: int, age: Age) -> list[int]:
    lane = max(demand.lanes, key=lambda lane: (not lane.need.floats, len(lane.need.tags), lane.low))
    requests = [dict(lane.need.resources) for lane in demand.lanes]
    least = [min([request.get(name, 0) for request in requests]) for name in LEAST]
    whole = -demand.priority, number, demand.shape, demand.minimum, demand.percentage
    return [*whole, lane.need.key, lane.low, age.after_loss, *least]
