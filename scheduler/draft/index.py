"""The tables that an engine keeps in `Schedule.index`, so that an entry need not visit every job."""

from typing import cast

from attrs import field, frozen

from ..base.arrays import Ints
from ..model.schedule import Schedule
from .gpu_table import NO_GPUS
from .running_table import NO_LANES
from .task_table import NO_TASKS
from .unit_table import NO_UNITS
from .waiting_table import NO_WAITING


def _in_order(table: Ints) -> list[list[int]]:
    return table.T.tolist()


@frozen(kw_only=True)
class Index:
    """`restore` builds it again from the records, so no decision may depend on how it came to be."""

    running: Ints = field(default=NO_LANES, eq=_in_order)
    waiting: Ints = field(default=NO_WAITING, eq=_in_order)
    elastic_units: Ints = field(default=NO_UNITS, eq=_in_order)
    """Where the fixed lanes that can shrink have their units."""
    all_units: Ints = field(default=NO_UNITS, eq=_in_order)
    """Where every fixed lane has its units."""
    elastic_tasks: Ints = field(default=NO_TASKS, eq=_in_order)
    """Empty unless the engine orders the workers of several queues by it."""
    gpus: Ints = field(default=NO_GPUS, eq=_in_order)
    """Empty unless the engine works out promised starts from it."""


_EMPTY = Index()


def index_of(schedule: Schedule) -> Index:
    return cast("Index", schedule.index or _EMPTY)
