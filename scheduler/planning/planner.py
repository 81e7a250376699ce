"""Planning a reservation beside those already accepted, after the planner of Apache Hadoop YARN.

Capacity is one pool, in which the boundaries between nodes play no part. No choice is ever revised and no other
reservation moved, so a refusal does not prove that nothing would fit.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import pairwise
from operator import gt
from typing import NamedTuple

from attrs import frozen

from ..model.machine import PEERS, Resources
from ..model.quantities import MEMORY, format_amounts, format_quantity, format_time
from .allocators import Allocator, Gangs, Site, aligned, greedy
from .timeline import Effort, Run, Timeline, TooCostly, Vector

DAY = 86_400_000
"""Every period divides a day, so the periodic part of a plan repeats daily."""
EFFORT = 200_000


class Order(StrEnum):
    ANY = "any"
    ALL = "all"
    ORDER = "order"
    ORDER_NO_GAP = "order-no-gap"

    @property
    def is_sequence(self) -> bool:
        return self in (Order.ORDER, Order.ORDER_NO_GAP)


class Stage(NamedTuple):
    resources: Resources
    """What one container takes, beside one peer."""
    containers: int
    gang: int
    duration: int


@frozen
class Request:
    arrival: int
    deadline: int
    stages: tuple[Stage, ...]
    order: Order
    aligned: bool
    early: bool
    period: int | None


class Span(NamedTuple):
    start: int
    end: int
    resources: Resources
    """What is reserved, peers included."""


@frozen
class Plan:
    spans: tuple[Span, ...]
    deadline: int
    period: int | None

    def repeated(self, start: int, end: int) -> Iterator[Span]:
        """The spans, and their repetitions, that touch an interval."""
        for first, last, resources in self.spans:
            if self.period:
                passed = max(0, (start - last) // self.period + 1)
                for shift in range(passed * self.period, end - first, self.period):
                    yield Span(first + shift, last + shift, resources)
            elif first < end and last > start:
                yield Span(first, last, resources)


class NoPlan(Exception):
    """The request can't be planned. The message says why."""


def plan(request: Request, others: Sequence[Plan], capacity: Mapping[str, int], step: int, now: int) -> Plan:
    """Times are in ms. Durations round up to the `step`; the window is used as it is, from the next step on."""
    try:
        return _Planner(request, others, capacity, step, now).plan()
    except TooCostly:
        raise NoPlan(
            f"it would take over {EFFORT:,} steps to plan; use larger gangs, or longer durations or periods"
        ) from None


