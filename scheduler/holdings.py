"""The table of where the fixed lanes that can shrink have their units, to find donors without visiting jobs."""

from collections.abc import Iterator

import numpy as np

from .arrays import Ints, Mask, everything, ints, sealed, where, zeros
from .line import HELD, LANE, LOW, Line, Turn
from .model import GPU, Need
from .policy import Policy
from .quantities import CPU, MEMORY
from .room import Room
from .share import LaneShare
from .state import Column

_LANE, _NODE, _BEHIND, _PERCENT, _PEERS = range(5)
"""_BEHIND counts the units of the same lane that would leave this node first."""
_AMOUNTS = {CPU: 5, MEMORY: 6, GPU: 7}
"""Other resources are left out. A node that lacks one looks more hopeful than it is, and is found out later."""


class Holdings:
    """A draft of the table, which has a row for each unit, in no order that anything may depend on."""

    def __init__(self, table: Ints) -> None:
        self._table = table
        self._changed: dict[int, LaneShare] = {}

    def note(self, lane_id: int, lane: LaneShare) -> None:
        self._changed[lane_id] = lane

    @property
    def table(self) -> Ints:
        if self._changed:
            parts = [self._table[:, ~np.isin(self._table[_LANE], list(self._changed))]]
            for lane_id, lane in self._changed.items():
                amounts, rows = dict(lane.need.resources), np.sort(lane.rows())
                part = zeros(len(self._table), len(rows))
                unit = [lane.share.demand.percentage, lane.need.peers, *(amounts.get(name, 0) for name in _AMOUNTS)]
                part[_LANE], part[_NODE], part[_BEHIND] = lane_id, rows, np.arange(len(rows)) - rows.searchsorted(rows)
                part[_PERCENT:] = ints(unit)[:, None]
                parts.append(part)
            self._table = sealed(np.concatenate(parts, axis=1))
            self._changed.clear()
        return self._table

    def lanes_on(self, line: Line, nodes: Mask) -> Ints:
        """The rows in the line of the lanes with a unit on one of the nodes."""
        table = self.table
        return line.table[LANE].searchsorted(table[_LANE, nodes.take(table[_NODE])])

    def clearings(
        self, line: Line, room: Room, policy: Policy, need: Need, bar: Turn
    ) -> Iterator[tuple[int, list[int]]]:
        """The nodes on which units from `bar` on might make room for one more of `need`, the fairest first.

        With each comes the row in the line of every such unit there, the latest turn first. The fairest node
        is that on which the earliest unit that has to go has the latest turn.
        """
        table = self.table
        lanes: Ints = line.table[LANE].searchsorted(table[_LANE])
        extra = table[_BEHIND] * table[_PEERS] < (line.table[HELD] - line.table[LOW]).take(lanes)
        keys = line.gives.take(lanes) - table[_BEHIND] * policy.least_steps(table[_PEERS], table[_PERCENT])
        offered = where(extra & line.reach(keys, lanes, bar) & room.could_hold(need)[table[_NODE]])
        table, lanes, keys = table[:, offered], lanes[offered], keys[offered]
        shortfalls = _shortfalls(room, need)
        hopeful = everything(room.size)
        for column, shortfall in shortfalls.items():
            offers = zeros(room.size)
            np.add.at(offers, table[_NODE], table[column])
            hopeful[offers < shortfall] = False
        if not len(offered := where(hopeful[table[_NODE]])):
            return
        order = offered[np.lexsort((-lanes[offered], -keys[offered], table[_NODE, offered]))]
        table, lanes, keys = table[:, order], lanes[order], keys[order]
        nodes = table[_NODE]
        firsts = nodes.searchsorted(nodes)
        enough = everything(len(nodes))
        for column, shortfall in shortfalls.items():
            sums = table[column].cumsum()
            enough[sums - (sums - table[column]).take(firsts) < shortfall.take(nodes)] = False
        lasts = where(enough & ((firsts == np.arange(len(nodes))) | ~np.roll(enough, 1)))
        turns = -lanes[lasts], -keys[lasts]
        for last in lasts[np.lexsort((-room.columns[Column.POSITION][nodes[lasts]], lasts - firsts[lasts], *turns))]:
            yield nodes.item(last), lanes[firsts[last] : nodes.searchsorted(nodes[last], "right")].tolist()


def _shortfalls(room: Room, need: Need) -> dict[int, Ints]:
    """By column, how much each node lacks for one unit more than it has room for now."""
    open_peers = room.columns[Column.OPEN]
    units = room.caps(need, open_peers) + 1
    wanted = [(name, amount) for name, amount in need.resources if name in _AMOUNTS and name in room.free]
    shortfalls = {_AMOUNTS[name]: units * amount - room.free[name] for name, amount in wanted}
    return {_PEERS: units * need.peers - open_peers, **shortfalls}
