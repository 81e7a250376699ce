"""The table of waiting jobs, by priority and then submission."""

from .arrays import Ints, sealed, spliced, zeros
from .model import Demand

ORDER, JOB, SHAPE, MINIMUM, PERCENT, NEED, UNITS = range(7)
"""NEED and UNITS describe the job's most particular lane, the likeliest to keep it waiting."""
NO_WAITERS = sealed(zeros(7, 0))


def row_of(table: Ints, demand: Demand, number: int) -> int:
    """Where the job stands in the table, or would."""
    start, stop = table[ORDER].searchsorted([-demand.priority, 1 - demand.priority])
    return int(start + table[JOB, start:stop].searchsorted(number))


def with_job(table: Ints, demand: Demand, number: int) -> Ints:
    lane = max(demand.lanes, key=lambda lane: (not lane.need.floats, len(lane.need.tags), lane.low))
    row = [-demand.priority, number, demand.shape, demand.minimum, demand.percentage, lane.need.key, lane.low]
    at = row_of(table, demand, number)
    return spliced(table, at, at, row)


def without_job(table: Ints, demand: Demand, number: int) -> Ints:
    at = row_of(table, demand, number)
    return spliced(table, at, at + 1)
