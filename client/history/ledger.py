"""What each job has held, and how long it has waited, as a log goes by."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from attrs import define, field

from ...replica.changes import Change, JobStateChanged, JobSubmitted, JobUpdated
from ...replica.event import Event
from ...replica.job_state import Job, JobState
from ...replica.state import Replica
from ...scheduler.model.schedule import Preemption
from .index.standing import Standing, job_touched_by, standing_of


class Payer(NamedTuple):
    """Who has sent a revision, and the queue that it went to."""

    user: str
    queue: str


@define
class Charge:
    held: Counter[str] = field(factory=Counter[str])
    """By resource, the amount times the milliseconds for which it was allocated."""
    waited: int = 0
    preemptions: int = 0


@define(kw_only=True)
class Account:
    """The record of one submission. A job that takes an ended one's id has an account of its own."""

    job: str
    number: int
    """The offset of its submission."""
    owner: str
    payer: Payer
    """The payer of the revision in force."""
    state: JobState
    is_schedule: bool
    reason: str | None = None
    """Why it ended."""
    submitted: int | None = None
    started: int | None = None
    ended: int | None = None
    """Timestamps. One that came before the ledger began is known only if the replica had it."""
    charges: dict[Payer, Charge] = field(factory=dict[Payer, Charge])
    charged_until: int
    """By the replica's clock, which does not follow a leap of the timestamps."""
    holds: dict[str, int] = field(factory=dict[str, int])
    waits: bool = False

    @property
    def charge(self) -> Charge:
        return self.charges.setdefault(self.payer, Charge())

    def charge_until(self, clock: int) -> None:
        if passed := clock - self.charged_until:
            self.charge.held.update({resource: amount * passed for resource, amount in self.holds.items()})
            self.charge.waited += passed * self.waits
            self.charged_until = clock

    def take(self, standing: Standing) -> None:
        self.holds, self.waits = standing.holds, standing.waits


class Ledger:
    def __init__(self, replica: Replica) -> None:
        """It begins with the jobs that are live in this replica."""
        self._ended: list[Account] = []
        self._live = {name: account_of(replica, job) for name, job in replica.jobs.items() if not job.state.has_ended}
        for account in self._live.values():
            account.take(standing_of(replica, account.job))

    def begin_period(self, clock: int) -> None:
        """Forget all that was charged before, and the jobs that have ended."""
        self._ended.clear()
        for account in self._live.values():
            account.charges.clear()
            account.charged_until = clock

    def end_period(self, clock: int) -> list[Account]:
        """The accounts, in order of submission."""
        for account in self._live.values():
            account.charge_until(clock)
        return sorted([*self._ended, *self._live.values()], key=lambda account: (account.number, account.job))

    def note(self, event: Event, standings: Mapping[str, Standing]) -> None:
        for change in event.changes:
            if isinstance(change, JobSubmitted):
                self._live[change.job] = _opened(change, event, standings[change.job])
            if (name := job_touched_by(change)) and (account := self._live.get(name)):
                account.charge_until(event.clock)
                self._enter(account, change, event, standings[name])
        for name in standings.keys() & self._live.keys():
            self._live[name].take(standings[name])

    def _enter(self, account: Account, change: Change, event: Event, standing: Standing) -> None:
        match change:
            case JobSubmitted() | JobUpdated():
                account.payer = Payer(user=change.user, queue=change.queue)
                account.charges.setdefault(account.payer, Charge())
            case Preemption():
                account.charge.preemptions += 1
            case JobStateChanged(name, state):
                account.state = state
                if state is JobState.RUNNING and account.started is None:
                    account.started = event.time
                if state.has_ended:
                    account.ended, account.reason = event.time, standing.ending
                    self._ended.append(self._live.pop(name))
            case _:
                pass


def _opened(change: JobSubmitted, event: Event, standing: Standing) -> Account:
    is_schedule = "schedule" in change.spec
    return Account(
        job=change.job,
        number=event.offset,
        owner=standing.owner or change.user,
        payer=Payer(user=change.user, queue=change.queue),
        state=JobState.SCHEDULED if is_schedule else JobState.WAITING,
        is_schedule=is_schedule,
        submitted=event.time,
        charged_until=event.clock,
    )


def account_of(replica: Replica, job: Job) -> Account:
    """A new account with all that the replica knows of a job, and nothing charged."""
    return Account(
        job=job.spec.id,
        number=job.number,
        owner=job.tenure.owner,
        payer=Payer(user=job.revisions[-1].user, queue=job.tenure.queue),
        state=job.state,
        is_schedule=job.spec.schedule is not None,
        reason=job.ending,
        submitted=job.tenure.submitted_at,
        started=job.tenure.started_at,
        ended=job.tenure.ended_at,
        charged_until=replica.clock,
    )
