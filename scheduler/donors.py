"""Getting units for a job from free room, and failing that from others: the one way that anything grows."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from .arrays import Ints
from .draft import Booking, Draft
from .line import NEED
from .matching import Shortage
from .model import floating
from .placement import Asks, Lack, place, retake
from .share import LaneShare


class Donors(Protocol):
    """A tier of workers that may be stopped for an ask."""

    whole_jobs: bool

    def relieve(self, draft: Draft, lack: Lack) -> Lack | None:
        """Take something that may help and return None, or return what is lacking even with their help."""
        ...


def acquire(draft: Draft, asks: Asks, tiers: Sequence[Donors]) -> Lack | None:
    """Book all of `asks`, taking from each tier only when the earlier ones can't help; or change nothing."""
    start = draft.checkpoint()
    loans: list[Sequence[Booking]] = []
    while (lack := place(draft, asks)) is not None:
        checkpoint = draft.checkpoint()
        remaining = lack
        for tier in tiers:
            if (remaining := tier.relieve(draft, lack)) is None:
                taken = draft.journal[checkpoint:]
                groups = [taken] if tier.whole_jobs else [[booking] for booking in taken]
                # Floating units alone find their own way back, by key.
                loans += [group for group in groups if any(spot for _, _, spot in group)]
                break
        else:
            draft.roll_back(start)
            return remaining
    for loan in reversed(loans):
        draft.cleared.update(spot.row for _, _, spot in loan if spot)
        _give_back(draft, loan)
    return None


def _give_back(draft: Draft, loan: Sequence[Booking]) -> None:
    """Return all of a loan if it wasn't needed."""
    checkpoint = draft.checkpoint()
    for lane, change, spot in loan:
        if spot is None:
            draft.give(lane, -change)
        if not (retake(draft, lane, spot) if spot else draft.room.shortage() is None):
            draft.roll_back(checkpoint)
            return


def _rivals(draft: Draft, lack: Lack) -> Ints:
    """The rows of the line whose workers might be in the way."""
    return draft.line.rivals([floating(tags).key for tags in lack.shortage.needs] if lack.shortage else ())


class Extras:
    """Workers above their job's minimum whose turn comes after `key`, or at it in a job from `rank` on."""

    whole_jobs = False

    def __init__(self, key: int, rank: int) -> None:
        self._bar = key, rank

    def relieve(self, draft: Draft, lack: Lack) -> Lack | None:
        checkpoint, rivals = draft.checkpoint(), _rivals(draft, lack)
        if lack.shortage is None:
            self._clear_nodes(draft, lack, rivals)
        else:
            # Counting first spares a hopeless ask the work of taking and rolling back.
            givers, peers = draft.line.on_offer(rivals, self._bar) if lack.shortage.peers > 1 else (1, 1)
            if peers < lack.shortage.peers:
                return lack._replace(have=lack.have + peers)
            self._free_peers(draft, lack.shortage, rivals, givers)
        return None if draft.checkpoint() > checkpoint else lack

    def _may_give(self, lane: LaneShare, units: int = 1) -> bool:
        share, left = lane.share, lane.units - units
        return left >= lane.low and (share.key(lane, left), share.rank or 0) >= self._bar

    def _free_peers(self, draft: Draft, shortage: Shortage, rivals: Ints, givers: int) -> None:
        missing, nodes = shortage.peers, draft.room.mask(shortage.nodes)
        if shortage.nodes != draft.room.live and draft.holdings.table.size:
            useful = draft.line.table[NEED] > 0
            useful[draft.holdings.lanes_on(draft.line, nodes)] = True
            rivals = rivals[useful.take(rivals)]
        for lane in draft.givers(rivals, self._bar):
            units = max(1, missing // givers // lane.need.peers)
            while units > 1 and not self._may_give(lane, units):
                units //= 2
            before = lane.units
            if lane.need.floats:
                draft.give(lane, -units)
            else:
                for _, spot in zip(range(units), lane.spots(draft.room, nodes), strict=False):
                    draft.take_spot(lane, spot)
            missing -= (before - lane.units) * lane.need.peers
            if missing <= 0:
                return

    def _clear_nodes(self, draft: Draft, lack: Lack, rivals: Ints) -> None:
        """No lane gives more than an even part at a time, so that the order of turns stays nearly true."""
        missing, given = lack.want - lack.have, Counter[LaneShare]()
        if not (givers := draft.line.on_offer(rivals, self._bar)[0]):
            return
        part = max(1, missing // givers)
        for node, rows in draft.holdings.clearings(draft.line, draft.room, draft.policy, lack.need, self._bar):
            if missing <= 0 or given[draft.lane_at(rows[0])] >= part:
                return
            checkpoint, before = draft.checkpoint(), draft.room.cap_at(node, lack.need)
            for lane in map(draft.lane_at, rows):
                if self._may_give(lane) and (spot := lane.spot_on(draft.room, node)):
                    draft.take_spot(lane, spot)
                    if gained := draft.room.cap_at(node, lack.need) - before:
                        missing -= gained
                        given.update(lane for lane, _, _ in draft.journal[checkpoint:])
                        break
            else:
                draft.roll_back(checkpoint)


class NewerJobs:
    """Whole jobs that started after `rank`, the newest first. Each gets its own turn to come back."""

    whole_jobs = True

    def __init__(self, rank: int) -> None:
        self._rank = rank

    def relieve(self, draft: Draft, lack: Lack) -> Lack | None:
        nodes = draft.room.mask(lack.shortage.nodes) if lack.shortage else draft.room.could_hold(lack.need)
        for row in draft.line.newer(_rivals(draft, lack), self._rank):
            lane = draft.lane_at(row)
            if lane.need.floats or next(lane.spots(draft.room, nodes), None):
                draft.strip(lane.share)
                return None
        return lack
