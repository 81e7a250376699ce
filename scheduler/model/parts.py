"""Tasks whose slots are no longer all alike, because some have finished or a rollout has yet to move some.

A finished slot is left out of its task's demand. The slots that a rollout has yet to move keep what they needed
before, as a *former part* of their task: one more `TaskDemand` of that name, after all the job's own. So an engine
sees only tasks with smaller bounds, and seating sees to it that each gets only its own slot numbers.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from attrs import evolve

from ..base.bits import ALL, below, bits_of, lowest_set
from .demand import Demand
from .machine import Resources, Tags
from .schedule import GAP, ScheduledJob
from .task import UNBOUNDED, Sizing, TaskDemand


class Numbering(NamedTuple):
    """The slots of a task that takes no new number, as when one has finished. Both are sets of slot numbers."""

    left: int
    finished: int


class FormerPart(NamedTuple):
    task: str
    tags: Tags
    node: str | None
    resources: Resources
    slots: int


class Progress(NamedTuple):
    """How a demand differs from what its job asks for."""

    numberings: Mapping[str, Numbering]
    former: Sequence[FormerPart]
    """In a colocated job they come in runs, each with a part of every task."""


def progress_of(demand: Demand) -> Progress:
    former = [former_part(part, part.slots) for part in demand.former_parts]
    numberings = {
        task.name: Numbering(left=task.slots | _slots_of(former, task.name), finished=task.finished)
        for task in demand.own_tasks
        if task.has_numbering
    }
    return Progress(numberings, former)


def former_part(task: TaskDemand, slots: int) -> FormerPart:
    return FormerPart(task=task.name, tags=task.tags, node=task.node, resources=task.resources, slots=slots)


def with_progress(demand: Demand, progress: Progress, *, running: bool) -> Demand:
    """The demand with this progress instead of its own. An empty former part stays until all are, to keep indexes."""
    former = progress.former if any(part.slots for part in progress.former) else ()
    own = {task.name: _unfinished(task, progress.numberings.get(task.name)) for task in demand.own_tasks}
    parts: list[TaskDemand] = []
    for part in former:
        own[part.task], split = _split_off(own[part.task], part)
        parts.append(split)
    return evolve(demand, tasks=(*own.values(), *parts)).restricted(demand.restrictions, running=running)


def _unfinished(task: TaskDemand, numbering: Numbering | None) -> TaskDemand:
    low, high = asked = task.asked_bounds
    if task.items_left is not None:
        return task
    if numbering is None:
        return evolve(task, low=low, high=high, slots=ALL, finished=0, asked=None)
    left, finished = numbering
    # While any slot is left, one runs, or the job could never complete.
    high = left.bit_count()
    low = min(max(low - finished.bit_count(), 1), high)
    return evolve(task, low=low, high=high, slots=left, finished=finished, asked=asked)


def _split_off(task: TaskDemand, former: FormerPart) -> tuple[TaskDemand, TaskDemand]:
    """The former part holds as much of the minimum as it can, since its workers have their room already."""
    size = former.slots.bit_count()
    part = TaskDemand(
        name=task.name,
        low=min(size, task.low),
        high=size,
        sizing=task.sizing,
        weight=task.weight,
        tags=former.tags,
        node=former.node,
        resources=former.resources,
        slots=former.slots,
        is_former=True,
    )
    high = task.high if task.high == UNBOUNDED else task.high - size
    rest = evolve(task, low=task.low - part.low, high=high, slots=task.slots & ~former.slots, asked=task.asked_bounds)
    return rest, part


def _slots_of(former: Iterable[FormerPart], task: str) -> int:
    return sum(part.slots for part in former if part.task == task)


def former_slots(demand: Demand, task: int) -> int:
    """The numbers of the slots of one of the job's own tasks that have yet to be moved."""
    return sum(demand.tasks[part].slots for part in demand.parts_of(task)[1:])