class _Planner:
    def __init__(
        self, request: Request, others: Sequence[Plan], capacity: Mapping[str, int], step: int, now: int
    ) -> None:
        self.request, self.others, self.step, self.effort = request, others, step, Effort(EFFORT)
        self.start, self.end = max(request.arrival, self._round_up(now)), request.deadline
        asked = {name for stage in request.stages for name, _ in stage.resources}
        self.names = [PEERS, *sorted((asked | capacity.keys()) - {PEERS})]
        self.capacity = self._vector(tuple(capacity.items()))

    def _round_up(self, time: int) -> int:
        return -(-time // self.step) * self.step

    def _vector(self, resources: Resources) -> Vector:
        amounts = dict(resources)
        return tuple(amounts.get(name, 0) for name in self.names)

    def plan(self) -> Plan:
        self._check()
        runs = self._attempt(aligned if self.request.aligned else greedy)
        if isinstance(runs, str) and self.request.aligned:
            runs = self._attempt(greedy)
        if isinstance(runs, str):
            raise NoPlan(runs)
        own = Timeline(self.start, self.end, len(self.names), self.effort, runs)
        spans = (
            Span(start, end, tuple(sorted(pair for pair in zip(self.names, amounts, strict=True) if pair[1])))
            for start, end, amounts in own.merged()
        )
        return Plan(tuple(spans), self.end, self.request.period)

    def _check(self) -> None:
        if self.start >= self.end:
            raise NoPlan("its deadline has passed")
        for number, stage in enumerate(self.request.stages, 1):
            what, times = ("container", 1) if self.request.order is Order.ANY else ("gang", stage.gang)
            for name, amount, total in zip(self.names, self._container(stage), self.capacity, strict=True):
                if amount * times > total:
                    asked, there = format_amounts([(name, amount * times)]), format_quantity(name, total)
                    raise NoPlan(f"one {what} of stage {number} takes {asked}, and the cluster has {there}")

    def _container(self, stage: Stage) -> Vector:
        return self._vector((*stage.resources, (PEERS, 1)))

    def _load(self, end: int) -> Timeline:
        spans = (span for other in self.others for span in other.repeated(self.start, end))
        runs = (Run(start, end, self._vector(resources)) for start, end, resources in spans)
        return Timeline(self.start, end, len(self.names), self.effort, runs)

    def _busiest(self, period: int) -> Timeline:
        """For each moment of the window and each resource, the highest load in any repetition."""
        horizon = max([self.start, *(other.deadline for other in self.others)]) + DAY + period
        busiest = Timeline(self.start, self.end, len(self.names), self.effort)
        for start, end, amounts in self._load(horizon).merged():
            shift = (start - self.start) // period * period
            # Shifted back into the first period, and from the second if it reaches into that.
            for back in shift, shift + period:
                busiest.combine(Run(start - back, end - back, amounts), max)
        return busiest

    def _attempt(self, allocate: Allocator) -> list[Run] | str:
        """The runs of every stage that must be placed, or why one could not be."""
        request, load = self.request, self._load(self.end)
        taken = self._busiest(request.period) if request.period else load
        if any(any(map(gt, run.amounts, self.capacity)) for run in taken.runs(self.start, self.end)):
            raise NoPlan("more is reserved in its window already than the cluster has now")
        numbered = list(enumerate(request.stages, 1))[:: 1 if request.early else -1]
        own: list[Run] = []
        for visited, (number, stage) in enumerate(numbered):
            start, end = self._window(own, [stage for _, stage in numbered[visited:]], shared=allocate is aligned)
            site = Site(self.capacity, taken, load, start, end, request.early)
            amounts = tuple(amount * stage.gang for amount in self._container(stage))
            gangs = Gangs(amounts, stage.containers // stage.gang, self._round_up(stage.duration))
            placed = list(allocate(site, gangs))
            runs, count = [run for run, _ in placed], sum(count for _, count in placed)
            if request.order is Order.ANY:
                if count == gangs.number:
                    return runs
                for run in runs:
                    site.unbook(run)
            elif count < gangs.number:
                window = f"between {format_time(start)} and {format_time(end)}"
                return f"only {count} of the {gangs.number} gangs of stage {number} fit {window}"
            elif request.order is Order.ORDER_NO_GAP and _has_gap(runs, site, first=not own):
                return f"stage {number} fits, but not without a gap"
            else:
                own += runs
        return own or "none of its stages fits in its window"

    def _window(self, own: list[Run], unplaced: list[Stage], *, shared: bool) -> tuple[int, int]:
        """In a sequence, what the placed stages have left; if `shared`, this stage's part of that by its demand."""
        start, end, early = self.start, self.end, self.request.early
        if not self.request.order.is_sequence:
            return start, end
        if own:
            start, end = (max(run.end for run in own), end) if early else (start, min(run.start for run in own))
        if not shared:
            return start, end
        weights = [stage.duration * dict(stage.resources).get(MEMORY, 0) * stage.containers for stage in unplaced]
        slack = end - start - sum(self._round_up(each.duration) for each in unplaced)
        duration = self._round_up(unplaced[0].duration)
        if slack < 0 or not any(weights):
            return start, start
        if early:
            return start, (start + duration + slack * weights[0] // sum(weights)) // self.step * self.step
        return self._round_up(end - duration + -slack * weights[0] // sum(weights)), end


def _has_gap(runs: list[Run], site: Site, *, first: bool) -> bool:
    chain = sorted({(run.start, run.end) for run in runs})
    touches = chain[0][0] == site.start if site.early else chain[-1][1] == site.end
    return any(before[1] != after[0] for before, after in pairwise(chain)) or not (first or touches)
