"""Stopping whole jobs: after a loss of nodes, and by preemption."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..admitting.grounds import Ground, compares_priorities
from ..admitting.victims import Victims, only_the_needed
from ..base.arrays import Ints, Mask, marked, sums_before, sums_by, where, zeros
from ..draft.draft import Draft
from ..draft.job import DraftJob
from ..draft.offer import Clearing, Offer, shortfalls
from ..draft.quotas import Quotas
from ..draft.running_table import PREEMPTION_TIER, PRIORITY, RANK, SIZING, TRAITS, UNIT, RunningTable
from ..model.lanes import Need
from ..model.queues import AMOUNTS, PriorityScope, leaves_in
from ..model.task import Sizing
from ..placing.acquire import Donors
from ..placing.place import Lack
from .extras import Extras
from .order import ONE_BY_ONE

_OTHER_SETS = 8
"""So many other sets of victims are compared with the one that the smallest jobs make."""
_SIZES_TRIED = 4
"""So many sizes of job are tried at each place in the beginning of a set."""
_FEW_VICTIMS = 32
"""With more, the first set stands, less the jobs that the asker has left room for where they are."""
_SIZE_BITS = 41
_PRIORITY_BITS = 19
"""A key has the tier, the place of the priority among those that there are, and the size."""


def _priorities(draft: Draft) -> Ints:
    """For each running lane, how many lower priorities there are among those that its own is compared with."""
    running, quotas = draft.running, draft.quotas
    _, places = np.unique(running.table[PRIORITY], return_inverse=True)
    if quotas and quotas.tree.sharing.priority_scope is PriorityScope.QUEUE:
        pairs, places = np.unique(running.leaves * len(places) + places, return_inverse=True)
        leaves = pairs // len(places)
        places = places - leaves.searchsorted(leaves).take(places)
    return np.minimum(places, (1 << _PRIORITY_BITS) - 1)


def _is_preemptible(lanes: Ints) -> Mask:
    return lanes[PREEMPTION_TIER] % 2 == 0


class _Unsheltered(Ground):
    """Jobs that come first in some order, unless they stand within the guarantee of another queue."""

    def __init__(self, quotas: Quotas | None, asker: DraftJob) -> None:
        super().__init__(asker)
        self._quotas = quotas

    def _lower_priority(self, lanes: Ints) -> tuple[Mask, Mask]:
        """Whether each lane's priority is lower than the asker's, and whether it is neither lower nor higher."""
        leaves = leaves_in(lanes[TRAITS:]) if self._quotas else zeros(lanes.shape[1])
        lead = (self.asker.demand.priority - lanes[PRIORITY]) * compares_priorities(self._quotas, self.asker, leaves)
        return lead > 0, lead == 0

    def _unsheltered(self, running: RunningTable, lanes: Ints, chosen: Mask) -> Mask:
        if (quotas := self._quotas) is None or not chosen.any():
            return chosen
        leaf = quotas.tree.leaf(self.asker.demand.terms)
        sheltered = quotas.shelters(running, lanes, quotas.tree.lineages[leaf])
        return chosen & ((leaves_in(lanes[TRAITS:]) == leaf) | ~sheltered)


class WouldStopFirst(_Unsheltered):
    """For a running job after a loss: the lower priorities, then the preemptible, then the newer."""

    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        (lower, equal), preemptible = self._lower_priority(lanes), _is_preemptible(lanes)
        newer: Mask = lanes[RANK] > (self.asker.rank or 0)
        first_of_equals = preemptible & newer if self.asker.demand.terms.preemptible else preemptible | newer
        return self._unsheltered(running, lanes, lower | (equal & first_of_equals))


class NewerAndWouldStopFirst(WouldStopFirst):
    """For an extra under the greedy job scheduler, which comes before the minimums of newer jobs only.

    It spares those with desired units, which would take the room straight back.
    """

    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        desiring = np.isin(lanes[RANK], lanes[RANK, lanes[SIZING] != Sizing.ELASTIC])
        return super().allowed(running, lanes) & (lanes[RANK] > (self.asker.rank or 0)) & ~desiring


class LowerPriorities(_Unsheltered):
    """For a job that a loss has stopped: only the lower priorities."""

    def allowed(self, running: RunningTable, lanes: Ints) -> Mask:
        return self._unsheltered(running, lanes, self._lower_priority(lanes)[0])


class _InBatches(Victims):
    def batch(self, lack: Lack) -> int:
        """A part of what is missing, since one victim may make room for many units. Small asks go one by one."""
        return max(1, (lack.want - lack.have) // ONE_BY_ONE) if lack.cap is None else 1


class AfterLoss(_InBatches):
    """The lowest priority first, then the preemptible, then the newest."""

    def keys(self, draft: Draft) -> Ints:
        return -(2 * _priorities(draft) + ~_is_preemptible(draft.running.table))


class _LeastWork(_InBatches):
    """The preemptible first, then the lowest priority, then the smallest, then the newest."""

    def __init__(self, ground: Ground, extras: Extras, keys: Ints) -> None:
        super().__init__(ground, extras)
        self._keys = keys

    def keys(self, draft: Draft) -> Ints:
        return self._keys

    def clearings(self, draft: Draft, offer: Offer, need: Need) -> Iterable[Clearing]:
        """By the most protected job that has to go, then the work that stops, then the number of jobs."""
        hopeful = offer.sufficient(draft.room, need)
        if not len(hopeful.lanes):
            return ()
        by_node = hopeful.by_node(shortfalls(draft.room, need))
        offer, firsts, lasts = by_node.offer, by_node.firsts, by_node.lasts()
        ranks, is_victim = draft.running.table[RANK].take(offer.lanes), offer.levels < 0
        begins_node, follows_an_extra = firsts == np.arange(len(firsts)), ~np.roll(is_victim, 1)
        begins_job = is_victim & ((np.diff(ranks, prepend=-1) != 0) | begins_node | follows_an_extra)
        protections, sizes = np.divmod(-offer.keys * is_victim, 1 << _SIZE_BITS)
        work, jobs = (sums_before(each, firsts) + each for each in (sizes * begins_job, begins_job.astype(np.int64)))
        order = np.lexsort((-ranks[lasts], jobs[lasts], work[lasts], protections[lasts]))
        return map(by_node.clearing, lasts[order])


def _preemption_keys(draft: Draft, quotas: Quotas) -> Ints:
    """The keys for `_LeastWork`. A job's size is all that it holds, weighed as a queue's load is."""
    running = draft.running
    jobs: Ints = running.table[RANK].searchsorted(running.table[RANK])
    of_lanes = quotas.weigh(running.traits[AMOUNTS:]) * (running.held // running.table[UNIT])
    tiers: Ints = running.table[PREEMPTION_TIER]
    protections = tiers << _PRIORITY_BITS | _priorities(draft)
    return -(protections << _SIZE_BITS | sums_by(jobs, of_lanes, len(jobs)).take(jobs))


def _rows_of(running: RunningTable, jobs: list[DraftJob]) -> Mask:
    return np.isin(running.table[RANK], [job.rank or 0 for job in jobs])


class _Cost(NamedTuple):
    """The cost of a set of victims. The lowest is best."""

    protection: int
    work: int
    jobs: int
    ages: list[int]


Book = Callable[[list[Donors]], Lack | None]
"""Books the asker's minimum from free room, extras and these further tiers."""


