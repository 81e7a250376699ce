"""Which waiting jobs to try, and trying one."""

from collections.abc import Iterator

import numpy as np

from . import line, waiting
from .arrays import Ints, Mask
from .donors import Extras, acquire
from .draft import Draft
from .model import Demand, JobScheduler, floating
from .placement import Lack, place
from .share import Share
from .state import NO_SEATS, Column, Schedule, Tenant


def try_minimum(draft: Draft, share: Share) -> Lack | None:
    """Book a waiting job's minimum, at the cost of extras only."""
    return acquire(draft, share.missing(), [Extras(draft.policy.minimum_key(draft.starts), draft.starts)])


def lack_when_empty(draft: Draft, demand: Demand) -> Lack | None:
    """What a job would lack if nothing else ran."""
    empty = Draft(Schedule(fleet=draft.room.emptied()))
    tasks = len(demand.tasks)
    return place(empty, Share(Tenant(demand, 0, None, (NO_SEATS,) * tasks, (0,) * tasks), empty.policy, None).missing())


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
    table = draft.waiting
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


class Candidates:
    """The waiting jobs worth a try, in order. One failure rules out all that would fail the same way."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._table: Ints = draft.waiting
        if draft.job_scheduler is JobScheduler.PERCENTAGE:
            self._hopeful = within_hundred_percent(draft)
        elif draft.room_grew:
            self._hopeful = np.ones(self._table.shape[1], np.bool_)
        else:
            self._hopeful = self._table[waiting.JOB] >= min(draft.newcomers, default=1 << 62)

    def __iter__(self) -> Iterator[Share]:
        while len(self._hopeful) and self._hopeful[row := int(self._hopeful.argmax())]:
            self._hopeful[row] = False
            yield self._draft.share(self._draft.numbered[self._table.item(waiting.JOB, row)])

    def rule_out(self, demand: Demand, lack: Lack) -> None:
        table, shortage = self._table, lack.shortage
        self._hopeful &= table[waiting.SHAPE] != demand.shape
        if shortage is None or not all(lane.need.floats for lane in demand.lanes):
            return
        if shortage.nodes == self._draft.room.live:
            self._hopeful &= table[waiting.MINIMUM] <= lack.have
        for tags in shortage.needs:
            self._hopeful &= (table[waiting.NEED] != floating(tags).key) | (table[waiting.UNITS] <= lack.have)
