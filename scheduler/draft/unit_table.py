"""Tables of where fixed lanes have their units, to find donors without visiting jobs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints, Mask, everything, ints, sealed, sums_before, where, zeros
from ..model.demand import GPU, Need
from ..model.quantities import CPU, MEMORY
from ..model.schedule import Column
from ..nodes.room import Room
from .job import DraftLane
from .job_order import JobOrder
from .running_table import HELD, LANE, LOW, RunningTable, rank_of

_LANE, _NODE, _BEHIND, _PERCENT, _PEERS = range(5)
"""_BEHIND counts the units of the same lane that would leave this node first."""
_AMOUNTS = {CPU: 5, MEMORY: 6, GPU: 7}
"""Other resources are left out. A node that lacks one looks more hopeful than it is, and is found out later."""
NO_UNITS = sealed(zeros(8, 0))


class UnitTable:
    """A draft of a table with a column for each unit, in no order that anything may depend on."""

    def __init__(self, table: Ints) -> None:
        self._table = table
        self._changed: dict[int, DraftLane] = {}
        self._rows: Ints | None = None

    def forget_rows(self) -> None:
        self._rows = None

    def note(self, lane_id: int, lane: DraftLane) -> None:
        self._changed[lane_id] = lane

    @property
    def table(self) -> Ints:
        if self._changed:
            kept = ~np.isin(self._table[_LANE], list(self._changed))
            parts = [self._table.compress(kept, axis=1)]
            # A job that has stopped and started again has new ids for its lanes.
            for lane_id, lane in self._changed.items():
                if lane.job.rank != rank_of(lane_id):
                    continue
                amounts, rows = dict(lane.need.resources), np.sort(lane.rows())
                part = zeros(len(self._table), len(rows))
                unit = [lane.job.demand.percentage, lane.need.peers, *(amounts.get(name, 0) for name in _AMOUNTS)]
                part[_LANE], part[_NODE], part[_BEHIND] = lane_id, rows, np.arange(len(rows)) - rows.searchsorted(rows)
                part[_PERCENT:] = ints(unit)[:, None]
                parts.append(part)
            self._table, self._rows = sealed(np.concatenate(parts, axis=1)), None
            self._changed.clear()
        return self._table

    def _lanes(self, running: RunningTable) -> Ints:
        """Each unit's row in the running table. A lane is added before its units, and rows shift only in edits."""
        table = self.table
        rows: Ints = running.table[LANE].searchsorted(table[_LANE]) if self._rows is None else self._rows
        self._rows = rows
        return rows

    def lanes_on(self, running: RunningTable, nodes: Mask) -> Ints:
        """The rows in the running table of the lanes with a unit on one of the nodes."""
        return self._lanes(running)[nodes.take(self.table[_NODE])]

    def nodes_of(self, running: RunningTable, lanes: Mask) -> Ints:
        return self.table[_NODE, lanes.take(self._lanes(running))]

    def units(self, running: RunningTable, lanes: Mask, nodes: Mask, keys: Ints) -> Offer:
        """Those of these lanes on these nodes, each with its lane's key."""
        table, rows = self.table, self._lanes(running)
        chosen = where(lanes[rows] & nodes[table[_NODE]])
        return Offer(table.take(chosen, axis=1), rows[chosen], keys[rows[chosen]], zeros(len(chosen)))

    def extras(self, running: RunningTable, lanes: Mask, nodes: Mask, job_order: JobOrder) -> Offer:
        """The `units` that could go without a job losing its minimum, each with the key that it would go at."""
        offer = self.units(running, lanes, nodes, running.gives)
        table = offer.table
        keys = offer.keys - table[_BEHIND] * job_order.least_steps(table[_PEERS], table[_PERCENT])
        spare = (running.table[HELD] - running.table[LOW]).take(offer.lanes)
        return offer._replace(keys=keys).only(table[_BEHIND] * table[_PEERS] < spare)


