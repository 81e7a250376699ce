"""Tables with some columns for each running lane, which follow the lanes that a draft changes."""

from abc import ABC, abstractmethod

import numpy as np

from ..base.arrays import Ints, sealed
from .job import DraftLane
from .running_table import LANE, RunningTable, rank_of

LANE_ID = 0
"""The first row of every such table, by which it is sorted."""


class LaneTable(ABC):
    """A draft of a table. It catches up when it is read."""

    def __init__(self, table: Ints) -> None:
        self._table = table
        self._changed: dict[int, DraftLane] = {}
        self._rows: Ints | None = None

    @abstractmethod
    def _columns_of(self, lane_id: int, lane: DraftLane) -> Ints:
        """The columns that a running lane should have now."""

    def forget_rows(self) -> None:
        self._rows = None

    def note(self, lane_id: int, lane: DraftLane) -> None:
        self._changed[lane_id] = lane

    @property
    def is_empty(self) -> bool:
        """True only if it is surely empty. A change that has yet to be applied counts as a column."""
        return not (self._changed or self._table.size)

    @property
    def table(self) -> Ints:
        if self._changed:
            ids, old = sorted(self._changed), self._table
            starts, stops = old[LANE_ID].searchsorted(ids).tolist(), old[LANE_ID].searchsorted(ids, "right").tolist()
            parts = [old[:, : starts[0]]]
            for lane_id, stop, next_start in zip(ids, stops, [*starts[1:], None], strict=True):
                # A job that has stopped and started again has new ids for its lanes.
                if (lane := self._changed[lane_id]).job.rank == rank_of(lane_id):
                    parts.append(self._columns_of(lane_id, lane))
                parts.append(old[:, stop:next_start])
            self._table, self._rows = sealed(np.concatenate(parts, axis=1)), None
            self._changed.clear()
        return self._table

    def rows_in(self, running: RunningTable) -> Ints:
        """Each column's row in the running table. A lane is added before its columns, and rows shift only in edits."""
        ids = self.table[LANE_ID]
        if self._rows is None:
            starts = ids.searchsorted(running.table[LANE])
            self._rows = np.arange(len(starts)).repeat(np.append(starts[1:], len(ids))[: len(starts)] - starts)
        return self._rows

    def of_lanes(self, running: RunningTable, rows: Ints) -> tuple[Ints, Ints]:
        """The columns of these rows of the running table, and for each the index of its row among them."""
        table = self.table
        wanted: Ints = running.table[LANE].take(rows)
        ids: Ints = table[LANE_ID]
        starts: Ints = ids.searchsorted(wanted)
        counts: Ints = ids.searchsorted(wanted, "right") - starts
        owners = np.arange(len(rows)).repeat(counts)
        return table.take((starts + counts - counts.cumsum()).take(owners) + np.arange(len(owners)), axis=1), owners
