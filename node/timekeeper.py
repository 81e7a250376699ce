"""Telling the log when a scheduled job is due.

It goes by the timestamps of the entries, which heartbeats keep coming, so a node's own clock plays no part.
"""

import logging
from typing import NamedTuple

from ..client.cron import last_due, next_due
from ..reactions.messages import Identity
from ..reactions.rest import real_processes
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
        self._send_at: dict[_Question, int] = {}

    def due(self, replica: Replica, now: int) -> list[Due]:
        """The commands to send now. The first node sends each at once, and again every beat until it is read back.

        Each further one waits a beat longer, so a node that has died delays no run until its eviction.
        """
        if replica.operations.schedules is not self._schedules:
            self._follow(replica)
        if replica.time < self._earliest or (turn := self._turn(replica)) is None:
            return []
        commands: list[Due] = []
        for question, first in self._next_due.items():
            if first > replica.time:
                continue
            send_at = self._send_at.setdefault(question, now + turn * self._me.beat)
            if now >= send_at:
                self._send_at[question] = now + self._me.beat
                job = replica.jobs[question.job]
                latest = max(first, last_due(job.spec, replica.time) or first)  # any earlier times were missed
                commands.append(Due(job=question.job, revision=job.deployment.revision, at=latest))
        return commands

    def _turn(self, replica: Replica) -> int | None:
        """This node's place in the order of sending, or None if it is no member."""
        return next((turn for turn, process in enumerate(real_processes(replica)) if process == self._me.process), None)

    def _follow(self, replica: Replica) -> None:
        known, self._next_due, self._schedules = self._next_due, {}, replica.operations.schedules
        for name, recurrence in self._schedules.items():
            spec = replica.jobs[name].spec
            question = _Question(job=name, schedule=spec.schedule, time_zone=spec.time_zone, after=recurrence.last_due)
            self._next_due[question] = known.get(question) or _next_or_never(spec, recurrence.last_due)
        self._send_at = {question: at for question, at in self._send_at.items() if question in self._next_due}
        self._earliest = min(self._next_due.values(), default=HIGHEST)


def _next_or_never(spec: JobSpec, after: int) -> int:
    try:
        return next_due(spec, after) or HIGHEST
    except Invalid as invalid:  # clients refuse such a job, but anyone may write to the log
        logger.warning("job %s will never be due: %s", spec.id, invalid)
        return HIGHEST