class Offer(NamedTuple):
    """Units that might give way. The highest level goes first, then the latest key, then the newest."""

    table: Ints
    lanes: Ints
    """Rows in the running table."""
    keys: Ints
    levels: Ints

    @property
    def nodes(self) -> Ints:
        return self.table[_NODE]

    @property
    def depths(self) -> Ints:
        """How many units of its lane must leave its node for this one to go, itself included."""
        return self.table[_BEHIND] + 1

    def take(self, indexes: Ints) -> Offer:
        return Offer(*(part.take(indexes, axis=-1) for part in self))

    def only(self, chosen: Mask) -> Offer:
        return self if chosen.all() else self.take(where(chosen))

    def beside(self, other: Offer) -> Offer:
        return Offer(*(np.concatenate(parts, axis=-1) for parts in zip(self, other, strict=True)))

    def in_order(self, groups: Ints) -> Offer:
        """Sorted by group, and within each in the order in which they would go."""
        return self.take(np.lexsort((-self.lanes, -self.keys, -self.levels, groups)))

    def amounts(self, room: Room) -> dict[str, Ints]:
        """What is on offer on each node."""
        return {name: self._sums(column, self.nodes, room.size) for name, column in _AMOUNTS.items()}

    def _sums(self, column: int, groups: Ints, size: int) -> Ints:
        sums = zeros(size)
        np.add.at(sums, groups, self.table[column])
        return sums

    def sufficient(self, room: Room, need: Need, owners: Ints | None = None) -> Offer:
        """The units on nodes where all of them together, or all of one owner's, might make room for one of `need`."""
        if not len(self.lanes):
            return self
        groups, size = self.nodes, room.size
        if owners is not None:
            distinct, groups = np.unique(owners * room.size + self.nodes, return_inverse=True)
            size = len(distinct)
        enough = everything(len(groups))
        for column, shortfall in _shortfalls(room, need).items():
            enough &= self._sums(column, groups, size).take(groups) >= shortfall.take(self.nodes)
        return self.only(enough)

    def most_units(self, room: Room, need: Need, nodes: Mask) -> int:
        """At most how many of `need` there would be room for on these nodes, if all the units went."""
        caps = (room.columns[Column.OPEN] + self._sums(_PEERS, self.nodes, room.size)) // need.peers
        for name, amount in need.resources:
            if name in _AMOUNTS and name in room.free:
                caps = np.minimum(caps, (room.free[name] + self._sums(_AMOUNTS[name], self.nodes, room.size)) // amount)
        return int(caps[nodes].sum())

    def clearings(self, room: Room, need: Need) -> Iterator[tuple[int, list[int]]]:
        """The nodes on which these units might make room for one more of `need`, the fairest first.

        With each comes the row in the running table of every unit there, in order. The fairest node is that on
        which the last unit that has to go would be the first to go.
        """
        hopeful = self.sufficient(room, need)
        if not len(hopeful.lanes):
            return
        table, lanes, keys, levels = hopeful.in_order(hopeful.nodes)
        nodes = table[_NODE]
        firsts = nodes.searchsorted(nodes)
        enough = everything(len(nodes))
        for column, shortfall in _shortfalls(room, need).items():
            enough[sums_before(table[column], firsts) + table[column] < shortfall.take(nodes)] = False
        first_on_node = firsts == np.arange(len(nodes))
        lasts = where(enough & (first_on_node | ~np.roll(enough, 1)))
        newest_node, fewest_units = -room.columns[Column.POSITION][nodes[lasts]], lasts - firsts[lasts]
        for last in lasts[np.lexsort((newest_node, fewest_units, -lanes[lasts], -keys[lasts], -levels[lasts]))]:
            yield nodes.item(last), lanes[firsts[last] : nodes.searchsorted(nodes[last], "right")].tolist()


def _shortfalls(room: Room, need: Need) -> dict[int, Ints]:
    """By column, how much each node lacks for one unit more than it has room for now."""
    open_peers = room.columns[Column.OPEN]
    units = room.caps(need, open_peers) + 1
    wanted = [(name, amount) for name, amount in need.resources if name in _AMOUNTS and name in room.free]
    shortfalls = {_AMOUNTS[name]: units * amount - room.free[name] for name, amount in wanted}
    return {_PEERS: units * need.peers - open_peers, **shortfalls}
