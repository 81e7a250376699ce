"""What the nodes lack for an ask, in words and numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..base.arrays import Ints, Mask
from ..model.demand import Demand
from ..model.lanes import Need
from ..model.machine import GPU, PEERS, WHOLE, program_in
from ..model.quantities import counted, format_amounts, format_quantity
from ..model.schedule import Column
from ..nodes.room import Room
from ..nodes.tag_matching import Shortage
from ..placing.place import Lack


def short_of_peers(room: Room, demand: Demand, lack: Lack, shortage: Shortage) -> str:
    """As in "needs 3 peers tagged gpu; 2 available of 4"."""
    needs = [lane.need for lane in demand.lanes if lane.need.floats and lane.need.tags in shortage.needs] or [lack.need]
    wanted = counted(lack.want, "peer")
    if all(need.tags for need in needs):
        wanted += " tagged " + " or ".join("+".join(need.tags) for need in needs)
    total = room.columns[Column.PEERS][room.mask(shortage.nodes)].sum()
    closed = f", with {counted(room.closed.bit_count(), 'node')} out of service" if room.closed else ""
    return f"needs {wanted}; {max(lack.have, 0)} available of {total}{closed}"


def units_wanted(demand: Demand, lack: Lack) -> str:
    """As in "needs 3 workers with 2 gpu each"."""
    need = lack.need
    if need.peers > 1:
        words = f"needs {counted(lack.want, 'colocated set')} of {need.peers} workers"
    else:
        words = f"needs {counted(lack.want, 'worker')}"
        lane = next(lane for lane in demand.lanes if lane.need is need)
        if len(demand.own_tasks) > 1:
            words += f" of task {demand.tasks[lane.tasks[0]].name}"
    if need.resources:
        per_unit = " a set" if need.peers > 1 else " each" if lack.want > 1 else ""
        words += f" with {format_amounts(need.resources)}{per_unit}"
    if need.node is not None:
        return f"{words} on node {need.node}"
    return f"{words} in one zone" if demand.placement.needs_one_zone else words


def room_found(room: Room, demand: Demand, lack: Lack) -> str:
    """As in "room for 2". It says why, if that is not what `node_by_node` finds free."""
    free = int(_caps(room, lack.need).sum())
    if lack.have > free:
        return f"room for {lack.have} even if extra workers give way"
    if lack.have < free and len(demand.lanes) > 1 and not demand.placement.needs_one_zone:
        return f"room for {lack.have} beside its other tasks"
    return f"room for {lack.have}"


def node_by_node(room: Room, need: Need, *, when_empty: bool = False) -> str:
    """As in "5 nodes: 3 lack tag a100, 2 have room for 6 (limited by memory)". Each node is counted once."""
    if not room.present:
        return "no node has joined"
    if need.node is not None and need.node not in room.rows:
        return f"there is no node {need.node}"
    if when_empty:
        room = Room(room.emptied())
    nodes = room.mask(room.present if need.node is None else room.bits([need.node]))
    groups = list(_groups(room, need, nodes, free="" if when_empty else " free"))
    if need.node is not None:
        return f"{need.node} {groups[0].of_one}"
    return f"{counted(int(nodes.sum()), 'node')}: {', '.join(group.counted() for group in groups)}"


class _Group(NamedTuple):
    """Some nodes, and what to say of one such node and of several."""

    nodes: Mask
    of_one: str
    of_many: str

    def counted(self) -> str:
        count = int(self.nodes.sum())
        return f"{count} {self.of_one if count == 1 else self.of_many}"


def _having(nodes: Mask, what: str) -> _Group:
    return _Group(nodes, f"has {what}", f"have {what}")


def _groups(room: Room, need: Need, nodes: Mask, free: str) -> Iterator[_Group]:
    """The nodes by the first thing that rules them out, and the others by what they would run out of first."""
    for group in _ruled_out(room, need, free):
        if (chosen := nodes & group.nodes).any():
            yield group._replace(nodes=chosen)
            nodes = nodes & ~chosen
    caps = _caps(room, need)
    for limit, allowed in _limits(room, need):
        if (chosen := nodes & (allowed == caps)).any():
            yield _having(chosen, f"room for {caps[chosen].sum()} (limited by {limit})")
            nodes = nodes & ~chosen


def _caps(room: Room, need: Need) -> Ints:
    return room.caps(need, room.columns[Column.OPEN])


def _limits(room: Room, need: Need) -> Iterator[tuple[str, Ints]]:
    """Each thing that a unit takes, and for how many units each node has enough of it."""
    if need.one_per_node:
        yield "per_node", np.ones(room.size, np.int64)
    for name, amount in need.resources:
        yield name, room.caps_by(name, amount)
    yield PEERS, room.columns[Column.OPEN] // need.peers


def _ruled_out(room: Room, need: Need, free: str) -> Iterator[_Group]:
    """The nodes that have no room for even one unit, for each possible reason. The groups may overlap."""
    yield _Group(room.mask(room.closed), "is out of service", "are out of service")
    if program_in(need.tags) is None:
        yield _Group(room.mask(room.embedded), "is embedded in a program", "are embedded in programs")
    avoided = room.bits(name for name in need.avoided if name in room.rows)
    yield _Group(room.mask(avoided), "is avoided after failures", "are avoided after failures")
    if need.one_per_node:
        yield _having(room.mask(room.one_per_node.get(need.one_per_node, 0)), "one already")
    for tag in need.tags:
        yield _Group(~room.mask(room.tagged.get(tag, 0)), f"lacks tag {tag}", f"lack tag {tag}")
    for name, amount in need.resources:
        is_short, too_little = np.equal(room.caps_by(name, amount), 0), _too_little(name, amount, free)
        if name == GPU:
            yield _having(is_short & room.with_closed_gpus(), f"a GPU cordoned and {too_little}")
        yield _having(is_short, too_little)
    too_few = f"no peer{free}" if need.peers == 1 else f"under {need.peers} peers{free}"
    yield _having(np.less(room.columns[Column.OPEN], need.peers), too_few)


def _too_little(resource: str, amount: int, free: str) -> str:
    """The free parts of several GPUs don't add up, so what is free of them is told by the device."""
    quantity = format_quantity(resource, amount)
    if resource != GPU or not free:
        return f"under {quantity} {resource}{free}"
    if amount < WHOLE:
        return f"no GPU with {quantity} free"
    return "no whole GPU free" if amount == WHOLE else f"under {quantity} whole GPUs free"
