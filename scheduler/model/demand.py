"""What the scheduler is told: nodes, and jobs compiled to demands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from attrs import evolve, frozen

from ..base.arrays import fingerprint
from ..base.bits import ALL, lowest_set

Tags = tuple[str, ...]
"""Sorted, without repeats."""
Resources = tuple[tuple[str, int], ...]
"""Sorted by name, without zeros. Memory is in MiB, everything else in thousandths."""
Devices = tuple[int, ...]
"""Some of one node's GPUs, by number, in order."""

PEERS = "peers"
"""Queues and reservations treat peers as one more resource, counted whole."""
GPU = "gpu"
WHOLE = 1000
"""One GPU, in thousandths."""
UNBOUNDED = 1 << 40
DEFAULT_QUEUE = "root.default"

# Placement packs these counts into the bits of one int64, so they cannot simply be raised.
MAX_NODES = 1 << 16
MAX_NODE_PEERS = 1 << 14
MAX_CLUSTER_PEERS = 1 << 24
MAX_TASKS = 1 << 8

MAX_NODE_GPUS = 1024


class JobScheduler(StrEnum):
    BALANCED = "balanced"
    GREEDY = "greedy"
    PERCENTAGE = "percentage"


class Placement(StrEnum):
    SPREAD = "spread"
    TIGHTLY_PACK = "tightly-pack"
    DISTRIBUTE_EVENLY = "distribute-evenly"
    MINIMAL_FRAGMENTATION = "minimal-fragmentation"
    SINGLE_AZ_TIGHTLY_PACK = "single-az-tightly-pack"
    SINGLE_AZ_MINIMAL_FRAGMENTATION = "single-az-minimal-fragmentation"
    AZ_AWARE_TIGHTLY_PACK = "az-aware-tightly-pack"
    LEAST_STRANDING = "least-stranding"

    @property
    def needs_one_zone(self) -> bool:
        return self in (Placement.SINGLE_AZ_TIGHTLY_PACK, Placement.SINGLE_AZ_MINIMAL_FRAGMENTATION)

    @property
    def prefers_one_zone(self) -> bool:
        return self.needs_one_zone or self is Placement.AZ_AWARE_TIGHTLY_PACK


@frozen
class Machine:
    """What a node offers."""

    name: str
    peers: int
    tags: Tags = ()
    zone: str = ""
    resources: Resources = ()

    @property
    def capacity(self) -> Resources:
        return (PEERS, self.peers), *self.resources


@frozen(kw_only=True)
class TaskDemand:
    name: str
    low: int
    high: int
    """Its fewest workers and its most."""
    weight: int = 1
    """Against the other tasks of its job."""
    tags: Tags = ()
    node: str | None = None
    resources: Resources = ()
    immovable: bool = False
    """Once the job runs, this task keeps exactly its workers, where they are."""
    slots: int = ALL
    """The set of the slot numbers that it may have. This and the fields below are the work of `parts.py`."""
    finished: int = 0
    asked: tuple[int, int] | None = None
    is_former: bool = False

    @property
    def asked_bounds(self) -> tuple[int, int]:
        """What `low` and `high` would be if no slot had finished, or were in a former part."""
        return self.asked or (self.low, self.high)

    def fixed_at(self, count: int) -> TaskDemand:
        if not self.finished:
            return evolve(self, low=count, high=count)
        size = count + self.finished.bit_count()
        return evolve(self, low=count, high=count, slots=lowest_set(self.slots, count), asked=(size, size))


@frozen(kw_only=True)
class Need:
    """What one unit of a lane takes from a node: one worker, or one colocated set.

    A need *floats* if any peer with its tags will do. Then its workers are counted
    first and seated last, and may step aside. Any other is *fixed*: booked on a node as it is granted.
    """

    tags: Tags
    node: str | None
    resources: Resources
    peers: int
    floats: bool
    key: int
    """Equal for needs that succeed and fail alike. Positive if floating, negative if fixed."""
    avoided: tuple[str, ...] = ()

    @property
    def gpu(self) -> int:
        return dict(self.resources).get(GPU, 0)

    @property
    def amounts(self) -> Resources:
        return (PEERS, self.peers), *self.resources


class Bounds(NamedTuple):
    """A task's index in its job, and its part of a `TaskDemand`."""

    task: int
    low: int
    high: int
    weight: int


@frozen(kw_only=True)
class Lane:
    """The tasks of one job that compete for the same peers, and their bounds in units."""

    need: Need
    tasks: tuple[int, ...]
    low: int
    high: int
    bounds: tuple[Bounds, ...]
    """Of each task, if they share the lane's units. In a colocated set each has them all."""


class Terms(NamedTuple):
    """What a job says about sharing the cluster with other teams."""

    queue: str = DEFAULT_QUEUE
    reservation: str | None = None
    preemptible: bool = True
    may_preempt: bool = True