class VictimSearch:
    """The best set of victims is a knapsack problem, so this compares a few sets that are each built greedily.

    The first is made of the smallest jobs. The others begin with one larger job, and then with two or more.
    """

    def __init__(self, draft: Draft, quotas: Quotas, ground: Ground, extras: Extras, book: Book) -> None:
        self._draft, self._ground, self._extras, self._book = draft, ground, extras, book
        self._keys = _preemption_keys(draft, quotas)

    def find(self) -> list[DraftJob] | None:
        """Book the asker, and return the jobs that were stripped for it. None if it can't be done."""
        draft, start = self._draft, self._draft.checkpoint()
        allowed = self._ground.candidates(draft)
        tried, best = self._beginning_with([])
        if not 0 < len(tried) <= _FEW_VICTIMS or (best is not None and len(best) < 2):
            return best
        bookings = draft.journal[start:]
        draft.roll_back(start)
        beginnings = self._longer_beginnings([], allowed, tried, best)
        for firsts in islice(beginnings, _OTHER_SETS):  # the list grows meanwhile
            tried, stopped = self._beginning_with(firsts)
            if stopped is not None and (best is None or self._cost(stopped) < self._cost(best)):
                best, bookings = stopped, draft.journal[start:]
            draft.roll_back(start)
            several_made_up_the_rest = stopped is not None and len(stopped) > len(firsts) + 1
            if several_made_up_the_rest and len(beginnings) < _OTHER_SETS:  # one larger job may do it for less
                beginnings.extend(self._longer_beginnings(firsts, allowed, tried, best))
        draft.redo(bookings)
        return best

    def _beginning_with(self, firsts: list[DraftJob]) -> tuple[list[DraftJob], list[DraftJob] | None]:
        """The jobs that were stripped on the way, and those that the asker needs, if it could be booked."""
        draft, start = self._draft, self._draft.checkpoint()
        victims = _LeastWork(self._ground, self._extras, self._keys)
        for job in firsts:
            if victims.may_stop(draft, job):
                victims.strip(draft, job)
        if self._book([victims]) is not None:
            draft.roll_back(start)
            return victims.taken, None
        stopped = [job for job in dict.fromkeys(victims.taken) if job.is_short]
        if len(stopped) > _FEW_VICTIMS:
            return victims.taken, stopped
        return victims.taken, only_the_needed(draft, stopped, start, lambda: self._book([]), self._protection)

    def _longer_beginnings(
        self, firsts: list[DraftJob], allowed: Mask, tried: list[DraftJob], best: list[DraftJob] | None
    ) -> list[list[DraftJob]]:
        """`firsts` with one more job, of each size that might beat the best.

        The neighbours of the jobs that were tried come first, and then the largest.
        """
        draft, running = self._draft, self._draft.running
        protections, sizes = np.divmod(-self._keys, 1 << _SIZE_BITS)
        if best is not None:
            cost = self._cost(best)
            allowed = allowed & (protections <= cost.protection) & (sizes <= cost.work - self._cost(firsts).work)
        if firsts:
            allowed = allowed & (sizes <= self._cost(firsts[-1:]).work)  # so that no set is tried in two orders
        were_tried, began_the_try = _rows_of(running, tried), _rows_of(running, tried[: len(firsts) + 1])
        nodes = marked(draft.all_units.nodes_of(running, were_tried), draft.room.size)
        is_neighbour = marked(draft.all_units.lanes_on(running, nodes), len(sizes))
        rows = where(allowed & ~began_the_try)
        rows = rows.take(np.lexsort((-rows, were_tried[rows], ~is_neighbour[rows], -sizes[rows])))
        of_each_size = rows[np.diff(sizes.take(rows), prepend=-1) != 0]
        near_first = of_each_size.take((~is_neighbour[of_each_size]).argsort(kind="stable"))
        return [[*firsts, draft.lane_at(row).job] for row in near_first[:_SIZES_TRIED].tolist()]

    def _protection(self, job: DraftJob) -> tuple[int, int]:
        return -self._keys.item(job.row or 0), -(job.rank or 0)

    def _cost(self, stopped: list[DraftJob]) -> _Cost:
        parts = [divmod(self._protection(job)[0], 1 << _SIZE_BITS) for job in stopped]
        return _Cost(
            protection=max((protection for protection, _ in parts), default=0),
            work=sum(size for _, size in parts),
            jobs=len(stopped),
            ages=sorted((-(job.rank or 0) for job in stopped), reverse=True),
        )
