"""`least-stranding`: put a worker where the least GPU capacity becomes useless to the requests seen so far.

The idea is that of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). Their measure counts a node's
GPUs as usable by a request if that fits once. Ours adds how much of them repeating the request could fill
before CPU or memory ran out, which sees a node's GPUs being stranded while it can still be prevented.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ..base.arrays import Ints, ints, sealed, where, zeros
from ..model.demand import Demand
from ..model.lanes import Need
from ..model.machine import GPU, MAX_NODE_GPUS, WHOLE, Devices
from ..model.quantities import CPU, MEMORY
from ..model.schedule import Column, GpuRequests
from .room import Room

_REMEMBERED, _CONSULTED = 256, 48
_HALVE_AT = 1 << 16
_ONE_BY_ONE = 32
_PLENTY = MAX_NODE_GPUS * WHOLE


def with_requests_of(gpu_requests: GpuRequests, demand: Demand) -> GpuRequests:
    """Count a job's GPU requests, a task's once for each worker of its minimum. Old counts fade."""
    asks = [(dict(task.resources), task.low) for task in demand.tasks if task.resources]
    if not any(GPU in amounts for amounts, _ in asks):
        return gpu_requests
    counts = dict(gpu_requests)
    for amounts, workers in asks:
        if GPU in amounts:
            request = amounts.get(CPU, 0), amounts.get(MEMORY, 0), amounts[GPU]
            # Put last, so that of the rarest the one unseen for longest is forgotten.
            counts[request] = counts.pop(request, 0) + min(workers, _HALVE_AT >> 4)
    while len(counts) > _REMEMBERED:
        del counts[min(counts, key=counts.__getitem__)]
    while sum(counts.values()) > _HALVE_AT:
        counts = {request: count // 2 for request, count in counts.items() if count > 1}
    return counts


@lru_cache(maxsize=4)
def _usable_parts(fractions: tuple[int, ...]) -> Ints:
    """For each fraction of a GPU and each free amount: that amount if the fraction fits it, or else 0."""
    free = ints(range(WHOLE + 1))
    return sealed(free * (free >= ints(fractions)[:, None]))


class Stranding:
    """Arrays here have a row for each common request, and a column for each option."""

    def __init__(self, room: Room, gpu_requests: GpuRequests, need: Need) -> None:
        self._room, self._asked = room, dict(need.resources)
        commonest = sorted(gpu_requests, key=gpu_requests.__getitem__)[-_CONSULTED:]
        common = sorted(commonest, key=lambda request: request[2])
        self._weights = ints([gpu_requests[request] for request in common])
        self._cpu, self._memory, self._gpu = ints(common).reshape(-1, 3).T[:, :, None]
        fractions = [min(gpu, WHOLE) for _, _, gpu in common]
        distinct = tuple(dict.fromkeys(fractions))
        self._parts, self._part_of = _usable_parts(distinct), ints([distinct.index(fraction) for fraction in fractions])

    def rows(self, caps: Ints, units: int) -> Iterator[int]:
        """A row for each unit. The caller must book each before it asks for the next."""
        caps, order = caps.copy(), self._room.order
        while units:
            row, _ = self._best(order[caps.take(order) > 0])
            # A large batch fills a node at a time, so that its cost follows the nodes and not the workers.
            count = min(caps.item(row), max(1, units - _ONE_BY_ONE))
            caps[row] -= count
            units -= count
            yield from [row] * count

    def devices(self, row: int) -> Devices:
        gpu = self._asked[GPU]
        if gpu >= WHOLE:
            return self._room.fullest_devices(row, gpu)
        return (self._room.devices_at(row).index(self._best(ints([row]))[1]),)

    def _best(self, rows: Ints) -> tuple[int, int]:
        """The row, and for a fraction of a GPU how much is free on the device to take it from."""
        room, gpu = self._room, self._asked.get(GPU, 0)
        cpu, memory = (room.free[name].take(rows) if name in room.free else zeros(len(rows)) for name in (CPU, MEMORY))
        devices = np.sort(room.columns[Column.DEVICES].take(rows, axis=0), axis=1)
        distinct = _first_of_each(np.column_stack([devices, cpu, memory]))
        rows, devices, cpu, memory = rows[distinct], devices[distinct], cpu[distinct], memory[distinct]
        usable: Ints = self._parts.take(devices.T, axis=1).sum(axis=1)
        if 0 < gpu < WHOLE:
            nodes, device = np.nonzero((devices >= gpu) & (np.diff(devices, axis=1, prepend=0) > 0))
            frees = devices[nodes, device]
            left = usable.take(nodes, axis=1) - self._parts.take(frees, axis=1) + self._parts.take(frees - gpu, axis=1)
        else:
            nodes, frees, left = np.arange(len(rows)), zeros(len(rows)), usable - gpu
        after = self._worth(left, cpu[nodes] - self._asked.get(CPU, 0), memory[nodes] - self._asked.get(MEMORY, 0))
        losses = self._worth(usable, cpu, memory)[nodes] - after
        least = where(losses == losses.min())
        # Of equals the fullest node, then the earliest, then its fullest device.
        option = least[devices.sum(axis=1)[nodes[least]].argmin()]
        return rows.item(nodes[option]), frees.item(option)

    def _worth(self, usable: Ints, cpu: Ints, memory: Ints) -> Ints:
        """How much of each option's free GPUs the common requests could use, weighted by how common they are."""
        repeats = np.minimum(_times(cpu, self._cpu), _times(memory, self._memory)).clip(max=_PLENTY)
        gpus = usable.take(self._part_of, axis=0)
        gpus *= (gpus >= self._gpu) & (repeats > 0)
        return self._weights @ (gpus + np.minimum(gpus, repeats * self._gpu))


def _times(free: Ints, request: Ints) -> Ints:
    """How often each request fits each free amount."""
    times = free // np.maximum(request, 1)
    times[request[:, 0] == 0] = _PLENTY
    return times


def _first_of_each(states: Ints) -> Ints:
    """The first of each set of equal rows, in order. Most nodes are in the same state as some other."""
    order = np.lexsort(states.T)
    in_order = states[order]
    return np.sort(order[np.concatenate([[True], (in_order[1:] != in_order[:-1]).any(axis=1)])])
