"""The running lanes' turns in a round: who sits out, and how much each asks for.

A lane *sits out* once an ask for a single unit has failed, and asks no more until the turns are reopened.
"""

from collections.abc import Sequence

import numpy as np

from ..base.arrays import Ints, Mask, everything
from ..draft.draft import Draft
from ..draft.job import DraftLane
from ..draft.running_table import JOB, LANE
from ..model.demand import MAX_TASKS
from ..model.task import UNBOUNDED

_STRIDE_FACTOR = 4
"""After a failure a lane asks for so many times fewer. With each success that limit doubles again."""


class Turns:
    def __init__(self, draft: Draft, sitting_out: Sequence[int] = ()) -> None:
        self._draft = draft
        self._in_play: Mask | None = ~np.isin(self._ids(), sitting_out) if sitting_out else None
        """The rows of the running table that don't sit out. None for all."""
        self._strides: dict[DraftLane, int] = {}

    def _ids(self) -> Ints:
        """A number for each running lane, which unlike its row is the same in the next entry."""
        table = self._draft.running.table
        numbers: Ints = table[JOB]
        return numbers * MAX_TASKS + table[LANE] % MAX_TASKS

    @property
    def some_sit_out(self) -> bool:
        return self._in_play is not None

    def sitting_out(self) -> list[int]:
        is_running: Mask = self._draft.running.held > 0
        return self._ids()[is_running & ~self.in_play()].tolist()

    def reopen(self) -> None:
        self._in_play = None

    def in_play(self) -> Mask:
        """The rows that don't sit out, which include those of jobs that have started since the last failure."""
        rows, earlier = len(self._draft.running.wants), everything(0) if self._in_play is None else self._in_play
        return earlier if len(earlier) == rows else np.concatenate([earlier, everything(rows - len(earlier))])

    def sit_out(self, rows: Mask) -> None:
        self._in_play = self.in_play() & ~rows

    def stride(self, lane: DraftLane) -> int:
        """The most units to ask for. The first ask is for one, since most fail."""
        return self._strides.get(lane, 1)

    def note_failure(self, lane: DraftLane, units: int) -> None:
        self._strides[lane] = max(1, units // _STRIDE_FACTOR)

    def note_success(self, lane: DraftLane) -> None:
        self._strides[lane] = min(2 * self._strides.get(lane, UNBOUNDED), UNBOUNDED)
