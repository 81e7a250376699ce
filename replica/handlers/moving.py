"""What drains, rollouts and retries have in common: choosing which workers to move, and how many at once."""

from collections.abc import Iterator, Sequence

from attrs import evolve

from ...scheduler.model.edits import Displace, Edit, Rerun
from ...scheduler.model.schedule import Cause
from .. import effort
from ..budget import Budget, is_down, unit_of
from ..job_state import Job
from ..language.job_spec import RestartScope
from ..operations import Chore
from ..update import Update

Unit = tuple[int, int]
"""A worker, with the rest of its colocated set: the index of its task or former part, and its slot's number."""

_SMALLER = 16
"""By this factor a batch shrinks when it can't be moved."""


def displacing(job: Job, units: Sequence[Unit], cause: Cause) -> list[Edit]:
    """The edits that move these workers. A job that restarts whole needs room to run its finished slots again too."""
    reruns = job.finished and job.spec.restart is RestartScope.JOB
    return [Displace(job.spec.id, tuple(units), cause), *([Rerun(job.spec.id)] if reruns else [])]


def down_among(update: Update, job: Job, units: Sequence[Unit]) -> list[Unit]:
    update.effort += effort.of_looking_at(len(units))
    tasks = update.schedule.jobs[job.spec.id].demand.tasks
    return [
        (part, number)
        for part, number in units
        if all(is_down(update, job, slot) for slot in unit_of(job, tasks[part].name, number))
    ]


def batches(update: Update, job: Job, units: Sequence[Unit], down: Sequence[Unit]) -> Iterator[Sequence[Unit]]:
    """What to try to move next, the best first: those that are down, which are free, and then what the budget allows.

    Many at once may find no room, or make too many others step aside, where fewer would not.
    """
    if job.spec.restart is RestartScope.JOB:
        yield units
        return
    yield from _fewer_and_fewer(down, effort.BATCH)
    yield from _fewer_and_fewer(units, min(Budget(update, update.schedule, job).spare_units(), effort.BATCH))


def _fewer_and_fewer(units: Sequence[Unit], most: int) -> Iterator[Sequence[Unit]]:
    count = min(most, len(units))
    while count > 1:
        yield units[:count]
        count //= _SMALLER
    if most and units:
        yield units[:1]
        # Another task needs other things, and may find them.
        firsts = dict(reversed(units))
        yield from ([unit] for unit in sorted(firsts.items()) if unit != units[0])


def note_lack_of_room(update: Update, chore: Chore) -> None:
    """The chore has found no room for its next move. The agenda takes it up again after the next change."""
    update.operations = evolve(update.operations, lacking_room=update.operations.lacking_room.set(chore, True))
