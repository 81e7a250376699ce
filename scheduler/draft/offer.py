"""Fixed units that might give way, and on which nodes that would make room."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints, Mask, counting_up, everything, sums_before, sums_by, where, zeros
from ..model.lanes import Need
from ..model.machine import GPU
from ..model.quantities import CPU, MEMORY
from ..model.schedule import Column
from ..nodes.room import Room

NODE, COUNT, PERCENT, PEERS = range(1, 5)
"""The rows of a unit table, after the lane's id. PEERS and the amounts are those of one unit."""
AMOUNTS = {CPU: 5, MEMORY: 6, GPU: 7}
"""Other resources are left out. A node that lacks one looks more hopeful than it is, and is found out later."""

Shortfalls = Mapping[int, Ints]
"""By row of the table, how much each node lacks."""


def shortfalls(room: Room, need: Need) -> dict[int, Ints]:
    """What each node lacks for one unit more than it has room for now."""
    open_peers = room.columns[Column.OPEN]
    units = room.caps(need, open_peers) + 1
    wanted = [(name, amount) for name, amount in need.resources if name in AMOUNTS and name in room.free]
    lacking = {AMOUNTS[name]: units * amount - room.free[name] for name, amount in wanted}
    return {PEERS: units * need.peers - open_peers, **lacking}


class Holdings(NamedTuple):
    """Some columns of a unit table."""

    table: Ints
    lanes: Ints
    """Rows in the running table."""

    @property
    def nodes(self) -> Ints:
        return self.table[NODE]

    def only(self, chosen: Mask) -> Holdings:
        indexes = where(chosen)
        return Holdings(self.table.take(indexes, axis=1), self.lanes.take(indexes))

    def one_by_one(self, counts: Ints | None = None) -> Offer:
        """All the units, or so many of each column, with no keys yet."""
        repeats: Ints = self.table[COUNT] if counts is None else counts
        lanes = self.lanes.repeat(repeats)
        no_keys = zeros(len(lanes))
        return Offer(self.table.repeat(repeats, axis=1), lanes, counting_up(repeats), keys=no_keys, levels=no_keys)


class Offer(NamedTuple):
    """Units that might give way. The highest level goes first, then the latest key, then the newest."""

    table: Ints
    lanes: Ints
    """Rows in the running table."""
    behind: Ints
    """How many units of the same lane would leave this node first."""
    keys: Ints
    levels: Ints

    @property
    def nodes(self) -> Ints:
        return self.table[NODE]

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
        return {name: sums_by(self.nodes, self.table[row], room.size) for name, row in AMOUNTS.items()}

    def sufficient(self, room: Room, need: Need, owners: Ints | None = None) -> Offer:
        """The units on nodes where all of them together, or all of one owner's, might make room for one of `need`."""
        if not len(self.lanes):
            return self
        groups, size = self.nodes, room.size
        if owners is not None:
            distinct, groups = np.unique(owners * room.size + self.nodes, return_inverse=True)
            size = len(distinct)
        enough = everything(len(groups))
        for row, shortfall in shortfalls(room, need).items():
            enough &= sums_by(groups, self.table[row], size).take(groups) >= shortfall.take(self.nodes)
        return self.only(enough)

    def most_units(self, room: Room, need: Need, nodes: Mask) -> int:
        """At most how many of `need` there would be room for on these nodes, if all the units went."""
        caps = (room.columns[Column.OPEN] + sums_by(self.nodes, self.table[PEERS], room.size)) // need.peers
        for name, amount in need.resources:
            if name in AMOUNTS and name in room.free:
                freed = sums_by(self.nodes, self.table[AMOUNTS[name]], room.size)
                caps = np.minimum(caps, (room.free[name] + freed) // amount)
        return int(caps[nodes].sum())

    def by_node(self, lacking: Shortfalls) -> ByNode:
        offer = self.in_order(self.nodes)
        firsts = offer.nodes.searchsorted(offer.nodes)
        enough = everything(len(firsts))
        for row, shortfall in lacking.items():
            enough &= sums_before(offer.table[row], firsts) + offer.table[row] >= shortfall.take(offer.nodes)
        return ByNode(offer, firsts, enough)

    def clearings(self, room: Room, need: Need) -> Iterator[Clearing]:
        """The nodes on which these units might make room for one more of `need`, the fairest first.

        The fairest node is that on which the last unit that has to go would be the first to go.
        """
        hopeful = self.sufficient(room, need)
        if not len(hopeful.lanes):
            return
        by_node = hopeful.by_node(shortfalls(room, need))
        lasts = by_node.lasts()
        last = by_node.offer.take(lasts)
        newest_node, fewest_units = -room.columns[Column.POSITION][last.nodes], lasts - by_node.firsts[lasts]
        order = np.lexsort((newest_node, fewest_units, -last.lanes, -last.keys, -last.levels))
        yield from map(by_node.clearing, lasts[order])


class Clearing(NamedTuple):
    """The units that could be stopped to make room on one node."""

    node: int
    lanes: list[int]
    """The row in the running table of each unit that may go there, in the order in which they would go."""


class ByNode(NamedTuple):
    """An offer, sorted by node and on each in the order in which the units would go."""

    offer: Offer
    firsts: Ints
    """For each unit, the index of the first on its node."""
    enough: Mask
    """Whether it and those before it add up to what the node lacks."""

    def lasts(self) -> Ints:
        """On each node, the last unit that has to go."""
        first_on_node = self.firsts == np.arange(len(self.firsts))
        return where(self.enough & (first_on_node | ~np.roll(self.enough, 1)))

    def way(self, last: int) -> Clearing:
        """This unit, and those before it on its node."""
        return Clearing(self.offer.nodes.item(last), self.offer.lanes[self.firsts.item(last) : last + 1].tolist())

    def clearing(self, unit: int) -> Clearing:
        """All the units on the node that this one is on."""
        node: int = self.offer.nodes.item(unit)
        first, stop = self.firsts[unit], self.offer.nodes.searchsorted(node, "right")
        return Clearing(node, self.offer.lanes[first:stop].tolist())
