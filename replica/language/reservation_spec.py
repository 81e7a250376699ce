"""A reservation as its author wrote it, and the rules that it must keep."""

from enum import StrEnum

from ...scheduler.base.lean import lean
from ...scheduler.model.machine import Resources
from ...scheduler.model.quantities import format_duration
from ...scheduler.planning.planner import DAY, Order, Request, Stage
from .. import limits
from .schema import NAME, Invalid, choice, integer, of, record, sequence
from .units import duration, resources

_TIME = integer(0, 2**48)
_CONTAINERS = integer(1, limits.TASK_PEERS)


class Planner(StrEnum):
    ALIGNED = "aligned"
    GREEDY = "greedy"


class Favor(StrEnum):
    EARLY = "early"
    LATE = "late"


@lean(kw_only=True)
class StageSpec:
    resources: Resources = of(resources(round_up=True), ())
    count: int = of(_CONTAINERS)
    gang: int = of(_CONTAINERS, 1)
    duration: int = of(duration(least=1))

    def __attrs_post_init__(self) -> None:
        if self.count % self.gang:
            raise Invalid(f"{self.count} is no multiple of the gang, {self.gang}", "count")


@lean(kw_only=True)
class ReservationSpec:
    id: str = of(NAME)
    arrival: int = of(_TIME, 0)
    deadline: int = of(_TIME)
    stages: tuple[StageSpec, ...] = of(sequence(record(StageSpec), limits.STAGES, least=1))
    order: Order = of(choice(Order), Order.ALL)
    planner: Planner = of(choice(Planner), Planner.ALIGNED)
    favor: Favor = of(choice(Favor), Favor.EARLY)
    period: int | None = of(duration(least=1), None)

    def __attrs_post_init__(self) -> None:
        window, durations = self.deadline - self.arrival, [stage.duration for stage in self.stages]
        needed = 1 if self.order is Order.ANY else sum(durations) if self.order.is_sequence else max(durations)
        if window < needed:
            raise Invalid(f"must be at least {format_duration(needed)} after the arrival", "deadline")
        if self.period is not None and (self.period < window or DAY % self.period):
            raise Invalid(
                f"must divide a day, and be no shorter than the window of {format_duration(window)}", "period"
            )

    def request(self) -> Request:
        stages = tuple(Stage(each.resources, each.count, each.gang, each.duration) for each in self.stages)
        aligned, early = self.planner is Planner.ALIGNED, self.favor is Favor.EARLY
        return Request(self.arrival, self.deadline, stages, self.order, aligned, early, self.period)


RESERVATION = record(ReservationSpec)
