"""Counting units against the room and the quotas, with a journal by which that can be undone."""

from collections.abc import Sequence

from ..model.schedule import Schedule
from ..nodes.room import Room
from .job import NEW, DraftJob, DraftLane, Spot
from .quotas import Quotas

Booking = tuple[DraftLane, int, Spot | None]
"""One entry of the journal: a lane, its change in units, and for a fixed lane the spot."""


class Bookings:
    """The part of a draft that can be rolled back to a checkpoint."""

    def __init__(self, schedule: Schedule) -> None:
        self.room = Room(schedule.fleet)
        self.quotas = schedule.queue_state and Quotas(schedule.queue_state, self.room)
        """None in a cluster that is not shared between queues."""
        self.journal: list[Booking] = []
        self._rebooked: list[DraftLane] = []
        """The lanes with bookings that the tables don't show yet."""

    def give(self, lane: DraftLane, units: int) -> None:
        """Grant units to a floating lane, or take them if negative. The peers may be overbooked."""
        self._record(lane, units, None)

    def give_spot(self, lane: DraftLane, spot: Spot) -> None:
        self._record(lane, 1, spot)

    def take_spot(self, lane: DraftLane, spot: Spot) -> None:
        self._record(lane, -1, spot)

    def strip(self, job: DraftJob) -> None:
        """Take all that a job has."""
        for lane in job.lanes:
            if lane.need.floats:
                self.give(lane, -lane.units)
            else:
                for spot in list(lane.spots(self.room)):
                    self.take_spot(lane, spot)

    def checkpoint(self) -> int:
        return len(self.journal)

    def roll_back(self, checkpoint: int) -> None:
        while len(self.journal) > checkpoint:
            lane, change, spot = self.journal.pop()
            self._book(lane, -change, spot)

    def redo(self, bookings: Sequence[Booking]) -> None:
        """Make again what was rolled back, from the very state to which it was rolled back."""
        for booking in bookings:
            self._record(*booking)

    def _record(self, lane: DraftLane, change: int, spot: Spot | None) -> None:
        self.journal.append((lane, change, spot))
        self._book(lane, change, spot)

    def _book(self, lane: DraftLane, change: int, spot: Spot | None) -> None:
        lane.units += change
        self._rebooked.append(lane)
        if self.quotas:
            self.quotas.charge(lane, change)
        if spot is None:
            self.room.book_floating(lane.need.tags, change)
            return
        self.room.book_fixed(spot.row, lane.need, spot.devices, change)
        lane.moved = True
        if spot.slot != NEW and change > 0:
            del lane.dropped[spot.slot]
        elif spot.slot != NEW:
            lane.dropped[spot.slot] = spot
        elif change > 0:
            lane.added.append(spot)
        else:
            del lane.added[next(i for i in reversed(range(len(lane.added))) if lane.added[i] == spot)]

    def charge(self, job: DraftJob, sign: int) -> None:
        """Count all that a job holds towards its queue's usage, or with a sign of -1 no longer."""
        if self.quotas:
            for lane in job.lanes:
                self.quotas.charge(lane, sign * lane.units)
