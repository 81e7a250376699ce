"""A fleet that is being changed: which nodes there are, which are open, and who sits on their peers.

A set of nodes is an integer with a bit for each row. `mask` turns one into an array.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

import numpy as np

from ..base.arrays import Ints, Mask, ints, marked, mask_of, sealed, writable, zeros
from ..model.machine import EMBEDDED, GPU, WHOLE, Devices, Machine, Tags, program_in
from ..model.schedule import Column, Fleet, Host, Worker

_ROWS_AT_A_TIME = 16


def _indexed(machine: Machine) -> Tags:
    """The keys of `Room.tagged` that have this node."""
    return machine.tags if machine.program is None else (*machine.tags, EMBEDDED)


class DraftFleet:
    """The fields of a `Fleet`, which explains them. A column is copied when it is first written to."""

    def __init__(self, fleet: Fleet) -> None:
        self.hosts, self.rows, self.order = fleet.hosts, fleet.rows, fleet.order
        self.live, self.closed, self.tagged, self.zones = fleet.live, fleet.closed, fleet.tagged, fleet.zones
        self.closed_gpus, self.one_per_node = fleet.closed_gpus, fleet.one_per_node
        self.columns, self.total, self.free = dict(fleet.columns), dict(fleet.total), dict(fleet.free)
        self.floating_seated, self.floating_booked = dict(fleet.floating_seated), dict(fleet.floating_booked)
        self.size = len(self.columns[Column.PEERS])
        self._edited: dict[int, tuple[Machine, list[Worker | None]]] = {}
        self._masks: dict[int, Mask] = {}

    # Adding, removing and closing nodes.

    def add(self, machine: Machine, row: int | None = None) -> int:
        """Give a node this row, or else the lowest that is free, and return it."""
        if row is None:
            lowest_clear_bit = ~self.present & (self.present + 1)
            row = lowest_clear_bit.bit_length() - 1
        gpus = machine.gpus
        self._reserve(row + 1, gpus)
        self.hosts = self.hosts.set(row, Host(machine, (None,) * machine.peers))
        self.rows = self.rows.set(machine.name, row)
        self.live |= 1 << row
        self.tagged = self.tagged.update({tag: self.tagged.get(tag, 0) | 1 << row for tag in _indexed(machine)})
        if machine.zone not in self.zones:
            taken = set(self.zones.values())
            self.zones = {**self.zones, machine.zone: next(zone for zone in count() if zone not in taken)}
        for column in Column.PEERS, Column.OPEN, Column.IDLE:
            writable(self.columns, column)[row] = machine.peers
        writable(self.columns, Column.ZONE)[row] = self.zones[machine.zone]
        writable(self.columns, Column.POSITION)[row] = len(self.order)
        self.order = np.concatenate([self.order, [row]])
        if gpus:
            writable(self.columns, Column.DEVICES)[row, :gpus] = WHOLE
        for name, amount in machine.resources:
            for amounts in self.total, self.free:
                if name not in amounts:
                    amounts[name] = zeros(self.size)
                writable(amounts, name)[row] = amount
        self._nodes_changed()
        return row

    def _reserve(self, rows: int, gpus: int) -> None:
        """Lengthen the columns to so many rows, and widen that of the devices to so many GPUs."""
        if rows > self.size:
            extra = rows - self.size + _ROWS_AT_A_TIME
            for columns in self.columns, self.total, self.free, self.floating_seated:
                for key, column in columns.items():
                    columns[key] = np.concatenate([column, zeros(extra, *column.shape[1:])])  # pyright: ignore[reportArgumentType]
            self.size += extra
            self._masks.clear()
        devices = self.columns[Column.DEVICES]
        if gpus > devices.shape[1]:
            self.columns[Column.DEVICES] = np.hstack([devices, zeros(self.size, gpus - devices.shape[1])])

    def remove(self, row: int) -> None:
        """Forget a node that has no workers left."""
        machine = self.hosts[row].machine
        self._edited.pop(row, None)
        self.hosts, self.rows = self.hosts.discard(row), self.rows.discard(machine.name)
        self.live, self.closed = self.live & ~(1 << row), self.closed & ~(1 << row)
        self.closed_gpus = self.closed_gpus.discard(row)
        for tag in _indexed(machine):
            others = self.tagged[tag] & self.present
            self.tagged = self.tagged.set(tag, others) if others else self.tagged.discard(tag)
        positions = self.columns[Column.POSITION]
        position = positions.item(row)
        self.order = np.concatenate([self.order[:position], self.order[position + 1 :]])
        self.columns[Column.POSITION] = positions - (positions > position)
        for column in Column.PEERS, Column.OPEN, Column.IDLE, Column.ZONE, Column.DEVICES:
            writable(self.columns, column)[row] = 0
        zone_has_others = self.in_zone(self.zones[machine.zone]).any() if len(self.zones) > 1 else self.present
        if not zone_has_others:
            self.zones = {name: zone for name, zone in self.zones.items() if name != machine.zone}
        for name, _ in machine.resources:
            writable(self.total, name)[row] = writable(self.free, name)[row] = 0
            if not self.total[name].any():
                del self.total[name], self.free[name]
        self._nodes_changed()

    def set_closed(self, row: int, *, closed: bool) -> None:
        present = self.present
        self.closed = self.closed | 1 << row if closed else self.closed & ~(1 << row)
        self.live = present & ~self.closed
        self._nodes_changed()

    def set_closed_gpus(self, row: int, devices: Devices, used: Mapping[int, int]) -> None:
        """A closed GPU counts as full, and one that reopens has free what is not `used` of it."""
        gpus = self.hosts[row].machine.gpus
        closed = tuple(device for device in devices if device < gpus)  # the node may have come back with fewer
        for device in (*self.closed_gpus.get(row, ()), *closed):
            writable(self.columns, Column.DEVICES)[row, device] = 0 if device in closed else WHOLE - used.get(device, 0)
        self.closed_gpus = self.closed_gpus.set(row, closed) if closed else self.closed_gpus.discard(row)

    def _nodes_changed(self) -> None:
        """A subclass forgets here what it has worked out from the set of open nodes."""

    # Sets of nodes.

    @property
    def present(self) -> int:
        """The rows that have a node, as bits."""
        return self.live | self.closed

    @property
    def embedded(self) -> int:
        """The rows whose nodes are embedded in some program, as bits."""
        return self.tagged.get(EMBEDDED, 0)

    def eligible(self, tags: Tags, node: str | None = None, avoided: Iterable[str] = ()) -> int:
        """The rows on which a new worker may start, as bits."""
        return self.suitable(tags, node) & self.live & ~self.bits(name for name in avoided if name in self.rows)

    def suitable(self, tags: Tags, node: str | None = None) -> int:
        """The rows that have these tags and this name. It is `Machine.suits` for all at once."""
        bits = self.present & ~self.embedded if self.embedded and program_in(tags) is None else self.present
        for tag in tags:
            bits &= self.tagged.get(tag, 0)
        if node is not None:
            bits &= 1 << self.rows[node] if node in self.rows else 0
        return bits

    def is_open(self, node: str) -> bool:
        """Whether the node is there, and takes new workers."""
        return node in self.rows and not self.closed >> self.rows[node] & 1

    def bits(self, nodes: Iterable[str]) -> int:
        return sum(1 << self.rows[node] for node in nodes)

    def mask(self, bits: int) -> Mask:
        if bits not in self._masks:
            self._masks[bits] = mask_of(bits, self.size)
        return self._masks[bits]

    def with_closed_gpus(self) -> Mask:
        return marked(ints(list(self.closed_gpus)), self.size)

    def zones_in_join_order(self) -> list[int]:
        """Ties between zones go by this. Their numbers won't do, since a snapshot does not keep those."""
        return list(dict.fromkeys(self.columns[Column.ZONE].take(self.order).tolist()))

    def in_zone(self, zone: int) -> Mask:
        return (self.columns[Column.ZONE] == zone) & self.mask(self.present)

    # Workers, and the fleet that results.

    def edit_workers(self, row: int) -> tuple[Machine, list[Worker | None]]:
        """A node, and its workers by peer in a list that the draft may change."""
        if row not in self._edited:
            machine, workers = self.hosts[row]
            self._edited[row] = machine, list(workers)
        return self._edited[row]

    def workers(self, row: int) -> Sequence[Worker | None]:
        """A node's workers by peer, for reading."""
        return self._edited[row][1] if row in self._edited else self.hosts[row].workers

    def commit(self) -> Fleet:
        booked = {tags: count for tags, count in self.floating_booked.items() if count}
        edited = {row: Host(machine, tuple(workers)) for row, (machine, workers) in self._edited.items()}
        for columns in self.columns, self.total, self.free, self.floating_seated:
            for column in columns.values():
                sealed(column)
        return Fleet(
            hosts=self.hosts.update(edited),
            rows=self.rows,
            order=sealed(self.order),
            live=self.live,
            closed=self.closed,
            closed_gpus=self.closed_gpus,
            tagged=self.tagged,
            zones=self.zones,
            columns=self.columns,
            total=self.total,
            free=self.free,
            floating_seated={tags: self.floating_seated[tags] for tags in booked},
            floating_booked=booked,
            one_per_node=self.one_per_node,
        )

    def emptied(self, rows: Ints | None = None) -> Fleet:
        """These nodes, or all, with nothing booked: enough to ask whether a job could ever fit."""
        chosen = 1 if rows is None else np.bincount(rows, minlength=self.size)
        peers, width = sealed(self.columns[Column.PEERS] * chosen), self.columns[Column.DEVICES].shape[1]
        gpus = self.total.get(GPU, zeros(self.size)) // WHOLE
        devices = (ints(range(width)) < gpus[:, None]).astype(np.int64) * WHOLE
        for row, closed in self.closed_gpus.items():
            devices[row, list(closed)] = 0
        total = {name: sealed(column.copy()) for name, column in self.total.items()}
        columns = {**self.columns, Column.OPEN: peers, Column.IDLE: peers, Column.DEVICES: sealed(devices)}
        return Fleet(
            hosts=self.hosts,
            rows=self.rows,
            order=self.order,
            live=self.live,
            closed=self.closed,
            closed_gpus=self.closed_gpus,
            tagged=self.tagged,
            zones=self.zones,
            columns=columns,
            total=total,
            free=total,
        )
