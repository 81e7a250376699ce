"""Making room for fixed units, for which all that gives way must be on one node together."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..base.arrays import LOWEST, Ints, Mask, counts_by, everything, ints, marked, sums_by, where, zeros
from ..draft.draft import Draft
from ..draft.job import DraftLane
from ..draft.offer import AMOUNTS, COUNT, PEERS, ByNode, Clearing, Holdings, Offer
from ..draft.running_table import NEED
from ..model.lanes import Need
from ..model.machine import GPU, MAX_NODE_PEERS, WHOLE
from ..model.schedule import Column
from ..model.task import Placement
from ..placing.place import Lack
from .order import ONE_BY_ONE, Asker, Givers, next_to_give

_LAST_FEW = 96
"""So many holdings, of the lanes that come last in the order, are searched before the rest."""


def stop_one_on(draft: Draft, lane: DraftLane, node: int) -> bool:
    """Stop one of a lane's units there, if it has any: a new one before a high slot."""
    spots = lane.spots_on(draft.room, node)
    if lane.need.gpu % WHOLE:
        # The emptiest GPU is the nearest to holding something larger. What fits must not depend on the slots.
        free = draft.room.devices_at(node)
        spots = iter(sorted(spots, key=lambda spot: (-free[spot.devices[0]], spot.devices)))
    if closed := draft.room.closed_gpus.get(node):
        # Nobody else can have a closed GPU, so the workers on those go last.
        spots = iter(sorted(spots, key=lambda spot: sum(device in closed for device in spot.devices)))
    if spot := next(spots, None):
        draft.take_spot(lane, spot)
    return spot is not None


def holdings_of(draft: Draft, rows: Ints, nodes: Mask) -> Holdings:
    """What these lanes have on these nodes, counting on each node no more units than the lane has extras."""
    running = draft.running
    holdings = draft.elastic_units.holdings(running, rows, nodes)
    holdings.table[COUNT] = np.minimum(holdings.table[COUNT], running.extras(holdings.lanes))
    return holdings


def allowed_of(givers: Givers, offer: Offer) -> Offer:
    """The units that may give way, with their places in the order."""
    allowed, levels, keys = givers.places(offer.lanes, offer.behind)
    return offer._replace(levels=levels, keys=keys).only(allowed)


