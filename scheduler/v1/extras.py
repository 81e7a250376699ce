"""The first tier of donors: workers above their job's minimum."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from ..base.arrays import Ints, Mask, ints
from ..draft.cap import Cap
from ..draft.draft import Draft
from ..draft.job import Asks, DraftLane
from ..draft.keys import key_of
from ..draft.offer import Offer
from ..draft.quotas import Quotas
from ..draft.running_table import ANY_KEY, NEED, NO_GIVE, Key
from ..model.lanes import Need, floating
from ..model.queues import AMOUNTS
from ..nodes.tag_matching import Shortage
from ..placing.acquire import Loan, rivals
from ..placing.place import Lack
from .rights import OfMinimum, Rights


class Extras:
    """Those that `rights` allows, and in the asker's own queue only if their key comes at `bar` or after it."""

    def __init__(self, bar: Key, rights: Rights | None = None) -> None:
        self._bar, self._rights = bar, rights

    @classmethod
    def for_minimum(cls, draft: Draft, asks: Asks, rank: int) -> Extras:
        return cls((draft.job_order.minimum_key(rank), rank), draft.quotas and OfMinimum(draft.quotas, asks))

    def relieve(self, draft: Draft, lack: Lack) -> Lack | list[Loan]:
        checkpoint, rows = draft.checkpoint(), rivals(draft, lack)
        # Without queues the bar alone decides, and the running table applies it.
        rows, bar = (self._offered(draft, rows), ANY_KEY) if self._rights else (rows, self._bar)
        if lack.cap and draft.quotas:
            self._get_under_max(draft, draft.quotas, lack.cap, rows)
        elif lack.shortage:
            # Counting first spares a hopeless ask the work of taking and rolling back.
            givers, peers = draft.running.on_offer(rows, bar) if lack.shortage.peers > 1 else (1, 1)
            if peers < lack.shortage.peers:
                return lack._replace(have=lack.have + peers)
            self._free_peers(draft, lack.shortage, rows, givers)
        elif givers := draft.running.on_offer(rows, bar)[0]:
            self._clear_nodes(draft, lack, rows, givers)
        taken = draft.journal[checkpoint:]
        if not taken:
            return lack
        # Floating units find their own way back, by key. Between queues, another might be ahead of them.
        return [[(lane, change, spot)] for lane, change, spot in taken if spot or self._rights]

    def _get_under_max(self, draft: Draft, quotas: Quotas, cap: Cap, rows: Ints) -> None:
        """A queue's max is in the way, so units on any node will do."""
        name = quotas.tree.resources[cap.resource]
        self._take_in_order(draft, rows, cap.excess, len(rows), lambda need: dict(need.amounts)[name], nodes=None)

    def _free_peers(self, draft: Draft, shortage: Shortage, rows: Ints, givers: int) -> None:
        """Floating workers lack peers, so any peer on the nodes that suit them will do."""
        nodes = draft.room.mask(shortage.nodes)
        if shortage.nodes != draft.room.live and draft.elastic_units.table.size:
            useful = draft.running.table[NEED] > 0
            useful[draft.elastic_units.lanes_on(draft.running, nodes)] = True
            rows = rows[useful.take(rows)]
        self._take_in_order(draft, rows, shortage.peers, givers, lambda need: need.peers, nodes)

    def shed(self, draft: Draft) -> Cap | None:
        """Stop them until no queue is past a limit; or return the limit that they don't suffice for."""
        while (quotas := draft.quotas) and (cap := quotas.excess()):
            if isinstance(self.relieve(draft, Lack(floating(()), 0, 0, cap=cap)), Lack):
                return cap
        return None

    def _reach(self, draft: Draft, rows: Ints, keys: Ints, units: Ints | int = 1) -> Mask:
        """Which of these lanes may give so many units, the last of them at these keys."""
        running, rights = draft.running, self._rights
        late = running.reach(keys, rows, self._bar)
        if rights is None:
            return late
        leaves = running.leaves.take(rows)
        return (late | (leaves != rights.leaf)) & rights.may_take(leaves, running.traits[AMOUNTS:, rows], units)

    def _offered(self, draft: Draft, rows: Ints) -> Ints:
        """Those of these lanes that may give a unit now."""
        running = draft.running
        if len(rows := rows[running.gives.take(rows) != NO_GIVE]):
            rows = rows[self._reach(draft, rows, running.gives.take(rows))]
        return self._rights.in_order(running, rows) if self._rights and len(rows) else rows

    def _may_give(self, lane: DraftLane, units: int = 1) -> bool:
        job, left, rights = lane.job, lane.units - units, self._rights
        if left < lane.low:
            return False
        if rights:
            leaf = rights.quotas.leaf(lane)
            if not rights.may_take(ints([leaf]), rights.quotas.amounts([(lane, 1)]), units).item():
                return False
            if leaf != rights.leaf:
                return True
        return (key_of(lane, left), job.rank or 0) >= self._bar

    def _givers(self, draft: Draft, rows: Ints) -> Iterator[DraftLane]:
        """Again and again, the lane with the latest give in the queue that is first to give, until it declines."""
        if (rights := self._rights) is None:
            yield from _latest_gives(draft, rows, self._bar)
            return
        quotas = rights.quotas
        while len(rows):
            leaves = draft.running.leaves.take(rows)
            levels = rights.levels(leaves)
            tied: list[int] = leaves[levels == levels.max()].tolist()
            leaf = max(dict.fromkeys(tied), key=lambda leaf: quotas.priority(leaf, draft.clock))
            row: int = rows.item(np.where(leaves == leaf, draft.running.gives.take(rows), NO_GIVE).argmax())
            units = (lane := draft.lane_at(row)).units
            yield lane
            rows = self._offered(draft, rows if lane.units != units else rows[rows != row])

    def _take_in_order(
        self, draft: Draft, rows: Ints, missing: int, givers: int, size: Callable[[Need], int], nodes: Mask | None
    ) -> None:
        """Take units until their sizes add up to what is missing, no more than an even part at a time."""
        for lane in self._givers(draft, rows):
            units = max(1, missing // givers // size(lane.need))
            while units > 1 and not self._may_give(lane, units):
                units //= 2
            before = lane.units
            if lane.need.floats:
                draft.give(lane, -units)
            else:
                for _, spot in zip(range(units), lane.spots(draft.room, nodes), strict=False):
                    draft.take_spot(lane, spot)
            missing -= (before - lane.units) * size(lane.need)
            if missing <= 0:
                return

    def on_offer(self, draft: Draft, need: Need) -> Offer:
        return self._offer(draft, need, draft.running.rivals(()), alone=False)

    def _offer(self, draft: Draft, need: Need, rows: Ints, *, alone: bool) -> Offer:
        """The units of these lanes that may give way to a need; if `alone`, only where they might be enough."""
        running = draft.running
        lanes = np.bincount(rows, minlength=len(running.gives)) > 0
        offer = draft.elastic_units.extras(running, lanes, draft.room.could_hold(need), draft.job_order)
        if len((offer := offer.sufficient(draft.room, need) if alone else offer).lanes):
            offer = offer.only(self._reach(draft, offer.lanes, offer.keys, offer.behind + 1))
        if (rights := self._rights) and len(offer.lanes):
            offer = offer._replace(levels=rights.levels(running.leaves.take(offer.lanes)))
        return offer

    def take_from(self, draft: Draft, lane: DraftLane, node: int) -> bool:
        """Take one of a lane's units on a node, if it may give one."""
        if spot := self._may_give(lane) and lane.spot_on(draft.room, node):
            draft.take_spot(lane, spot)
        return bool(spot)

    def _clear_nodes(self, draft: Draft, lack: Lack, rivals: Ints, givers: int) -> None:
        """Fixed units lack room, so what is taken must be on one node together.

        No lane gives more than an even part at a time, so that the order of keys stays nearly true.
        """
        room, missing, given = draft.room, lack.want - lack.have, Counter[DraftLane]()
        part = max(1, missing // givers)
        for node, rows in self._offer(draft, lack.need, rivals, alone=True).clearings(room, lack.need):
            if missing <= 0 or given[draft.lane_at(rows[0])] >= part:
                return
            checkpoint, before = draft.checkpoint(), room.cap_at(node, lack.need)
            for lane in map(draft.lane_at, rows):
                if self.take_from(draft, lane, node) and (gained := room.cap_at(node, lack.need) - before):
                    missing -= gained
                    given.update(lane for lane, _, _ in draft.journal[checkpoint:])
                    break
            else:
                draft.roll_back(checkpoint)


def _latest_gives(draft: Draft, rows: Ints, bar: Key) -> Iterator[DraftLane]:
    """Again and again, the lane with the latest give from `bar` on, until it declines to give."""
    running = draft.running
    gives = running.gives.take(rows)
    while len(gives):
        row: int = rows.item(best := gives.argmax())
        if (gives.item(best), running.ranks[row]) < bar:
            return
        lane = draft.lane_at(row)
        units = lane.units
        # A give falls when another lane of its job gives first.
        fell = running.gives.item(row) != gives.item(best)
        if not fell:
            yield lane
        gives[best] = draft.running.gives.item(row) if fell or lane.units != units else NO_GIVE
