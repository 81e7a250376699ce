"""Which waiting jobs to try, and trying one."""

from collections.abc import Iterator

import numpy as np

from . import line, waiting
from .arrays import Ints, Mask, everything, ints, where, zeros
from .donors import Extras, acquire
from .draft import Draft
from .model import GPU, WHOLE, Demand, JobScheduler, floating
from .placement import Lack, place
from .share import Share
from .state import Column, Schedule, Tenant


def try_minimum(draft: Draft, share: Share) -> Lack | None:
    """Book a waiting job's minimum, at the cost of extras only."""
    return acquire(draft, share.missing(), [Extras(draft.policy.minimum_key(draft.starts), draft.starts)])


def lack_when_empty(draft: Draft, demand: Demand) -> Lack | None:
    """What a job would lack if nothing else ran."""
    empty = Draft(Schedule(fleet=draft.room.emptied()))
    return place(empty, Share(Tenant.waiting(demand, 0), empty.policy, None).missing())


def past_hundred_percent(draft: Draft) -> list[Share]:
    """The running jobs for which the percentages have no place, as after a change of job scheduler."""
    percents = draft.line.table[line.PERCENT]
    if draft.job_scheduler is not JobScheduler.PERCENTAGE or percents.sum() <= 100:
        return []
    left = 100
    surplus: list[Share] = []
    for row, percent in enumerate(percents.tolist()):
        if percent > left:
            surplus.append(draft.lane_at(row).share)
        else:
            left -= percent
    return surplus


def within_hundred_percent(draft: Draft) -> Mask:
    """The waiting jobs that could ever fit, and whose percentage has a place after all before them."""
    table = draft.waiting.table
    left = 100 - int(draft.line.table[line.PERCENT].sum())
    eligible = np.zeros(table.shape[1], np.bool_)
    unseen = table[waiting.MINIMUM] <= draft.room.columns[Column.PEERS].sum()
    fitting: set[int] = set()
    while (unseen := unseen & (table[waiting.PERCENT] <= left)).any():
        row = int(unseen.argmax())
        demand = draft.tenants[draft.numbered[table.item(waiting.JOB, row)]].demand
        if demand.shape in fitting or lack_when_empty(draft, demand) is None:
            fitting.add(demand.shape)
            eligible[row], unseen[row], left = True, False, left - demand.percentage
        else:
            unseen &= table[waiting.SHAPE] != demand.shape
    return eligible


def _might_use(draft: Draft, opened: Ints) -> Mask:
    """The waiting jobs of which some worker might fit where room has opened. No other's chances have changed."""
    room, table = draft.room, draft.waiting.table
    if room.has_floating:
        # Floating workers can step aside into that room, and so pass it on to any node that is short of peers.
        idle = room.columns[Column.IDLE]
        crowded = (room.columns[Column.OPEN] > idle) & (idle < table[waiting.MINIMUM].max())
        opened = np.concatenate([opened, where(crowded)])
    extras_yield = len(draft.holdings.lanes_on(draft.line, np.bincount(opened, minlength=room.size) > 0)) > 0
    amounts = room.total if extras_yield else room.free
    offers = {name: amounts[name].take(opened) if name in amounts else zeros(len(opened)) for name in waiting.LEAST}
    if not extras_yield and room.columns[Column.DEVICES].size:
        devices = room.columns[Column.DEVICES][opened]
        offers[GPU] = np.maximum(devices.max(axis=1), (devices == WHOLE).sum(axis=1) * WHOLE)
    fits = everything(table.shape[1])
    for name, column in waiting.LEAST.items():
        fits[table[column] > offers[name].max()] = False
    return fits


class Candidates:
    """The waiting jobs worth a try, in order. One failure rules out all that would fail the same way."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._table = draft, waiting.NO_WAITERS
        self._hopeful = np.zeros(0, np.bool_)

    def __iter__(self) -> Iterator[Share]:
        draft = self._draft
        if draft.job_scheduler is not JobScheduler.PERCENTAGE and draft.opened == set():
            yield from map(draft.share, draft.newcomers)
        elif (table := draft.waiting.table).size:
            self._table, self._hopeful = table, self._worth_a_try()
            while self._hopeful[row := int(self._hopeful.argmax())]:
                self._hopeful[row] = False
                yield draft.share(draft.numbered[table.item(waiting.JOB, row)])

    def _worth_a_try(self) -> Mask:
        draft = self._draft
        if draft.job_scheduler is JobScheduler.PERCENTAGE:
            return within_hundred_percent(draft)
        if draft.opened is None or draft.newcomers:
            return everything(draft.waiting.table.shape[1])
        return _might_use(draft, ints(sorted(draft.opened)))

    def rule_out(self, demand: Demand, lack: Lack) -> None:
        table, shortage = self._table, lack.shortage
        self._hopeful &= table[waiting.SHAPE] != demand.shape
        if shortage is None or not all(lane.need.floats for lane in demand.lanes):
            return
        if shortage.nodes == self._draft.room.live:
            self._hopeful &= table[waiting.MINIMUM] <= lack.have
        for tags in shortage.needs:
            self._hopeful &= (table[waiting.NEED] != floating(tags).key) | (table[waiting.UNITS] <= lack.have)
