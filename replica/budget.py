"""A job's disruption budget: how many of its slots rollouts, drains and rebalancing may have down between them."""

from collections import Counter
from collections.abc import Sequence

from ..scheduler.state import Move
from .language.job_spec import RestartScope, TaskScheduler
from .slot import Slot
from .state import Job, Replica, Tally
from .update import Update

_UNCLAIMED = Tally()


def unavailable(state: Replica | Update, job: Job) -> int:
    """How many of its slots have neither a worker that is ready nor finished, whatever the cause."""
    name = job.spec.id
    finished = sum(map(job.has_finished, job.slots(state.schedule))) if job.finished else 0
    return max(0, sum(state.schedule.tenants[name].counts) - state.tallies.get(name, _UNCLAIMED).ready - finished)


def is_down(state: Replica | Update, job: Job, slot: Slot) -> bool:
    """Whether stopping it costs nothing. A worker that is just starting may be serving already, so it isn't down."""
    holder, exits = state.claims.get(slot), job.exits.get(slot)
    return holder is None or holder.retired or (not holder.ready and exits is not None and exits.streak > 0)


def allows(state: Replica | Update, job: Job, count: int = 1) -> bool:
    """Whether so many more slots may go down. A colocated set that is larger than the budget may go by itself."""
    down, is_one_unit = unavailable(state, job), count <= len(unit_of(job, 0, 0))
    return (
        job.spec.restart is RestartScope.JOB or (is_one_unit and not down) or down + count <= job.spec.max_unavailable
    )


def allows_all(update: Update, moves: Sequence[Move]) -> bool:
    """Whether every job can afford its part, since one worker's move may make others step aside."""
    started = {Slot(move.job, move.task, move.slot) for move in moves if move.started}
    stopped = (Slot(move.job, move.task, move.slot) for move in moves if not move.started)
    moved = Counter(
        slot.job for slot in stopped if slot in started and not is_down(update, update.jobs[slot.job], slot)
    )
    return all(allows(update, update.jobs[name], count) for name, count in moved.items())


def unit_of(job: Job, task: int, number: int) -> list[Slot]:
    """A slot, with the rest of its colocated set."""
    tasks = job.spec.tasks if job.spec.task_scheduler is TaskScheduler.COLOCATED else job.spec.tasks[task : task + 1]
    return [Slot(job.spec.id, each.name, number) for each in tasks]


def allows_moving(state: Replica | Update, job: Job, task: int, number: int) -> bool:
    unit = unit_of(job, task, number)
    return all(is_down(state, job, slot) for slot in unit) or allows(state, job, len(unit))


def is_available(state: Replica | Update, job: Job, slot: Slot) -> bool:
    return job.has_finished(slot) or ((holder := state.claims.get(slot)) is not None and holder.ready)


def first_unavailable(state: Replica | Update, job: Job) -> Slot | None:
    return next((slot for slot in job.slots(state.schedule) if not is_available(state, job, slot)), None)
