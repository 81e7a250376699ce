"""What the passing of time does. Any accepted entry, a heartbeat too, carries it out once it is due."""

from ..scheduler.base.arrays import HIGHEST
from ..scheduler.model.edits import Wake
from ..scheduler.model.quantities import format_duration
from . import effort
from .calendar import Calendar
from .changes import Woke
from .handlers.halting import halt_overdue_rollouts
from .handlers.maintenance import end_lapsed_holds
from .handlers.reservations import review
from .job_state import JobState
from .lifecycle import end
from .operations import Operations
from .stages import schedule_for_step
from .state import Alarm, Deadlines
from .update import Update

_AT_ONCE = 0


def next_alarm(engine_wakes_at: int, calendar: Calendar, deadlines: Deadlines, operations: Operations) -> Alarm:
    clocks = [engine_wakes_at, *(due for due, _ in deadlines[:1]), *(each.until for each in calendar.absences)]
    if operations.agenda or operations.ended_dependencies:
        clocks.append(_AT_ONCE)
    else:
        clocks += [*operations.held.values(), *operations.rolling.values(), *operations.timeouts.values()]
    return Alarm(min(*clocks, HIGHEST), calendar.now.since, calendar.now.until)


def wake(update: Update) -> None:
    if not update.changes:
        update.changes.append(Woke())
    end_lapsed_holds(update)
    review(update)
    if not update.gates.bounds_each_entry:  # with that gate, the agenda halts them
        halt_overdue_rollouts(update)
    while update.deadlines and update.deadlines[0][0] <= update.clock and update.has_effort_left:
        job = update.jobs[update.deadlines[0][1]]
        if job.state is JobState.RUNNING:
            why = f"it ran for its time_limit of {format_duration(job.spec.time_limit or 0)}"
        else:
            why = f"it waited for its wait_limit of {format_duration(job.spec.wait_limit or 0)}"
        end(update, job, JobState.FAILED, why)
        update.effort += effort.STEP + _size(update, job.spec.id)
    schedule = schedule_for_step(update)
    # If this entry has made a new schedule, the engine has had its budget for the entry already.
    if schedule is update.before.schedule and update.engine.wake_at(schedule) <= update.clock:
        update.edit(Wake())


def _size(update: Update, name: str) -> int:
    return sum(job.counts) if (job := update.before.schedule.jobs.get(name)) else 0
