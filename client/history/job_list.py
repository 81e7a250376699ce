"""Jobs with their times, one row each: from a replica, or for a period from the log."""

from typing import Any

from ...replica.job_state import Job, JobState
from ...replica.rules import reasons_of
from ...replica.state import Replica
from ...replica.views.cluster import why_waiting
from ...replica.views.forecast import estimated_starts
from ...replica.views.sharing import queue_of
from ..outlook import next_runs
from ..selection import EVERYONE, Selection
from .ledger import Account, account_of
from .moment import END, Moment, Past
from .period import read_period

Table = dict[str, Any]


def jobs_of(replica: Replica, selection: Selection = EVERYONE) -> list[Table]:
    """The jobs that the replica has, in order of submission."""
    jobs = sorted(replica.jobs.values(), key=lambda job: job.number)
    return _rows(replica, [account_of(replica, job) for job in jobs], selection)


def jobs_in(past: Past, since: Moment, until: Moment = END, selection: Selection = EVERYONE) -> list[Table]:
    """The jobs that were live at any time in the period, as they were at its end."""
    period = read_period(past, since, until, needs_from=_untimed_submission)
    return _rows(period.replica, period.accounts, selection)


def _untimed_submission(job: Job) -> int | None:
    """Under rules 1 the replica keeps no times."""
    return job.number if job.tenure.submitted_at is None else None


def _rows(replica: Replica, accounts: list[Account], selection: Selection) -> list[Table]:
    reasons, starts = reasons_of(replica), {**estimated_starts(replica), **next_runs(replica)}
    rows: list[Table] = []
    for account in accounts:
        live = None if account.state.has_ended else replica.jobs[account.job]
        user, queue = account.payer.user, queue_of(replica, live) if live else account.payer.queue
        if not selection.has(owner=account.owner, user=user, queue=queue, state=account.state):
            continue
        waits = account.state is JobState.WAITING
        rows.append(
            {
                "id": account.job,
                "offset": account.number,
                "state": account.state.value,
                "owner": account.owner,
                "user": user,
                "queue": queue,
                "submitted": account.submitted,
                "started": account.started,
                "ended": account.ended,
                "estimated_start": starts.get(account.job) if live else None,
                "reason": why_waiting(replica, live, reasons) if live and waits else account.reason,
            }
        )
    return rows
