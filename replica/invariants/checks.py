"""Checking one step against every invariant that it could have broken."""

from collections.abc import Iterator

from ...errors import Error
from ..reducer import Step
from ..state import Replica
from .allocations import allocation, check_desired_come_first, check_nothing_stranded, check_valid
from .batch import check_dependencies, check_items, check_running_items_stay
from .ownership import check_budgets, check_canaries, check_claims, check_closed_nodes, check_operations
from .progress import check_cordoned_gpus, check_finished_slots, check_parts
from .sharing import check_plans, check_within_max, check_within_max_per_user
from .stability import check_placed_shards_stay, check_stable_names, check_still


class BrokenInvariant(Error):
    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(f"offset {offset}: {problem}")
        self.offset = offset


def check_step(before: Replica, step: Step) -> None:
    """Raises `BrokenInvariant`. An entry that changed something costs a pass over the whole cluster."""
    for problem in _problems(before, step):
        raise BrokenInvariant(step.replica.offset, problem)


def _problems(before: Replica, step: Step) -> Iterator[str]:
    after = step.replica
    if step.fault is not None:
        yield f"the entry met a bug: {step.fault}"
    if not step.changes:
        parts = "schedule", "jobs", "claims", "calendar", "operations"
        if any(getattr(before, part) is not getattr(after, part) for part in parts):
            yield "the replica changed, but no change was recorded"
        return
    yield from check_claims(before, after)
    yield from check_plans(before, after)
    yield from check_operations(after)
    yield from check_closed_nodes(before, step)
    yield from check_cordoned_gpus(before, step)
    yield from check_budgets(before, step)
    yield from check_canaries(before, step)
    yield from check_finished_slots(before, step)
    yield from check_items(after)
    yield from check_running_items_stay(before, step)
    yield from check_dependencies(after)
    if after.schedule is not before.schedule or after.jobs is not before.jobs:
        allocations = {name: allocation(after, job) for name, job in after.jobs.items()}
        yield from check_valid(after, allocations)
        yield from check_parts(after)
        yield from check_within_max(after)
        yield from check_within_max_per_user(after)
        yield from check_nothing_stranded(after, allocations)
        yield from check_desired_come_first(after, allocations)
        yield from check_placed_shards_stay(before, step)
        yield from check_stable_names(before, step, allocations)
        yield from check_still(after)