def seated(job: ScheduledJob, part: int) -> int:
    """The set of the slots that have a seat in one part."""
    return bits_of(job.seats[part] != GAP)


def held(job: ScheduledJob, task: int) -> int:
    """The numbers of the slots that one of its own tasks has now, in whichever part."""
    return sum(seated(job, part) for part in job.demand.parts_of(task))


def _bounds(demand: Demand, task: int) -> tuple[int, int]:
    """The fewest and most slots of a task, placed or not. A colocated set has the narrowest of its tasks'."""
    together = demand.own_tasks if demand.colocated else demand.tasks[task : task + 1]
    low, high = max(each.asked_bounds[0] for each in together), min(each.asked_bounds[1] for each in together)
    return high if demand.sizing_of(task) is Sizing.SHARDED else low, high


def unplaced(job: ScheduledJob, task: int) -> int:
    """The numbers of the shards of one of its own tasks that have no peer, and have not finished."""
    is_sharded = job.demand.sizing_of(task) is Sizing.SHARDED
    return numbering_of(job, task).left & ~held(job, task) if is_sharded else 0


def count_unplaced(job: ScheduledJob) -> int:
    if not job.demand.desiring_lanes:
        return 0
    return sum(unplaced(job, task).bit_count() for task in range(len(job.demand.own_tasks)))


def count_without_items(job: ScheduledJob) -> int:
    """How many workers it has outside its arrays."""
    if not job.demand.desiring_lanes:
        return sum(job.counts)
    return sum(count for task, count in zip(job.demand.tasks, job.counts, strict=True) if task.items_left is None)


def _at_least(numbers: int, count: int) -> int:
    """The set, with the lowest missing numbers added until it has `count`."""
    missing = count - numbers.bit_count()
    return numbers | lowest_set(~numbers, missing) if missing > 0 else numbers


def numbering_of(job: ScheduledJob, task: int) -> Numbering:
    """A task's slots. If it may still take new numbers, those left are the ones it has, and at least its minimum."""
    demand, own = job.demand, job.demand.tasks[task]
    if own.has_numbering:
        return Numbering(left=own.slots | former_slots(demand, task), finished=own.finished)
    return Numbering(left=_at_least(held(job, task), _bounds(demand, task)[0]), finished=0)


def slots_left(job: ScheduledJob, task: int) -> int | None:
    """The set of a task's unfinished slots. None for a waiting elastic task, which may start with any number."""
    low, high = _bounds(job.demand, task)
    is_known = job.rank is not None or low == high or job.demand.tasks[task].has_numbering
    return numbering_of(job, task).left if is_known else None


def carried_over(job: ScheduledJob, demand: Demand) -> dict[str, Numbering]:
    """The numberings under a new demand. A smaller size drops the highest slots, and a larger minimum adds some."""
    known = progress_of(job.demand).numberings
    if demand.colocated and known:
        # A set has finished only if every one of its tasks has.
        each = [known.get(task.name, Numbering(left=0, finished=0)) for task in demand.tasks]
        numbers, finished = 0, ALL
        for numbering in each:
            numbers, finished = numbers | numbering.left | numbering.finished, finished & numbering.finished
        known = {task.name: Numbering(left=numbers & ~finished, finished=finished) for task in demand.tasks}
    found: dict[str, Numbering] = {}
    for index, task in enumerate(demand.tasks):
        if task.name in known:
            (left, finished), (low, high) = known[task.name], _bounds(demand, index)
            within = ALL if high == UNBOUNDED else below(high)
            numbers = _at_least((left | finished) & within, low)
            found[task.name] = Numbering(left=numbers & ~finished, finished=finished & within)
    if not any(numbering.finished for numbering in found.values()):
        return {}
    # A task that has dropped all its finished slots may grow again, but not one that was stopped from growing.
    return {name: numbering for name, numbering in found.items() if numbering.finished or not known[name].finished}
