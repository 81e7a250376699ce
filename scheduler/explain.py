"""Why a job waits, in words and numbers.

A reason is worked out when it is asked for, by trying the job on a draft that is thrown away. So it is
never stale, costs the reducer nothing, and its wording is no part of the rules.
"""

from collections.abc import Iterator

import numpy as np

from . import line, waiting
from .admission import lack_when_empty, try_minimum, within_hundred_percent
from .arrays import Mask
from .draft import Draft
from .model import GPU, WHOLE, Demand, JobScheduler, Need, Tags
from .placement import Lack
from .quantities import format_quantity
from .room import Room
from .state import Column, Schedule


class Reasons:
    """The reasons of one schedule's waiting jobs."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._lacks: dict[int, str] = {}
        self._eligible: Mask | None = None

    def why_waiting(self, job: str) -> str:
        tenant = self._schedule.tenants[job]
        if self._schedule.job_scheduler is JobScheduler.PERCENTAGE:
            draft = Draft(self._schedule)
            if self._eligible is None:
                self._eligible = within_hundred_percent(draft)
            row = waiting.row_of(self._schedule.waiting, tenant.demand, tenant.number)
            if not self._eligible[row] and lack_when_empty(draft, tenant.demand) is None:
                ahead = self._schedule.waiting[waiting.PERCENT, :row][self._eligible[:row]]
                taken = draft.line.table[line.PERCENT].sum() + ahead.sum()
                return f"asks for {tenant.demand.percentage}%, and the jobs before it have {taken}% of 100%"
        if tenant.demand.shape not in self._lacks:
            self._lacks[tenant.demand.shape] = self._lack(tenant.demand)
        return self._lacks[tenant.demand.shape]

    def _lack(self, demand: Demand) -> str:
        draft = Draft(self._schedule)
        lack = try_minimum(draft, draft.share(demand.job))
        if lack is None:
            return "would fit now, and starts at the next change to the cluster's jobs or nodes"
        if lack.shortage is not None:
            return _short_of_peers(draft.room, demand, lack, lack.shortage.needs, lack.shortage.nodes)
        if not draft.room.could_hold(lack.need).any():
            return f"fits no node: {_wanted(demand, lack)}; {_ruled_out(Room(draft.room.emptied()), lack.need, '')}"
        verdict = "too large for the cluster" if lack_when_empty(draft, demand) else "no room now"
        ruled_out = _ruled_out(draft.room, lack.need, " free")
        return f"{verdict}: {_wanted(demand, lack)}, room for {lack.have}; {ruled_out}"


def _short_of_peers(room: Room, demand: Demand, lack: Lack, rivals: tuple[Tags, ...], nodes: int) -> str:
    needs = [lane.need for lane in demand.lanes if lane.need.floats and lane.need.tags in rivals] or [lack.need]
    tags = " or ".join("+".join(need.tags) for need in needs)
    wanted = _count(lack.want, "peer") + (f" tagged {tags}" if all(need.tags for need in needs) else "")
    total = room.columns[Column.PEERS][room.mask(nodes)].sum()
    return f"needs {wanted}; {max(lack.have, 0)} available of {total}"


def _wanted(demand: Demand, lack: Lack) -> str:
    need = lack.need
    unit = f"set{'s' * (lack.want != 1)} of {need.peers} peers" if need.peers > 1 else "worker" + "s" * (lack.want != 1)
    amounts = ", ".join(f"{format_quantity(name, amount)} {name}" for name, amount in need.resources)
    zone = " in one zone" if demand.placement.needs_one_zone else ""
    return f"needs {lack.want} {unit}{f' with {amounts}' if amounts else ''}{zone}"


def _ruled_out(room: Room, need: Need, free: str) -> str:
    """Each node counted once, under the first thing that it lacks."""
    left = room.mask(room.live).copy()
    nodes = _count(int(left.sum()), "node")
    counts: list[str] = []
    for passes, one, many in _tests(room, need, free):
        if failing := int((left & ~passes).sum()):
            counts.append(f"{failing} {one if failing == 1 else many}")
        left &= passes
    if able := int(left.sum()):
        counts.append(f"{able} {'has' if able == 1 else 'have'} room")
    return f"{nodes}: {', '.join(counts)}" if counts else "no node has joined"


def _tests(room: Room, need: Need, free: str) -> Iterator[tuple[Mask, str, str]]:
    if need.node is not None:
        yield room.mask(room.eligible((), need.node)), f"is not {need.node}", f"are not {need.node}"
    for tag in need.tags:
        yield room.mask(room.eligible((tag,))), f"lacks tag {tag}", f"lack tag {tag}"
    for name, amount in need.resources:
        short = f"under {format_quantity(name, amount)} {name}{free}"
        if name == GPU and free:
            short += " on one device" if amount < WHOLE else " in whole devices"
        yield room.caps_by(name, amount) > 0, f"has {short}", f"have {short}"
    short = f"under {_count(need.peers, 'peer')}{free}"
    yield np.greater_equal(room.columns[Column.OPEN], need.peers), f"has {short}", f"have {short}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
