"""Dividing a job's tasks into lanes, each of whose units need the same."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from attrs import evolve, frozen

from ..base.arrays import fingerprint
from .machine import GPU, PEERS, Resources, Tags
from .task import Placement, Sizing, TaskDemand


class Restrictions(NamedTuple):
    """What the cluster, and not its author, has decided about a job. Either makes all its lanes fixed."""

    on_closed_node: bool = False
    """It has a worker on a closed node."""
    avoided: tuple[str, ...] = ()
    """The nodes that get no new worker of it."""


UNRESTRICTED = Restrictions()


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
    one_per_node: str | None = None
    """A name for the job's task, if no node may have two of its workers."""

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
    """The bounds of each task that shares the lane. A colocated lane has one entry, for the whole set."""
    sizing: Sizing

    @property
    def can_have_extras(self) -> bool:
        return self.low < self.high and self.sizing is Sizing.ELASTIC

    @property
    def can_grow(self) -> bool:
        """Whether it has wants, which take their turns in the order."""
        return self.low < self.high and self.sizing in (Sizing.ELASTIC, Sizing.ITEMS)


@lru_cache(maxsize=1024)
def floating(tags: Tags) -> Need:
    return Need(tags=tags, node=None, resources=(), peers=1, floats=True, key=fingerprint(tags))


def colocated_lane(tasks: Sequence[TaskDemand], first: int, scope: str, restrictions: Restrictions) -> Lane:
    """A lane whose unit is one worker of every task, all on one node."""
    low, high = max(task.low for task in tasks), min(task.high for task in tasks)
    return Lane(
        need=_fixed(tasks, scope, restrictions),
        tasks=tuple(range(first, first + len(tasks))),
        low=low,
        high=high,
        bounds=(Bounds(task=first, low=low, high=high, weight=1),),
        sizing=max(task.sizing for task in tasks),
    )


def separate_lanes(
    job: str, tasks: Sequence[TaskDemand], placement: Placement, scope: str, restrictions: Restrictions, running: bool
) -> list[Lane]:
    """A lane for each task that is fixed or sharded, and one for all the others that ask for the same tags."""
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
        cannot_step_aside = task.sizing is Sizing.ITEMS or (running and task.immovable)
        if task.sizing is Sizing.PER_NODE:
            groups[index] = _one_per_node(_fixed([task], scope, restrictions), f"{job}/{task.name}"), [bounds]
        elif all_fixed or needs_more_than_tags[index] or cannot_step_aside:
            groups[index] = _fixed([task], scope, restrictions), [bounds]
        elif task.sizing is Sizing.SHARDED:
            groups[index] = floating(task.tags), [bounds]
        else:
            groups.setdefault(task.tags, (floating(task.tags), []))[1].append(bounds)
    lanes: list[Lane] = []
    for need, members in groups.values():
        indexes, lows, highs, _ = zip(*members, strict=True)
        sizing = tasks[members[0].task].sizing
        lanes.append(
            Lane(need=need, tasks=indexes, low=sum(lows), high=sum(highs), bounds=tuple(members), sizing=sizing)
        )
    return lanes


def _one_per_node(need: Need, name: str) -> Need:
    return evolve(need, one_per_node=name, key=-fingerprint(need.key, name))


def _fixed(members: Sequence[TaskDemand], scope: str, restrictions: Restrictions) -> Need:
    """The need of one worker of each of these tasks. Needs with different `scope`s get different keys."""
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
