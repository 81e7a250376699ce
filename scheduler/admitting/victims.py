"""The tier of donors that stops whole jobs. A ground says which it may stop, and an engine in what order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Protocol

from ..base.arrays import Ints, Mask
from ..draft.draft import Draft
from ..draft.job import DraftJob, DraftLane, Spot
from ..draft.offer import Clearing, Offer
from ..model.lanes import Need
from ..placing.acquire import Loan, give_back, in_the_way, rivals, strip
from ..placing.place import Lack
from .grounds import Ground

_BELOW_EXTRAS = -2
"""The level of victims in an offer, so that every extra goes before them."""


class ExtrasOnNodes(Protocol):
    """The extras that the asker may take as well."""

    def on_offer(self, draft: Draft, need: Need) -> Offer: ...

    def take_from(self, draft: Draft, lane: DraftLane, node: int) -> bool:
        """Take one of a lane's units on a node, if it may give one."""
        ...


class Victims(ABC):
    """A tier of donors (`placing.acquire.Donors`) for one asker."""

    def __init__(self, ground: Ground, extras: ExtrasOnNodes) -> None:
        self.ground, self._extras = ground, extras
        self.taken: list[DraftJob] = []
        """Every job that was stripped, or lost desired units. Some may have been given back."""

    @abstractmethod
    def keys(self, draft: Draft) -> Ints:
        """A key for each row of the running table. The highest goes first, and of equals the newest."""

    def clearings(self, draft: Draft, offer: Offer, need: Need) -> Iterable[Clearing]:
        """The nodes on which to make room, the best first."""
        return offer.clearings(draft.room, need)

    def batch(self, lack: Lack) -> int:
        """How many nodes to clear, or how many jobs to stop where any node will do, before looking anew."""
        return 1

    def candidates(self, draft: Draft) -> Mask:
        return self.ground.candidates(draft)

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        if not self.ground.may_end(lack) or not (allowed := self.candidates(draft)).any():
            return lack
        keys = self.keys(draft)
        if lack.cap is None and lack.shortage is None:
            return self._clear_nodes(draft, lack, allowed, keys) or lack
        rows = rivals(draft, lack)
        rows = rows[allowed.take(rows)]
        least_protected_first = rows[(-keys.take(rows)).argsort(kind="stable")]
        jobs = in_the_way(draft, lack, least_protected_first)
        loans = [self.strip(draft, job) for job in islice(jobs, 1)]
        loans += [self.strip(draft, job) for job in islice(jobs, self.batch(lack) - 1) if self.may_stop(draft, job)]
        return loans or lack

    def strip(self, draft: Draft, job: DraftJob) -> Loan:
        self.taken.append(job)
        return strip(draft, job)

    def _shed(self, draft: Draft, lane: DraftLane, spot: Spot) -> Loan:
        """Take one desired unit, without which its job runs on."""
        checkpoint = draft.checkpoint()
        self.taken.append(lane.job)
        draft.take_spot(lane, spot)
        return draft.journal[checkpoint:]

    def _clear_nodes(self, draft: Draft, lack: Lack, allowed: Mask, keys: Ints) -> list[Loan]:
        """Make room for fixed units. Extras that were of no use alone may help beside victims, and go before them."""
        room, need, nodes = draft.room, lack.need, draft.room.could_hold(lack.need)
        extras = self._extras.on_offer(draft, need)
        victims = self.ground.while_allowed(draft, draft.all_units.units(draft.running, allowed, nodes, keys))
        offer = extras.beside(victims._replace(levels=victims.levels + _BELOW_EXTRAS))
        if offer.most_units(room, need, nodes) < lack.want:
            return []
        cleared = filter(None, (self._clear(draft, clearing, need) for clearing in self.clearings(draft, offer, need)))
        return [loan for loans in islice(cleared, self.batch(lack)) for loan in loans]

    def _clear(self, draft: Draft, clearing: Clearing, need: Need) -> list[Loan]:
        """Make room for one more unit on a node, or change nothing."""
        room, node = draft.room, clearing.node
        start, before, loans = draft.checkpoint(), room.cap_at(node, need), list[Loan]()
        for lane in map(draft.lane_at, clearing.lanes):
            checkpoint = draft.checkpoint()
            if self._extras.take_from(draft, lane, node):
                loans.append(draft.journal[checkpoint:])
            elif (spot := lane.spot_on(room, node)) and self.may_take(draft, lane):
                loans.append(self._shed(draft, lane, spot) if lane.desired else self.strip(draft, lane.job))
            if room.cap_at(node, need) > before:
                return loans
        draft.roll_back(start)
        return []

    def may_take(self, draft: Draft, lane: DraftLane) -> bool:
        """Whether it may still take from this lane, now that others have gone."""
        return self.may_stop(draft, lane.job)

    def may_stop(self, draft: Draft, job: DraftJob) -> bool:
        rows = slice(job.row, (job.row or 0) + len(job.lanes))
        return bool(self.ground.allowed(draft.running, draft.running.table[:, rows]).any())


def only_the_needed(
    draft: Draft,
    stopped: list[DraftJob],
    start: int,
    book: Callable[[], Lack | None],
    protection: Callable[[DraftJob], tuple[int, ...]],
) -> list[DraftJob]:
    """Give back the victims that the asker can do without, and return the others.

    The asker has spread over all the room that was made since `start`, and may fit in less if it is booked anew. Those
    with the highest `protection` are the first to be spared.
    """

    def fits() -> bool:
        checkpoint = draft.checkpoint()
        lack = book()
        draft.roll_back(checkpoint)
        return lack is None

    if len(stopped) < 2:
        return stopped
    first_way = draft.journal[start:]
    draft.roll_back(start)
    loans = {job: strip(draft, job) for job in stopped}
    for job in sorted(stopped, key=protection, reverse=True):
        checkpoint = draft.checkpoint()
        give_back(draft, loans[job])
        if not fits():
            draft.roll_back(checkpoint)
    needed = [job for job in stopped if job.is_short]
    if len(needed) == len(stopped) or book() is not None:
        draft.roll_back(start)
        draft.redo(first_way)
        return stopped
    return needed
