"""What the passing of time does. Any accepted entry, a heartbeat too, carries it out once it is due."""

from ..scheduler.base.arrays import HIGHEST
from ..scheduler.model.edits import Wake
from ..scheduler.model.quantities import format_duration
from .calendar import Calendar
from .changes import Woke
from .handlers.maintenance import end_lapsed_holds
from .handlers.reservations import review
from .handlers.rollouts import halt_overdue_rollouts
from .lifecycle import end
from .stages import schedule_for_step
from .state import Alarm, Deadlines, JobState, Operations
from .update import Update


def next_alarm(engine_wakes_at: int, calendar: Calendar, deadlines: Deadlines, operations: Operations) -> Alarm:
    clocks = [engine_wakes_at, *(due for due, _ in deadlines[:1]), *(each.until for each in calendar.absences)]
    return Alarm(
        min(*clocks, *operations.held.values(), *operations.rolling.values(), HIGHEST),
        calendar.now.since,
        calendar.now.until,
    )


def wake(update: Update) -> None:
    if not update.changes:
        update.changes.append(Woke())
    end_lapsed_holds(update)
    review(update)
    halt_overdue_rollouts(update)
    while update.deadlines and update.deadlines[0][0] <= update.clock:
        job = update.jobs[update.deadlines[0][1]]
        if job.state is JobState.RUNNING:
            why = f"it ran for its time_limit of {format_duration(job.spec.time_limit or 0)}"
        else:
            why = f"it waited for its wait_limit of {format_duration(job.spec.wait_limit or 0)}"
        end(update, job, JobState.FAILED, why)
    schedule = schedule_for_step(update)
    # A schedule that this entry has made has had its budget.
    if schedule is update.before.schedule and update.engine.wake_at(schedule) <= update.clock:
        update.edit(Wake())
