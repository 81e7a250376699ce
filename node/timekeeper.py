"""Telling the log when a scheduled job is due.

It goes by the timestamps of the entries, which heartbeats keep coming, so a node's own clock plays no part.
"""

import logging
from typing import NamedTuple

from ..client.cron import last_due, next_due
from ..reactions.messages import Identity
from ..reactions.rest import sends_the_ticks
from ..replica.language.commands import Due
from ..replica.language.job_spec import JobSpec
from ..replica.language.schema import Invalid
from ..replica.operations import Recurrence
from ..replica.state import Replica
from ..scheduler.base.arrays import HIGHEST
from ..scheduler.base.maps import Map

logger = logging.getLogger("peerfold")


class _Question(NamedTuple):
    """All that a job's next due time depends on."""

    job: str
    schedule: str | None
    time_zone: str
    after: int


class Timekeeper:
    def __init__(self, me: Identity) -> None:
        self._me = me
        self._schedules = Map[str, Recurrence]()
        self._next_due: dict[_Question, int] = {}
        self._earliest = HIGHEST
        self._sent_at: dict[_Question, int] = {}

    def due(self, replica: Replica, now: int) -> list[Due]:
        """One node sends them, and again every beat until it has read them back. If it dies, the next takes over."""
        if replica.operations.schedules is not self._schedules:
            self._follow(replica)
        if replica.time < self._earliest or not sends_the_ticks(self._me, replica):
            return []
        commands: list[Due] = []
        for question, first in self._next_due.items():
            was_just_sent = question in self._sent_at and now < self._sent_at[question] + self._me.beat
            if first <= replica.time and not was_just_sent:
                job, self._sent_at[question] = replica.jobs[question.job], now
                latest = max(first, last_due(job.spec, replica.time) or first)  # the others were missed
                commands.append(Due(job=question.job, revision=job.deployment.revision, at=latest))
        return commands

    def _follow(self, replica: Replica) -> None:
        known, self._next_due, self._schedules = self._next_due, {}, replica.operations.schedules
        for name, recurrence in self._schedules.items():
            spec = replica.jobs[name].spec
            question = _Question(job=name, schedule=spec.schedule, time_zone=spec.time_zone, after=recurrence.last_due)
            self._next_due[question] = known.get(question) or _next_or_never(spec, recurrence.last_due)
        self._sent_at = {question: at for question, at in self._sent_at.items() if question in self._next_due}
        self._earliest = min(self._next_due.values(), default=HIGHEST)


def _next_or_never(spec: JobSpec, after: int) -> int:
    try:
        return next_due(spec, after) or HIGHEST
    except Invalid as invalid:  # clients refuse such a job, but anyone may write to the log
        logger.warning("job %s will never be due: %s", spec.id, invalid)
        return HIGHEST
