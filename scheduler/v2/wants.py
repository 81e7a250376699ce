"""Growing by extras: whose want is next, and whom one failure rules out."""

import numpy as np

from ..admitting.limits import under_the_same_limits
from ..base.arrays import where
from ..draft.job import DraftLane
from ..draft.running_table import NO_WANT
from ..model.lanes import floating
from ..model.machine import PEERS
from ..model.schedule import Cause
from ..model.task import Sizing
from ..placing.acquire import Donors, acquire
from ..placing.place import Lack
from .borrowed_items import BorrowedItems, may_stop_items
from .draft import OrderedDraft
from .extras import Extras, order_of
from .holds import acquire_minding_hold
from .one_queue import OneQueue
from .order import Asker
from .turns import Turns
from .victims import AfterLoss, NewerAndWouldStopFirst

_STRIDE_PART = 8
"""A lane asks for no more than this part of what it has, so that it can't pass the others by much."""


class Wants:
    def __init__(self, draft: OrderedDraft, turns: Turns) -> None:
        self._draft, self._turns = draft, turns

    def first(self, below: int) -> DraftLane | None:
        """The first in the order, of the wants whose keys in their leaf are under `below`."""
        draft, wants = self._draft, self._draft.running.wants
        among = np.where(self._turns.in_play(), wants, NO_WANT) if self._turns.some_sit_out else wants
        if not len(among) or among.item(among.argmin()) >= below:
            return None
        return order_of(draft).first_want(among if below == NO_WANT else np.where(among < below, among, NO_WANT))

    def serve(self, lane: DraftLane, *, after_loss: bool) -> bool:
        """Ask for more units, and return whether it got them. If not, it will ask for less, or it sits out."""
        draft = self._draft
        draft.budget.decide(draft, on_nodes=not lane.need.floats)
        limit = self._turns.stride(lane)
        units = min(limit, self._longest_stride(lane), lane.high - lane.units, draft.budget.affords(lane))
        asks = [(lane, units)]
        extras = Extras(draft, Asker(lane.job, asks, is_minimum=False))
        victims: list[AfterLoss] = []
        if after_loss and isinstance(order_of(draft), OneQueue):
            victims.append(AfterLoss(NewerAndWouldStopFirst(draft.quotas, lane.job), extras))
        # An extra gives held room back when its holder can start, but an item would not.
        book = acquire_minding_hold if lane.sizing is Sizing.ITEMS else acquire
        checkpoint, items = draft.checkpoint(), self._borrowed_items(lane, extras) if units == 1 else []
        if lack := book(draft, asks, [extras, *items, *victims]):
            self._turns.note_failure(lane, units)
            if units == 1:
                self._sit_out(lane, lack)
            return False
        self._turns.note_success(lane)
        draft.budget.start(lane, units)
        if items:
            draft.note_shed(checkpoint, Cause.PREEMPTED, by=lane.job)
        for each in victims:
            draft.note_yielded(each.taken, lane.job)
        return True

    def _borrowed_items(self, lane: DraftLane, extras: Extras) -> list[Donors]:
        quotas, may_preempt = self._draft.quotas, lane.job.demand.terms.may_preempt
        if quotas and may_preempt and may_stop_items(self._draft)[lane.row]:
            return [BorrowedItems(quotas, lane.job, extras)]
        return []

    def _longest_stride(self, lane: DraftLane) -> int:
        """Nobody could take back what an array has had too much, so it goes one by one unless it has no rival."""
        if lane.sizing is not Sizing.ITEMS:
            return max(1, lane.units // _STRIDE_PART)
        running = self._draft.running
        has_rivals = running.has_extras.any() or len(where(running.wants != NO_WANT)) > 1
        return 1 if has_rivals else max(1, self._draft.room.unbooked(PEERS))

    def _sit_out(self, lane: DraftLane, lack: Lack) -> None:
        """Have this lane sit out, with the later wants that compete for the same room and have no further donor."""
        draft = self._draft
        competing = lack.shortage.needs if lack.shortage and draft.is_by_tags_alone else ()
        alike = draft.running.with_needs([lane.need.key, *(floating(tags).key for tags in competing)])
        alike &= (draft.running.wants != NO_WANT) & under_the_same_limits(draft, [(lane, 1)], draft.running.traits)
        # Others may pass a hold that has kept this one off, or stop items that it could not.
        was_held_off = lane.sizing is Sizing.ITEMS and draft.quotas is not None and draft.quotas.set_aside is not None
        alike &= ~(may_stop_items(draft) | was_held_off)
        alike[lane.row] = True
        self._turns.sit_out(alike & order_of(draft).no_better_off(lane, lack))
