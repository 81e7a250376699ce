"""Carrying on with drains, rollouts and rebalancing after each entry, as far as the jobs' budgets allow.

Only rules 1 do it this way, which sets no bound on an entry. Later rules use `agenda.py`.
"""

from ..scheduler.model.schedule import Cause, Move
from .changes import BecameReady, Change, CodePrepared, JobStateChanged, JobUpdated, Rebalancing, Released, RolloutBegun
from .handlers.drains import advance_drains
from .handlers.rebalancing import advance_rebalancing
from .handlers.rollouts import advance_rollout, note_other_progress
from .stages import run_stages
from .update import Update

_PLANNED = Cause.DRAINED, Cause.REBALANCED


def advance(update: Update) -> None:
    """Drains go first, since machines are waiting on them. Each step may make another possible."""
    seen = 0
    while seen < len(update.changes):
        news, seen = update.changes[seen:], len(update.changes)
        if update.operations.drains:
            advance_drains(update)
            run_stages(update)
        for job in dict.fromkeys(each.job for each in news if isinstance(each, Move) and each.cause in _PLANNED):
            if job in update.operations.rolling:
                note_other_progress(update, job)
        for job in dict.fromkeys(filter(None, map(job_of, news))):
            if job in update.operations.rolling:
                advance_rollout(update, job)
            if job in update.operations.rebalancing:
                advance_rebalancing(update, job)


def job_of(change: Change) -> str | None:
    """The job whose disruption budget or planned work this change may have affected."""
    match change:
        case BecameReady() | Released():
            return change.slot.job
        case Move() | JobStateChanged() | JobUpdated() | RolloutBegun() | Rebalancing() | CodePrepared():
            return change.job
        case _:
            return None
