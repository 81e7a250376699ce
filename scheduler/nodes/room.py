"""A fleet that is being changed: what is free where."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np

from ..base.arrays import Ints, Mask, ints, mask_of, row_sums, sealed, where, writable, zeros
from ..base.bits import has
from ..model.lanes import Need
from ..model.machine import EMBEDDED, GPU, PEERS, WHOLE, Devices, Machine, Tags, program_in
from ..model.schedule import Column, Fleet, Host, Worker, capacity
from .tag_matching import Matching, Pools, Shortage

_ROWS_AT_A_TIME = 16


def _indexed(machine: Machine) -> Tags:
    """The keys of `Room.tagged` that have this node."""
    return machine.tags if machine.program is None else (*machine.tags, EMBEDDED)


class Room:
    """Fixed workers are booked on nodes. Floating ones are only counted, until `seat_floating` puts them somewhere."""

    def __init__(self, fleet: Fleet) -> None:
        self.hosts, self.rows, self.order = fleet.hosts, fleet.rows, fleet.order
        self.live, self.closed, self.tagged, self.zones = fleet.live, fleet.closed, fleet.tagged, fleet.zones
        self.closed_gpus, self.one_per_node = fleet.closed_gpus, fleet.one_per_node
        self.columns, self.total, self.free = dict(fleet.columns), dict(fleet.total), dict(fleet.free)
        self.floating_seated, self.floating_booked = dict(fleet.floating_seated), dict(fleet.floating_booked)
        self.size = len(self.columns[Column.PEERS])
        self._edited: dict[int, tuple[Machine, list[Worker | None]]] = {}
        self._matching: Matching | None = None
        self._masks: dict[int, Mask] = {}
        self._allowed: Mask | None = None
        self._spare: Room | None = None

    def add(self, machine: Machine, row: int | None = None) -> int:
        """Give a node this row, or else the lowest that is free, and return it."""
        if row is None:
            lowest_clear_bit = ~self.present & (self.present + 1)
            row = lowest_clear_bit.bit_length() - 1
        gpus = dict(machine.resources).get(GPU, 0) // WHOLE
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
        self._matching = None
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
        self._matching = None

    @property
    def present(self) -> int:
        """The rows that have a node, as bits."""
        return self.live | self.closed

    @property
    def embedded(self) -> int:
        """The rows whose nodes are embedded in some program, as bits."""
        return self.tagged.get(EMBEDDED, 0)

    def set_closed(self, row: int, *, closed: bool) -> None:
        present, self._matching = self.present, None
        self.closed = self.closed | 1 << row if closed else self.closed & ~(1 << row)
        self.live = present & ~self.closed

    def set_closed_gpus(self, row: int, devices: Devices, used: Mapping[int, int]) -> None:
        """A closed GPU counts as full, whatever is `used` of it. A node may have come back without some."""
        gpus = dict(self.hosts[row].machine.resources).get(GPU, 0) // WHOLE
        closed = tuple(device for device in devices if device < gpus)
        for device in (*self.closed_gpus.get(row, ()), *closed):
            writable(self.columns, Column.DEVICES)[row, device] = 0 if device in closed else WHOLE - used.get(device, 0)
        self.closed_gpus = self.closed_gpus.set(row, closed) if closed else self.closed_gpus.discard(row)

    def eligible(self, tags: Tags, node: str | None = None, avoided: Iterable[str] = ()) -> int:
        """The rows on which a new worker may start, as bits."""
        return self.suitable(tags, node) & self.live & ~self.bits(name for name in avoided if name in self.rows)

    def open_to(self, need: Need) -> int:
        """The rows on which a new unit of this need may start, as bits."""
        return self.eligible(need.tags, need.node, need.avoided) & ~self._having_one(need)

    def _having_one(self, need: Need) -> int:
        return self.one_per_node.get(need.one_per_node, 0) if need.one_per_node else 0

    def suitable(self, tags: Tags, node: str | None = None) -> int:
        """The rows that have these tags and this name. It is `Machine.suits` for all at once."""
        bits = self.present & ~self.embedded if self.embedded and program_in(tags) is None else self.present
        for tag in tags:
            bits &= self.tagged.get(tag, 0)
        if node is not None:
            bits &= 1 << self.rows[node] if node in self.rows else 0
        return bits

    def has(self, node: str) -> bool:
        """Whether it is there, and open."""
        return node in self.rows and not self.closed >> self.rows[node] & 1

    def bits(self, nodes: Iterable[str]) -> int:
        return sum(1 << self.rows[node] for node in nodes)

    @contextmanager
    def excluding(self, nodes: Mask) -> Generator[None]:
        """Meanwhile, these nodes have room for no fixed unit."""
        self._allowed = ~nodes
        try:
            yield
        finally:
            self._allowed = None

    @contextmanager
    def limited_to(self, spare: "Room") -> Generator[None]:
        """Meanwhile, a node has room for no more fixed units of one need than it has in this other room."""
        self._spare = spare
        try:
            yield
        finally:
            self._spare = None

    def capacity(self) -> dict[str, int]:
        return capacity(self.columns, self.total)

    def unbooked(self, name: str) -> int:
        """How much of a resource is free in the whole cluster."""
        if name == PEERS:
            return int(self.columns[Column.OPEN].sum()) - sum(self.floating_booked.values())
        return int(self.free[name].sum())

    def in_use(self) -> dict[str, int]:
        return {name: total - self.unbooked(name) for name, total in self.capacity().items()}

    def mask(self, bits: int) -> Mask:
        if bits not in self._masks:
            self._masks[bits] = mask_of(bits, self.size)
        return self._masks[bits]

    def zones_in_join_order(self) -> list[int]:
        """For breaking ties, which their numbers must not: a replica that starts from a snapshot may have others."""
        return list(dict.fromkeys(self.columns[Column.ZONE].take(self.order).tolist()))

    def in_zone(self, zone: int) -> Mask:
        return (self.columns[Column.ZONE] == zone) & self.mask(self.present)

    def caps(self, need: Need, peers: Ints) -> Ints:
        """How many units each node has room for, if it may use `peers` peers."""
        caps = peers // need.peers if need.peers > 1 else peers
        if need.tags or need.node or need.avoided or need.one_per_node or self.closed or self.embedded:
            caps = caps * self.mask(self.open_to(need))
        if need.one_per_node:
            caps = np.minimum(caps, 1)
        for name, amount in need.resources:
            caps = np.minimum(caps, self.caps_by(name, amount))
        if self._spare:
            caps = np.minimum(caps, self._spare.caps(need, self._spare.columns[Column.OPEN]))
        return caps if self._allowed is None else caps * self._allowed

    def caps_by(self, name: str, amount: int) -> Ints:
        """How many requests for `amount` of one resource each node has room for."""
        if name not in self.free:
            return zeros(self.size)
        if name != GPU:
            return self.free[name] // amount
        devices = self.columns[Column.DEVICES]
        if amount < WHOLE:
            return row_sums(devices // amount)
        return row_sums((devices == WHOLE).astype(np.int64)) // (amount // WHOLE)

    def cap_at(self, row: int, need: Need, frees: list[int] | None = None) -> int:
        """`caps` for one eligible node, whose floating workers may all step aside. `frees` stands in for its GPUs."""
        cap: int = self.columns[Column.OPEN].item(row) // need.peers
        if need.one_per_node:
            cap = min(cap, 1 - has(self._having_one(need), row))
        for name, amount in need.resources:
            if name != GPU:
                cap = min(cap, self.free[name].item(row) // amount if name in self.free else 0)
            elif amount < WHOLE:
                cap = min(cap, sum(free // amount for free in frees or self.devices_at(row)))
            else:
                cap = min(cap, (frees or self.devices_at(row)).count(WHOLE) // (amount // WHOLE))
        return cap

    def could_hold(self, need: Need) -> Mask:
        """The nodes that would have room for one unit if they were empty."""
        able = self.mask(self.open_to(need)) & (self.columns[Column.PEERS] >= need.peers)
        for name, amount in need.resources:
            able &= self.total[name] >= amount if name in self.total else False
        for row, closed in self.closed_gpus.items() if need.gpu else ():
            able[row] &= self.total[GPU].item(row) - len(closed) * WHOLE >= need.gpu
        if self._spare:
            able &= self._spare.caps(need, self._spare.columns[Column.OPEN]) > 0
        return able if self._allowed is None else able & self._allowed

    def devices_at(self, row: int) -> list[int]:
        return self.columns[Column.DEVICES][row].tolist()

    def fullest_devices(self, row: int, gpu: int) -> Devices:
        """The fullest GPUs of a node that have room for the request."""
        fitting = sorted((free, i) for i, free in enumerate(self.devices_at(row)) if free >= min(gpu, WHOLE))
        return tuple(sorted(i for _, i in fitting[: max(1, gpu // WHOLE)]))

    def has_room(self, row: int, need: Need, devices: Devices) -> bool:
        """Whether one unit fits this node, on these very GPUs."""
        frees = self.devices_at(row)
        fraction = min(need.gpu, WHOLE)
        # Only a worker that has been on a closed GPU asks for it, and nobody else can have taken its place.
        for device in self.closed_gpus.get(row, ()):
            frees[device] = WHOLE * (device in devices)
        return self.cap_at(row, need, frees) > 0 and all(frees[device] >= fraction for device in devices)

    def book_fixed(self, row: int, need: Need, devices: Devices, change: int) -> None:
        """Take the room of one unit, or with a `change` of -1 give it back."""
        writable(self.columns, Column.OPEN)[row] -= change * need.peers
        writable(self.columns, Column.IDLE)[row] -= change * need.peers
        for name, amount in need.resources:
            writable(self.free, name)[row] -= change * amount
        for device in devices:
            if device not in self.closed_gpus.get(row, ()):
                writable(self.columns, Column.DEVICES)[row, device] -= change * min(need.gpu, WHOLE)
        if name := need.one_per_node:
            rows = self._having_one(need) ^ 1 << row
            self.one_per_node = self.one_per_node.set(name, rows) if rows else self.one_per_node.discard(name)
        if self._matching is not None and not self.closed >> row & 1:
            self._matching.resize(self._matching.pools.of_row.item(row), -change * need.peers)

    def book_floating(self, tags: Tags, change: int) -> None:
        if tags not in self.floating_booked:
            self._matching = None
        self.floating_booked[tags] = self.floating_booked.get(tags, 0) + change
        if self._matching is not None:
            self._matching.want(tags, change)

    @property
    def has_floating(self) -> bool:
        return any(self.floating_booked.values())

    @property
    def matching(self) -> Matching:
        """Of the floating workers booked, to the peers that fixed workers leave."""
        if self._matching is None:
            eligible = {tags: self.eligible(tags) for tags in sorted(self.floating_booked)}
            pools = Pools(self.live, eligible, self.size, self.closed)
            self._matching = Matching(pools, self.columns[Column.OPEN], self.floating_booked)
        return self._matching

    def shortage(self) -> Shortage | None:
        return self.matching.shortage() if self.floating_booked else None

    def seat_floating(self, tags: Tags, rows: Iterable[int], change: int) -> None:
        """Put one floating worker on each of the rows, or with a `change` of -1 take one off."""
        if tags not in self.floating_seated:
            self.floating_seated[tags] = zeros(self.size)
        idle, seated = writable(self.columns, Column.IDLE).data, writable(self.floating_seated, tags).data
        for row in rows:
            idle[row] -= change
            seated[row] += change

    def set_floating(self, tags: Tags, rows: Ints, *, floats: bool) -> None:
        """Seated workers that need no resources, one on each of the rows, begin or cease to float."""
        change = 1 if floats else -1
        on_row = change * np.bincount(rows, minlength=self.size)
        self.columns[Column.OPEN] = self.columns[Column.OPEN] + on_row
        self.floating_seated[tags] = self.floating_seated.get(tags, 0) + on_row
        self.floating_booked[tags] = self.floating_booked.get(tags, 0) + change * len(rows)
        self._matching = None

    def overfull(self) -> list[int]:
        """The rows on which fixed workers have taken the peers of floating ones."""
        return where(self.columns[Column.IDLE] < 0).tolist()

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
