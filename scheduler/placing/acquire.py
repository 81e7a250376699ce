"""Getting units for a job from free room, and failing that from others: the one way that anything grows."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Protocol

from ..base.arrays import Ints
from ..draft.bookings import Booking
from ..draft.draft import Draft
from ..draft.job import Asks, DraftJob
from ..model.lanes import floating
from ..model.queues import AMOUNTS, USER
from ..model.task import Sizing
from .place import Lack, place, retake

Loan = Sequence[Booking]
"""Bookings that are given back together or not at all. Only desired units may be given back in part."""


class Donors(Protocol):
    """A tier of workers that may be stopped for an ask."""

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        """Take something that may help, or return what is lacking even with their help.

        The loans are that part of what was taken which would not find its own way back.
        """
        ...


def acquire(draft: Draft, asks: Asks, tiers: Sequence[Donors]) -> Lack | None:
    """Book all of `asks`, taking from each tier only when the earlier ones can't help; or change nothing."""
    start = draft.checkpoint()
    loans: list[Loan] = []
    while (lack := place(draft, asks)) is not None:
        relief: Lack | list[Loan] = lack
        for tier in tiers:
            if not isinstance(relief := tier.relieve(draft, lack), Lack):
                loans += relief
                break
        if isinstance(relief, Lack):
            draft.roll_back(start)
            return relief
    for loan in reversed(loans):
        draft.changed.cleared.update(spot.row for _, _, spot in loan if spot)
        give_back(draft, loan)
    return None


def give_back(draft: Draft, loan: Loan) -> None:
    """Return all of a loan if it wasn't needed. Desired units are returned as far as they still fit."""
    checkpoint, desired = draft.checkpoint(), list[Booking]()
    for lane, change, spot in loan:
        if lane.sizing is not Sizing.ELASTIC:
            desired.append((lane, change, spot))
        elif not (retake(draft, lane, spot) if spot else place(draft, [(lane, -change)]) is None):
            draft.roll_back(checkpoint)
            return
    # A lane's minimum comes before another lane's desired units, and a low slot before a high one.
    left = [_give_back_some(draft, booking, up_to=booking[0].low) for booking in reversed(desired)]
    if any(lane.units < lane.low for lane, _, _ in desired):
        draft.roll_back(checkpoint)
        return
    for booking in left:
        _give_back_some(draft, booking, up_to=booking[0].high)


def _give_back_some(draft: Draft, booking: Booking, *, up_to: int) -> Booking:
    """Give back as many units as fit, until the lane has `up_to`. Returns what is left of the booking."""
    lane, change, spot = booking
    if (most := min(-change, up_to - lane.units)) <= 0:
        return booking
    if spot:
        return lane, change + retake(draft, lane, spot), spot

    def is_too_many(units: int) -> bool:
        checkpoint = draft.checkpoint()
        lack = place(draft, [(lane, units)])
        draft.roll_back(checkpoint)
        return lack is not None

    draft.give(lane, fitting := bisect_left(range(1, most + 1), True, key=is_too_many))
    return lane, change + fitting, None


def strip(draft: Draft, job: DraftJob) -> Loan:
    """Take all that a job has, in a way that `give_back` can undo."""
    checkpoint = draft.checkpoint()
    draft.strip(job)
    return draft.journal[checkpoint:]


def rivals(draft: Draft, lack: Lack) -> Ints:
    """The rows of the running table whose workers might be in the way, newest first."""
    running = draft.running
    if lack.cap and (quotas := draft.quotas):
        capped = quotas.tree.under(lack.cap.queue).take(running.leaves)
        if lack.cap.user is not None:
            capped &= running.traits[USER] == lack.cap.user
        return (capped & (running.traits[AMOUNTS + lack.cap.resource] > 0)).nonzero()[0][::-1]
    return running.rivals([floating(tags).key for tags in lack.shortage.needs] if lack.shortage else ())


def in_the_way(draft: Draft, lack: Lack, rows: Ints) -> Iterator[DraftJob]:
    """Those of these rivals' jobs that have a worker where it matters."""
    room = draft.room
    nodes = None if lack.cap else room.mask(lack.shortage.nodes) if lack.shortage else room.could_hold(lack.need)
    for lane in map(draft.lane_at, map(int, rows)):
        if lane.units and (lane.need.floats or next(lane.spots(room, nodes), None)):
            yield lane.job
