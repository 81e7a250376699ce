"""Resource-hours, waits and preemptions, by user, queue or job."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Any

from ...log.address import Address
from ...replica.job_state import Job
from ...replica.language.schema import choice
from ...scheduler.model.machine import GPU, PEERS, WHOLE
from ...scheduler.model.quantities import CPU, MEMORY, TIME_UNITS
from ..files import spelling
from ..selection import EVERYONE, Selection
from .ledger import Account, Charge, Payer
from .moment import END, Moment, Past
from .named_moment import read_moment
from .period import read_period

Table = dict[str, Any]

_ALWAYS_LISTED = PEERS, CPU, MEMORY, GPU
_PARTS_OF_A_UNIT = {PEERS: 1, MEMORY: 1024}
"""The replica has memory in MiB, and any resource that is not named here in thousandths."""


class Grouping(StrEnum):
    USER = "user"
    QUEUE = "queue"
    JOB = "job"


def usage(
    source: Address,
    *,
    by: str = "user",
    since: int | str | datetime | None = None,
    until: int | str | datetime | None = None,
    user: str | None = None,
    queue: str | None = None,
    archive: Address | None = None,
) -> Table:
    """What each `user`, `queue` or `job` has used in a period, as `peerfold usage --json` prints it.

    `source` is a log's address, a `.jsonl` file or an archive. `since` and `until` are offsets, times with a zone, or
    how long ago, as in "30d".
    """
    grouping = spelling.read(choice(Grouping), by)
    first, last = None if since is None else read_moment(since), read_moment(until)
    selection = Selection.of(users=[user] if user else (), queues=[queue] if queue else ())
    with Past(source, archive) as past:
        return usage_in(past, grouping, first, last, selection)


def usage_in(
    past: Past, by: Grouping, since: Moment | None = None, until: Moment = END, selection: Selection = EVERYONE
) -> Table:
    period = read_period(past, since, until, needs_from=_unsigned_revision)
    groups: dict[tuple[tuple[str, Any], ...], _Sum] = {}
    total = _Sum()
    # A schedule holds nothing and waits for nothing. Its runs are jobs of their own.
    for account in (each for each in period.accounts if not each.is_schedule):
        for payer, charge in account.charges.items():
            if selection.has_user(payer.user) and selection.has_queue(payer.queue):
                groups.setdefault(tuple(_heading(by, account, payer).items()), _Sum()).add(account, charge)
                total.add(account, charge)
    resources = [*_ALWAYS_LISTED, *sorted(total.held.keys() - _ALWAYS_LISTED)]
    headings = list(groups) if by is Grouping.JOB else sorted(groups)
    return {
        "by": by.value,
        "since": period.since,
        "until": period.until,
        "rows": [dict(heading) | groups[heading].described(resources) for heading in headings],
        "total": total.described(resources),
    }


def _unsigned_revision(job: Job) -> int | None:
    """Under rules 1 the replica forgets who has sent an update."""
    deployment = job.deployment
    return deployment.revision if deployment.revision != job.number and not deployment.revisions else None


def _heading(by: Grouping, account: Account, payer: Payer) -> Table:
    match by:
        case Grouping.USER:
            return {"user": payer.user}
        case Grouping.QUEUE:
            return {"queue": payer.queue}
        case Grouping.JOB:
            return {"job": account.job, "offset": account.number, "user": payer.user, "queue": payer.queue}


class _Sum:
    def __init__(self) -> None:
        self.held, self._preemptions = Counter[str](), 0
        self._waits: dict[tuple[str, int], int] = {}
        """Of each job, which may come with a charge for each of several payers."""

    def add(self, account: Account, charge: Charge) -> None:
        job = account.job, account.number
        self.held.update(charge.held)
        self._waits[job] = self._waits.get(job, 0) + charge.waited
        self._preemptions += charge.preemptions

    def described(self, resources: Iterable[str]) -> Table:
        waits = self._waits.values()
        return {
            "jobs": len(waits),
            "hours": {resource: _hours(resource, self.held[resource]) for resource in resources},
            "total_wait": sum(waits),
            "mean_wait": sum(waits) // max(len(waits), 1),
            "longest_wait": max(waits, default=0),
            "preemptions": self._preemptions,
        }


def _hours(resource: str, held: int) -> float:
    return round(held / (_PARTS_OF_A_UNIT.get(resource, WHOLE) * TIME_UNITS["h"]), 6)
