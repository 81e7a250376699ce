"""The tables that this engine keeps in `Schedule.index`, so that an entry need not visit every job."""

from typing import cast

from attrs import field, frozen

from ..base.arrays import Ints
from ..model.schedule import Schedule
from .running_table import NO_LANES
from .unit_table import NO_UNITS
from .waiting_table import NO_WAITING


def _in_order(table: Ints) -> list[list[int]]:
    return table.T.tolist()


def _in_any_order(table: Ints) -> list[list[int]]:
    return sorted(_in_order(table))


@frozen(kw_only=True)
class Index:
    """`restore` builds it again from the records, so no decision may depend on how it came to be."""

    running: Ints = field(default=NO_LANES, eq=_in_order)
    waiting: Ints = field(default=NO_WAITING, eq=_in_order)
    elastic_units: Ints = field(default=NO_UNITS, eq=_in_any_order)
    """Where the fixed lanes that can shrink have their units."""
    all_units: Ints = field(default=NO_UNITS, eq=_in_any_order)
    """Where every fixed lane has its units. Only preemption needs it, so it is empty until there are queues."""


_EMPTY = Index()


def index_of(schedule: Schedule) -> Index:
    return cast("Index", schedule.index or _EMPTY)
