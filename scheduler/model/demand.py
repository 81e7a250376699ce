"""A job as the scheduler sees it: compiled to a demand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from attrs import evolve, frozen

from ..base.arrays import fingerprint
from .lanes import UNRESTRICTED, Lane, Need, Restrictions, colocated_lane, separate_lanes
from .machine import Resources
from .task import Placement, Sizing, TaskDemand

DEFAULT_QUEUE = "root.default"
MAX_TASKS = 1 << 8
"""Placement packs a task's index into the bits of one int64, so this cannot simply be raised."""


class JobScheduler(StrEnum):
    BALANCED = "balanced"
    GREEDY = "greedy"
    PERCENTAGE = "percentage"


class Terms(NamedTuple):
    """What a job says about sharing the cluster with other teams."""

    queue: str = DEFAULT_QUEUE
    reservation: str | None = None
    preemptible: bool = True
    may_preempt: bool = True
    user: str = ""
    time_limit: int | None = None
    is_blocked: bool = False
    """It waits for something other than room, and is not tried."""


class Age(NamedTuple):
    """The times in a job's life, by the replica's clock."""

    submitted: int
    waits_since: int
    """When it was submitted, or last stopped whole."""
    after_loss: bool = False
    """It was stopped because of a lost node, and has not run since."""
    started: int = 0
    ran: int = 0
    """Kept only for a job with a time limit: when its present run began, and how long those before it took."""


DEFAULT_TERMS = Terms()


@frozen(kw_only=True)
class Demand:
    """All that the scheduler knows of a job. It has no command, and no code."""

    job: str
    priority: int
    percentage: int
    placement: Placement
    colocated: bool
    tasks: tuple[TaskDemand, ...]
    """Its own, in topological order, and then any former parts of them."""
    own_tasks: tuple[TaskDemand, ...]
    lanes: tuple[Lane, ...]
    lane_of: tuple[int, ...]
    """For each task, the index of its lane."""
    elastic_lanes: tuple[int, ...]
    """The indexes of the fixed lanes that can have extras."""
    desiring_lanes: tuple[int, ...]
    """The indexes of the lanes whose units above the minimum are desired or run items, and so are not extras."""
    minimum: int
    """How many peers its minimum takes."""
    shape: int
    """Equal for jobs whose minimums fit and fail alike."""
    has_immovable_task: bool
    terms: Terms
    restrictions: Restrictions

    @property
    def former_parts(self) -> tuple[TaskDemand, ...]:
        return self.tasks[len(self.own_tasks) :]

    @property
    def finished(self) -> int:
        """How many slots it leaves out because they have finished."""
        return sum(task.finished.bit_count() for task in self.own_tasks)

    @property
    def leading_parts(self) -> Sequence[int]:
        """The indexes of all its tasks and former parts, or in a colocated job only of the first in each lane."""
        return [lane.tasks[0] for lane in self.lanes] if self.colocated else range(len(self.tasks))

    def need_of(self, part: int) -> Need:
        return self.lanes[self.lane_of[part]].need

    def sizing_of(self, part: int) -> Sizing:
        """A colocated set is sharded if any of its tasks is."""
        return self.lanes[self.lane_of[part]].sizing

    def parts_of(self, task: int) -> list[int]:
        """The index of one of its own tasks, and then those of that task's former parts."""
        former = range(len(self.own_tasks), len(self.tasks))
        return [task, *(part for part in former if self.tasks[part].name == self.tasks[task].name)]

    @property
    def request(self) -> Resources:
        """All that its minimum takes, peers included."""
        amounts: Counter[str] = Counter()
        for lane in self.lanes:
            amounts.update({name: amount * lane.low for name, amount in lane.need.amounts})
        return tuple(sorted((+amounts).items()))

    @property
    def preemption_tier(self) -> int:
        """Higher for a job that should be preempted later. One with an immovable task would not come back."""
        return 2 * self.has_immovable_task + (not self.terms.preemptible)

    @property
    def pins(self) -> list[str]:
        return sorted({task.node for task in self.tasks if task.node and task.high})

    @property
    def has_driver(self) -> bool:
        """Whether its first task is one worker that is packed before the others, as Spark's driver is."""
        packed = self.placement not in (Placement.SPREAD, Placement.LEAST_STRANDING) and not self.colocated
        return packed and len(self.own_tasks) > 1 and self.tasks[0].asked_bounds[1] == 1

    def frozen_at(self, counts: Sequence[int]) -> Demand:
        """This demand once it runs with `counts` workers: its immovable tasks can no longer grow or shrink."""
        sized = zip(self.tasks, counts, strict=True)
        tasks = [task.fixed_at(count) if task.immovable else task for task, count in sized]
        return evolve(self, tasks=tuple(tasks)).restricted(self.restrictions, running=True)

    def with_items_left(self, task: str, left: int, *, running: bool) -> Demand:
        tasks = tuple(each.with_items_left(left) if each.name == task else each for each in self.tasks)
        return self if tasks == self.tasks else evolve(self, tasks=tasks).restricted(self.restrictions, running=running)

    def restricted(self, restrictions: Restrictions, *, running: bool) -> Demand:
        return compile_demand(
            self.job,
            self.tasks,
            priority=self.priority,
            percentage=self.percentage,
            placement=self.placement,
            colocated=self.colocated,
            terms=self.terms,
            restrictions=restrictions,
            running=running,
        )


def compile_demand(
    name: str,
    tasks: Sequence[TaskDemand],
    *,
    priority: int = 0,
    percentage: int = 0,
    placement: Placement = Placement.SPREAD,
    colocated: bool = False,
    terms: Terms = DEFAULT_TERMS,
    restrictions: Restrictions = UNRESTRICTED,
    running: bool = False,
) -> Demand:
    """Divide the tasks into lanes, and work out what follows from those."""
    # Zoned jobs each live in a zone of their own choosing, so one's failure says nothing of another's.
    scope = name if placement.prefers_one_zone else ""
    tasks = tuple(tasks)
    own = tuple(task for task in tasks if not task.is_former) if tasks[-1].is_former else tasks
    if colocated:
        firsts = range(0, len(tasks), len(own))
        lanes = [colocated_lane(tasks[first : first + len(own)], first, scope, restrictions) for first in firsts]
    else:
        lanes = separate_lanes(name, tasks, placement, scope, restrictions, running)
    lane_of = {task: index for index, lane in enumerate(lanes) for task in lane.tasks}
    shape = [(lane.need.tags, lane.need.node, lane.need.resources, lane.need.peers, lane.low) for lane in lanes]
    elastic_lanes = [index for index, lane in enumerate(lanes) if lane.can_have_extras and not lane.need.floats]
    return Demand(
        job=name,
        priority=priority,
        percentage=percentage,
        placement=placement,
        colocated=colocated,
        tasks=tasks,
        own_tasks=own,
        lanes=tuple(lanes),
        lane_of=tuple(lane_of[task] for task in range(len(tasks))),
        elastic_lanes=tuple(elastic_lanes),
        desiring_lanes=tuple(index for index, lane in enumerate(lanes) if lane.sizing is not Sizing.ELASTIC),
        minimum=sum(lane.low * lane.need.peers for lane in lanes),
        shape=fingerprint(placement.value, tasks[0].asked_bounds[1] == 1, shape, *restrictions),
        has_immovable_task=any(task.immovable for task in tasks),
        terms=terms,
        restrictions=restrictions,
    )
