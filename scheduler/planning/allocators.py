"""Placing one stage of a reservation in its window: as soon or late as can be, or spread over quiet times."""

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import pairwise
from math import prod
from operator import add, mul, sub
from typing import NamedTuple

from .timeline import Run, Timeline, Vector

_SMOOTHNESS = 10


class Gangs(NamedTuple):
    """One stage. A gang starts together and is never paused."""

    amounts: Vector
    number: int
    duration: int


class Site(NamedTuple):
    """Where a stage is to go. The first amount of every vector is peers."""

    capacity: Vector
    taken: Timeline
    """The most that is taken at each moment, in any repetition of the request."""
    load: Timeline
    """What is taken in its first repetition."""
    start: int
    end: int
    early: bool

    def fit(self, taken: Vector, gang: Vector) -> int:
        amounts = zip(self.capacity, taken, gang, strict=True)
        return max(0, min((total - used) // amount for total, used, amount in amounts if amount))

    def book(self, start: int, gangs: Gangs, count: int) -> Run:
        run = Run(start, start + gangs.duration, tuple(amount * count for amount in gangs.amounts))
        self._combine(run, add)
        return run

    def unbook(self, run: Run) -> None:
        self._combine(run, sub)

    def _combine(self, run: Run, operator: Callable[[int, int], int]) -> None:
        self.taken.combine(run, operator)
        if self.load is not self.taken:
            self.load.combine(run, operator)


Allocator = Callable[[Site, Gangs], Iterator[tuple[Run, int]]]
"""Books what it can, and yields each run with the gangs in it."""


def greedy(site: Site, gangs: Gangs) -> Iterator[tuple[Run, int]]:
    """Place all that fit at the favoured end of the window, then move past the moment that was tightest."""
    start, end, left = site.start, site.end, gangs.number
    while left and start + gangs.duration <= end:
        first = start if site.early else end - gangs.duration
        fits = [(site.fit(run.amounts, gangs.amounts), run) for run in site.taken.runs(first, first + gangs.duration)]
        room = min(fit for fit, _ in fits)
        tight = [run for fit, run in fits if fit == room][-1 if site.early else 0]
        if room:
            yield site.book(first, gangs, count := min(left, room)), count
            left -= count
        else:
            tight = site.taken.run_at(tight.start)  # nothing can start within it, however long it is
        start, end = (tight.end, end) if site.early else (start, tight.start)


def aligned(site: Site, gangs: Gangs) -> Iterator[tuple[Run, int]]:
    """Cut the window into slots of one duration, and give batches to whichever is the least loaded."""
    slots = _Slots(site, gangs)
    batch, left = max(1, gangs.number // max(slots.count, 1) // _SMOOTHNESS), gangs.number
    # Each entry stands for the slots from its first to its last, which are alike.
    cheapest = [(slots.cost(first), first, last) for first, last in slots.alike()]
    heapify(cheapest)
    while left and cheapest:
        cost, slot, last = heappop(cheapest)
        if count := min(batch, left, slots.room(slot)):
            yield site.book(slots.start(slot), gangs, count), count
            left -= count
            heappush(cheapest, (slots.cost(slot), slot, slot))
            if slot < last:
                heappush(cheapest, (cost, slot + 1, last))


class _Slots:
    """The window cut into slots of one duration, which are numbered from its favoured end."""

    def __init__(self, site: Site, gangs: Gangs) -> None:
        self._site, self._gangs = site, gangs
        self.count = max(0, (site.end - site.start) // gangs.duration)
        # These turn the amounts of unlike resources into shares of the cluster over one denominator.
        totals = [total or 1 for total in site.capacity[1:]]
        self._scales = [prod(totals) // total for total in totals]

    def start(self, slot: int) -> int:
        site, duration = self._site, self._gangs.duration
        return site.start + slot * duration if site.early else site.end - (slot + 1) * duration

    def alike(self) -> Iterator[tuple[int, int]]:
        site, duration, edges = self._site, self._gangs.duration, {0, self.count}
        for timeline in (site.taken, site.load) if self.count else ():
            for run in timeline.runs(site.start, site.end):
                distance = run.start - site.start if site.early else site.end - run.start
                edges |= {min(distance // duration, self.count), min(-(-distance // duration), self.count)}
        return ((first, stop - 1) for first, stop in pairwise(sorted(edges)))

    def room(self, slot: int) -> int:
        return min(self._site.fit(run.amounts, self._gangs.amounts) for run in self._runs(self._site.taken, slot))

    def cost(self, slot: int) -> int:
        """The share of the fullest resource, summed over the slot's time."""
        fractions = ((run, map(mul, run.amounts[1:], self._scales)) for run in self._runs(self._site.load, slot))
        return sum((run.end - run.start) * max(each, default=0) for run, each in fractions)

    def _runs(self, timeline: Timeline, slot: int) -> Iterator[Run]:
        return timeline.runs(self.start(slot), self.start(slot) + self._gangs.duration)