class Age(NamedTuple):
    """By the replica's clock."""

    submitted: int
    waits_since: int
    """When it was submitted, or last stopped whole."""
    after_loss: bool = False
    """It was stopped because of a lost node, and has not run since."""


class Restrictions(NamedTuple):
    """What the cluster, and not its author, has decided about a job. Either makes all its lanes fixed."""

    on_closed_node: bool = False
    """It has a worker on a closed node."""
    avoided: tuple[str, ...] = ()
    """The nodes that get no new worker of it."""


DEFAULT_TERMS, UNRESTRICTED = Terms(), Restrictions()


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
    minimum: int
    """In peers."""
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
        """The indexes by which its units are named: of every task and former part, or of a colocated set's first."""
        return [lane.tasks[0] for lane in self.lanes] if self.colocated else range(len(self.tasks))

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


@lru_cache(maxsize=1024)
def floating(tags: Tags) -> Need:
    return Need(tags=tags, node=None, resources=(), peers=1, floats=True, key=fingerprint(tags))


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
    # Zoned jobs each live in a zone of their own choosing, so one's failure says nothing of another's.
    scope = name if placement.prefers_one_zone else ""
    tasks = tuple(tasks)
    own = tuple(task for task in tasks if not task.is_former) if tasks[-1].is_former else tasks
    if colocated:
        firsts = range(0, len(tasks), len(own))
        lanes = [_colocated_lane(tasks[first : first + len(own)], first, scope, restrictions) for first in firsts]
    else:
        lanes = _separate_lanes(tasks, placement, scope, restrictions, running)
    lane_of = {task: index for index, lane in enumerate(lanes) for task in lane.tasks}
    shape = [(lane.need.tags, lane.need.node, lane.need.resources, lane.need.peers, lane.low) for lane in lanes]
    elastic_lanes = [index for index, lane in enumerate(lanes) if lane.low < lane.high and not lane.need.floats]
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
        minimum=sum(lane.low * lane.need.peers for lane in lanes),
        shape=fingerprint(placement.value, tasks[0].asked_bounds[1] == 1, shape, *restrictions),
        has_immovable_task=any(task.immovable for task in tasks),
        terms=terms,
        restrictions=restrictions,
    )


def _colocated_lane(tasks: Sequence[TaskDemand], first: int, scope: str, restrictions: Restrictions) -> Lane:
    """Its unit is one worker of every task, all on one node."""
    low, high = max(task.low for task in tasks), min(task.high for task in tasks)
    return Lane(
        need=_fixed(tasks, scope, restrictions),
        tasks=tuple(range(first, first + len(tasks))),
        low=low,
        high=high,
        bounds=(Bounds(task=first, low=low, high=high, weight=1),),
    )


def _separate_lanes(
    tasks: Sequence[TaskDemand], placement: Placement, scope: str, restrictions: Restrictions, running: bool
) -> list[Lane]:
    """A lane for each fixed task, and one for all the floating tasks that ask for the same tags."""
    needs_more_than_tags = [bool(task.resources or task.node) for task in tasks]
    # A packing strategy places a job's tasks in order, so it takes all of them or none.
    all_fixed = (
        restrictions != UNRESTRICTED
        or placement.prefers_one_zone
        or (placement is not Placement.SPREAD and any(needs_more_than_tags))
    )
    groups: dict[Tags | int, tuple[Need, list[Bounds]]] = {}
    for index, task in enumerate(tasks):
        bounds = Bounds(index, task.low, task.high, task.weight)
        if all_fixed or needs_more_than_tags[index] or (running and task.immovable):
            groups[index] = _fixed([task], scope, restrictions), [bounds]
        else:
            groups.setdefault(task.tags, (floating(task.tags), []))[1].append(bounds)
    lanes: list[Lane] = []
    for need, members in groups.values():
        indexes, lows, highs, _ = zip(*members, strict=True)
        lanes.append(Lane(need=need, tasks=indexes, low=sum(lows), high=sum(highs), bounds=tuple(members)))
    return lanes


def _fixed(members: Sequence[TaskDemand], scope: str, restrictions: Restrictions) -> Need:
    tags = tuple(sorted({tag for task in members for tag in task.tags}))
    node = next((task.node for task in members if task.node), None)
    amounts: Counter[str] = Counter()
    for task in members:
        amounts.update(dict(task.resources))
    resources = tuple(sorted(amounts.items()))
    key = -fingerprint(tags, node, resources, len(members), scope, restrictions.avoided)
    return Need(
        tags=tags,
        node=node,
        resources=resources,
        peers=len(members),
        floats=False,
        key=key,
        avoided=restrictions.avoided,
    )