class Shortfall:
    """What each node lacks for one unit more than it has room for, and which holdings could make up for that."""

    def __init__(self, draft: Draft, need: Need, holdings: Holdings) -> None:
        room, open_peers = draft.room, draft.room.columns[Column.OPEN]
        self.caps = room.caps(need, open_peers)
        self._room = room
        units = self.caps + 1
        self._wanted: dict[int, int] = {PEERS: need.peers}
        self.lacking: dict[int, Ints] = {PEERS: units * need.peers - open_peers}
        """By row of the holdings' table, which gains a row for each resource that it does not have."""
        for name, amount in need.resources:
            if (row := AMOUNTS.get(name)) is None:
                row, holdings = len(holdings.table), _with_resource(draft, holdings, name)
            lacking: Ints = units * amount - room.free[name]
            if name == GPU:
                # The free parts of several GPUs may add up to enough, and still be of no use.
                lacking = np.maximum(lacking, room.caps_by(GPU, amount) < units)
            self.lacking[row], self._wanted[row] = lacking, amount
        table, enough = holdings.table, everything(room.size)
        for row, lacking in self.lacking.items():
            if lacking.max() > 0:
                enough &= sums_by(holdings.nodes, table[row] * table[COUNT], room.size) >= lacking
        self.hopeful = holdings.only(enough.take(holdings.nodes))
        """The holdings on the nodes where all of them together might be enough."""

    def of_use(self, hopeful: Holdings) -> Offer:
        """Of each of these holdings, as many units as would free a whole ask's worth of something that is lacking."""
        table, most = hopeful.table, zeros(len(hopeful.lanes))
        for row, lacking in self.lacking.items():
            amounts: Ints = table[row]
            enough = -(-self._wanted[row] // np.maximum(amounts, 1))
            if row == AMOUNTS[GPU]:
                # Parts of GPUs may be on any devices, and whole ones may be closed, so any number may have to go.
                enough[(amounts % WHOLE > 0) | self._room.with_closed_gpus().take(hopeful.nodes)] = MAX_NODE_PEERS
            most = np.maximum(most, enough * ((amounts > 0) & (lacking.take(hopeful.nodes) > 0)))
        return hopeful.one_by_one(np.minimum(table[COUNT], most))

    def most_gained(self) -> Ints:
        """For each hopeful holding, at most how many of the need would fit in the place of one of its units."""
        table = self.hopeful.table
        return np.maximum.reduce([-(-table[row] // wanted) for row, wanted in self._wanted.items()])


def _with_resource(draft: Draft, holdings: Holdings, name: str) -> Holdings:
    _, examples, kinds = np.unique(
        draft.running.table[NEED].take(holdings.lanes), return_index=True, return_inverse=True
    )
    amounts = [dict(draft.lane_at(row).need.resources).get(name, 0) for row in holdings.lanes.take(examples).tolist()]
    return holdings._replace(table=np.vstack([holdings.table, ints(amounts).take(kinds)]))


def clear_nodes(draft: Draft, givers: Givers, asker: Asker, lack: Lack) -> None:
    """Stop extras so that at least one more unit has room, if that can be done."""
    room, running, need = draft.room, draft.running, lack.need
    rows = givers.offered(running.with_fixed_extras())
    if not len(rows) or not (nodes := room.could_hold(need)).any():
        return
    clear = _clear_one if lack.want <= ONE_BY_ONE else _clear_many
    for zone in _zones(draft, asker, need):
        shortfall = Shortfall(draft, need, holdings_of(draft, rows, nodes & zone))
        if len(shortfall.hopeful.lanes) and clear(_Search(draft, givers, asker, lack, shortfall)):
            return


def _zones(draft: Draft, asker: Asker, need: Need) -> Iterator[Mask]:
    """Where to look, in turn. A job that needs one zone looks in its own, or else first where it lacks the least."""
    room, job = draft.room, asker.job
    if not job.demand.placement.needs_one_zone or len(room.zones) < 2:
        yield everything(room.size)
        return
    zone_of = room.columns[Column.ZONE]
    own = set[int](np.unique(zone_of.take(np.concatenate([lane.rows() for lane in job.lanes]))).tolist())
    fitting = sums_by(zone_of, room.caps(need, room.columns[Column.OPEN]), int(zone_of.max()) + 1)
    zones = [zone for zone in room.zones_in_join_order() if zone in own or not own]
    yield from map(room.in_zone, sorted(zones, key=lambda zone: -fitting.item(zone)))


class _Search(NamedTuple):
    draft: Draft
    givers: Givers
    asker: Asker
    lack: Lack
    shortfall: Shortfall

    def ways(self, hopeful: Holdings) -> tuple[ByNode, Ints] | None:
        """These extras by node, and each way in which they might make room, the best first."""
        offer = allowed_of(self.givers, self.shortfall.of_use(hopeful))
        if not len(offer.lanes) or not (by_node := offer.by_node(self.shortfall.lacking)).enough.any():
            return None
        return by_node, _best_first(self.draft, self.asker, self.lack.need, by_node, self.shortfall.caps)


def _clear_one(search: _Search) -> bool:
    """Clear the best node. It nearly always needs only the last few lanes in the order, so those are searched first."""
    hopeful = search.shortfall.hopeful
    if len(hopeful.lanes) > 4 * _LAST_FEW:
        rows = where(marked(hopeful.lanes, len(search.draft.running.held)))
        levels = search.givers.places(rows, zeros(len(rows))).levels.take(rows.searchsorted(hopeful.lanes))
        floor: int = np.partition(levels, -_LAST_FEW).item(-_LAST_FEW)
        if _clear_best(search, hopeful.only(levels > floor), floor):
            return True
    return _clear_best(search, hopeful, LOWEST)


def _clear_best(search: _Search, hopeful: Holdings, floor: int) -> bool:
    if not (found := search.ways(hopeful)):
        return False
    by_node, ways = found
    ways = ways[by_node.offer.levels.take(ways) > floor]
    return any(_gain(search.draft, by_node.way(last), search.lack.need) for last in map(int, ways))


def _clear_many(search: _Search) -> bool:
    """Clear the best node and then the next best, as far as the last extras in the order go that the ask might take."""
    if not (found := search.ways(search.shortfall.hopeful)):
        return False
    draft, lack, (by_node, ways) = search.draft, search.lack, found
    missing, most = lack.want - lack.have, lack.want * len(by_node.way(ways.item(0)).lanes)
    allowance = Counter[int](next_to_give(search.givers, draft.running, np.unique(by_node.offer.lanes), most).tolist())
    cleared: set[int] = set()
    lanes, nodes = by_node.offer.lanes.take(ways).tolist(), by_node.offer.nodes.take(ways).tolist()
    for last, lane, node in zip(ways.tolist(), lanes, nodes, strict=True):
        if cleared and (allowance[lane] <= 0 or node in cleared):
            continue
        way = by_node.way(last)
        if cleared and any(allowance[each] < way.lanes.count(each) for each in way.lanes):
            continue
        if gained := _gain(draft, way, lack.need):
            cleared.add(node)
            allowance.subtract(way.lanes)
            if (missing := missing - gained) <= 0:
                break
    return bool(cleared)


def _gain(draft: Draft, way: Clearing, need: Need) -> int:
    """Stop the units, and return how many more of the need then fit on their node. If none, change nothing."""
    checkpoint, before = draft.checkpoint(), draft.room.cap_at(way.node, need)
    for row in way.lanes:
        stop_one_on(draft, draft.lane_at(row), way.node)
    if not (gained := draft.room.cap_at(way.node, need) - before):
        draft.roll_back(checkpoint)
    return gained


def _best_first(draft: Draft, asker: Asker, need: Need, by_node: ByNode, caps: Ints) -> Ints:
    """Each way to make room, as the index of the last unit that would stop.

    The best is that whose last stop comes latest in the order. Then comes a node that the asker itself has only just
    left, so that its worker need never stop; then the fewest stops, the asker's own spread, and the newest node.
    """
    room, lasts = draft.room, where(by_node.enough)
    last, lane = by_node.offer.take(lasts), next(lane for lane, _ in asker.asks if lane.need is need)
    has_left = marked(ints([spot.row for spot in lane.dropped.values()]), room.size).take(last.nodes)
    stops = lasts - by_node.firsts.take(lasts)
    # The room that there is already will go to the same ask.
    own_workers = counts_by(lane.rows(), room.size) + caps
    own_workers = own_workers.take(last.nodes) * (asker.job.demand.placement is Placement.SPREAD)
    positions = room.columns[Column.POSITION].take(last.nodes)
    return lasts.take(np.lexsort((-positions, own_workers, stops, ~has_left, -last.lanes, -last.keys, -last.levels)))
