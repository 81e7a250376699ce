"""Bringing what earlier rules have left into the shape that the new ones keep. No worker stops for it."""

from ...scheduler.model.edits import Finish
from ...scheduler.model.schedule import Cause, Move
from ..job_state import JobState
from ..language.job_spec import RestartScope
from ..stages import adopt, attempt, run_stages
from ..update import Update
from .finishing import all_to_free


def take_over(update: Update) -> None:
    if update.gates.replaces_unready_workers:
        # Nobody knows when they were claimed, so each gets all its `ready_timeout` from now.
        update.note_starting([slot for slot, holder in update.claims.items() if not holder.ready])
    for name in update.before.schedule.jobs:
        update.note_retimed(update.jobs[name])
    if update.gates.frees_finished_slots:
        _free_finished_slots(update)


def _free_finished_slots(update: Update) -> None:
    """Free them all, unless a running worker would stop for that. Then a job's are freed when its next finishes."""
    run_stages(update)
    edits: list[Finish] = []
    for name in [name for name in update.schedule.jobs if update.jobs[name].finished]:
        if edit := all_to_free(update, name):
            edits.append(edit)
        run_stages(update)
    if edits:
        outcome = attempt(update, *edits)
        if not any(_stops_a_worker(update, move) for move in outcome.moves):
            adopt(update, outcome)


def _stops_a_worker(update: Update, move: Move) -> bool:
    if not move.started:
        return move.cause is not Cause.FINISHED
    job = update.jobs[move.job]
    return job.spec.restart is RestartScope.JOB and job.state is JobState.RUNNING
