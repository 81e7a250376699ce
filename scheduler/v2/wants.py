"""The running lanes' turns in a round: whose want is next, how much it asks for, and who sits out."""

from collections.abc import Sequence

import numpy as np

from ..base.arrays import Ints, Mask, everything
from ..draft.job import DraftLane
from ..draft.running_table import JOB, LANE, NO_WANT
from ..model.demand import MAX_TASKS
from ..model.lanes import floating
from ..model.task import UNBOUNDED
from ..placing.acquire import acquire
from ..placing.place import Lack
from .draft import OrderedDraft
from .extras import Extras, order_of
from .one_queue import OneQueue
from .order import Asker
from .victims import AfterLoss, NewerAndWouldStopFirst

_STRIDE_PART = 8
"""A lane asks for no more than this part of what it has, so that it can't pass the others by much."""
_STRIDE_FACTOR = 4
"""After a failure it asks for so many times fewer. With each success that limit doubles again."""


class Wants:
    def __init__(self, draft: OrderedDraft, sitting_out: Sequence[int] = ()) -> None:
        self._draft = draft
        self._open: Mask | None = ~np.isin(self._ids(), sitting_out) if sitting_out else None
        """The rows of the running table that don't sit out. None for all."""
        self._strides: dict[DraftLane, int] = {}

    def _ids(self) -> Ints:
        """Unlike the rows, they are the same in the next entry."""
        table = self._draft.running.table
        numbers: Ints = table[JOB]
        return numbers * MAX_TASKS + table[LANE] % MAX_TASKS

    @property
    def some_sit_out(self) -> bool:
        return self._open is not None

    def sitting_out(self) -> list[int]:
        is_running: Mask = self._draft.running.held > 0
        return self._ids()[is_running & ~self._opened()].tolist()

    def reopen(self) -> None:
        self._open = None

    def _opened(self) -> Mask:
        """With the jobs that have started since the last failure."""
        rows, earlier = len(self._draft.running.wants), everything(0) if self._open is None else self._open
        return earlier if len(earlier) == rows else np.concatenate([earlier, everything(rows - len(earlier))])

    def first(self, below: int) -> DraftLane | None:
        """The first in the order, of the wants whose keys in their leaf are under `below`."""
        draft, wants = self._draft, self._draft.running.wants
        among = wants if self._open is None else np.where(self._opened(), wants, NO_WANT)
        if not len(among) or among.item(among.argmin()) >= below:
            return None
        return order_of(draft).first_want(among if below == NO_WANT else np.where(among < below, among, NO_WANT))

    def serve(self, lane: DraftLane, *, after_loss: bool) -> bool:
        """Returns whether the lane has grown. If not, it will ask for less, or it sits out."""
        draft = self._draft
        draft.budget.decide(draft, on_nodes=not lane.need.floats)
        # The first ask is for one unit, since most wants fail.
        limit = self._strides.get(lane, 1)
        units = min(limit, max(1, lane.units // _STRIDE_PART), lane.high - lane.units, draft.budget.affords(lane))
        asks = [(lane, units)]
        extras = Extras(draft, Asker(lane.job, asks, is_minimum=False))
        victims: list[AfterLoss] = []
        if after_loss and isinstance(order_of(draft), OneQueue):
            victims.append(AfterLoss(NewerAndWouldStopFirst(draft.quotas, lane.job), extras))
        if lack := acquire(draft, asks, [extras, *victims]):
            self._strides[lane] = max(1, units // _STRIDE_FACTOR)
            if units == 1:
                self._sit_out(lane, lack)
            return False
        self._strides[lane] = min(2 * limit, UNBOUNDED) if lane in self._strides else UNBOUNDED
        draft.budget.start(lane, units)
        for each in victims:
            draft.note_yielded(each.taken, lane.job)
        return True

    def _sit_out(self, lane: DraftLane, lack: Lack) -> None:
        """So do the later wants that compete for the same room, and have no donor that this one lacked."""
        draft = self._draft
        competing = lack.shortage.needs if lack.shortage and draft.is_by_tags_alone else ()
        alike = draft.running.with_needs([lane.need.key, *(floating(tags).key for tags in competing)])
        alike &= draft.running.wants != NO_WANT
        self._open = self._opened() & ~(alike & order_of(draft).no_better_off(lane, lack))
