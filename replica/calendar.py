"""The accepted reservations, with a table of their plans by which any moment is looked up without visiting them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
from attrs import evolve, field

from ..scheduler.base.arrays import HIGHEST, LOWEST, Ints, Mask, ints, sealed, zeros
from ..scheduler.base.lean import lean
from ..scheduler.base.maps import Map
from ..scheduler.model.machine import Resources
from ..scheduler.planning.planner import Plan
from .language.reservation_spec import ReservationSpec

# The rows of `Calendar.spans`.
_ACCEPTED, _INDEX, _START, _END, _PERIOD, _DEADLINE, _OVER_AT = range(7)
_LATEST = 1 << 60


@lean()
class Reservation:
    spec: ReservationSpec
    plan: Plan
    accepted: int
    """The offset of its acceptance or last update."""
    over_at: int
    """Its deadline by the replica's clock, which a leap of the timestamps does not reach."""


class Absence(NamedTuple):
    """A node that has gone, and whose capacity plans still count on."""

    node: str
    until: int
    """By the replica's clock."""
    capacity: Resources


class Moment(NamedTuple):
    """What is reserved at one time, and between which times that stays so."""

    time: int = 0
    since: int = LOWEST
    until: int = HIGHEST
    active: tuple[tuple[str, Resources], ...] = ()
    """Oldest first."""

    def load(self) -> Counter[str]:
        load = Counter[str]()
        for _, amounts in self.active:
            load.update(dict(amounts))
        return load


@lean(eq=False)
class Calendar:
    reservations: Map[str, Reservation] = field(factory=Map[str, Reservation])
    absences: tuple[Absence, ...] = ()
    now: Moment = field(factory=Moment)
    """The present moment, as it was last looked up."""
    named: Map[int, str] = field(factory=Map[int, str])
    """The name of each reservation, by the offset of its acceptance."""
    spans: Ints = field(factory=lambda: sealed(zeros(7, 0)))
    """A column for each span of each plan, in order of acceptance."""

    def adding(self, *newest: Reservation) -> Calendar:
        columns = [
            [each.accepted, index, start, end, each.plan.period or 0, each.plan.deadline, each.over_at]
            for each in newest
            for index, (start, end, _) in enumerate(each.plan.spans)
        ]
        return evolve(
            self,
            reservations=self.reservations.update({each.spec.id: each for each in newest}),
            named=self.named.update({each.accepted: each.spec.id for each in newest}),
            spans=sealed(np.concatenate([self.spans, ints(columns).reshape(-1, len(self.spans)).T], axis=1)),
        )

    def without(self, *names: str) -> Calendar:
        reservations, named, offsets = self.reservations, self.named, list[int]()
        for name in names:
            offsets.append(reservations[name].accepted)
            reservations, named = reservations.discard(name), named.discard(offsets[-1])
        spans = self.spans.compress(~np.isin(self.spans[_ACCEPTED], offsets), axis=1) if names else self.spans
        return evolve(self, reservations=reservations, named=named, spans=sealed(spans))

    def _names(self, chosen: Mask) -> list[str]:
        return [self.named[offset] for offset in dict.fromkeys(self.spans[_ACCEPTED, chosen].tolist())]

    def over(self, time: int, clock: int) -> list[str]:
        spans = self.spans
        return self._names((spans[_PERIOD] == 0) & (spans[_DEADLINE] <= time) & (spans[_OVER_AT] <= clock))

    def plans_touching(self, start: int, end: int) -> list[Plan]:
        spans = self.spans
        names = self._names((spans[_START] < end) & ((spans[_END] > start) | (spans[_PERIOD] > 0)))
        return [self.reservations[name].plan for name in names]

    def at(self, time: int) -> Moment:
        time, period = min(max(time, -1), _LATEST), self.spans[_PERIOD]
        shift = np.maximum(time - self.spans[_START], 0) // np.maximum(period, 1) * period
        start, end = self.spans[_START] + shift, self.spans[_END] + shift
        edges = np.concatenate([start, end, start + period])
        active: list[tuple[str, Resources]] = []
        current: list[list[int]] = self.spans[: _INDEX + 1, (start <= time) & (time < end)].T.tolist()
        for offset, index in current:
            active.append((name := self.named[offset], self.reservations[name].plan.spans[index].resources))
        since, until = edges[edges <= time].max(initial=LOWEST), edges[edges > time].min(initial=HIGHEST)
        return Moment(time, int(since), int(until), tuple(active))
