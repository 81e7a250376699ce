"""What is free on each node, how many units would fit there, and booking them."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager

import numpy as np

from ..base.arrays import Ints, Mask, row_sums, where, writable, zeros
from ..base.bits import has
from ..model.lanes import Need
from ..model.machine import GPU, PEERS, WHOLE, Devices, Tags
from ..model.schedule import Column, Fleet, capacity
from .fleet import DraftFleet
from .tag_matching import Matching, Pools, Shortage


class Room(DraftFleet):
    """Fixed workers are booked on nodes. Floating ones are only counted, until `seat_floating` puts them somewhere."""

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._matching: Matching | None = None
        self._allowed: Mask | None = None
        """Set only inside `excluding`."""
        self._spare: Room | None = None
        """Set only inside `limited_to`."""
        self.gpus_rebooked = 0
        """The rows on which a GPU has been taken or given back, as bits."""

    def _nodes_changed(self) -> None:
        self._matching = None

    # What fits.

    def open_to(self, need: Need) -> int:
        """The rows on which a new unit of this need may start, as bits."""
        return self.eligible(need.tags, need.node, need.avoided) & ~self._having_one(need)

    def _having_one(self, need: Need) -> int:
        return self.one_per_node.get(need.one_per_node, 0) if need.one_per_node else 0

    @contextmanager
    def excluding(self, nodes: Mask) -> Generator[None]:
        """Inside the block, these nodes have room for no fixed unit."""
        self._allowed = ~nodes
        try:
            yield
        finally:
            self._allowed = None

    @contextmanager
    def limited_to(self, spare: "Room") -> Generator[None]:
        """Inside the block, a node has room for no more fixed units of one need than it has in this other room."""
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

    # Booking.

    def book_fixed(self, row: int, need: Need, devices: Devices, change: int) -> None:
        """Take the room of one unit, or with a `change` of -1 give it back."""
        writable(self.columns, Column.OPEN)[row] -= change * need.peers
        writable(self.columns, Column.IDLE)[row] -= change * need.peers
        for name, amount in need.resources:
            writable(self.free, name)[row] -= change * amount
        for device in devices:
            self.gpus_rebooked |= 1 << row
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
        """The matching of the floating workers that are booked to the peers that fixed workers leave."""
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
