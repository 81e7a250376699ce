"""The cluster's settings in three forms: a `configure` command, the replica's record, and what an engine reads."""

from typing import Any

from attrs import asdict, evolve, fields

from ..scheduler.model.queues import PriorityScope, Sharing
from .calendar import Calendar
from .language.commands import CONFIGURE, SIGNATURE, Configure
from .language.units import OFF
from .state import Replica, Settings

PREEMPTION_DELAY = 30_000


def settings_of(command: Configure) -> dict[str, Any]:
    return {name: value for name, value in CONFIGURE.write(command).items() if name not in SIGNATURE}


def as_command(replica: Replica) -> Configure:
    """The command that would set all that is set now."""
    return Configure(job_scheduler=replica.schedule.job_scheduler, **asdict(replica.settings, recurse=False))


def configured(settings: Settings, command: Configure) -> Settings:
    named = ((field.name, getattr(command, field.name)) for field in fields(Settings))
    return evolve(settings, **{name: value for name, value in named if value is not None})


def sharing(settings: Settings, calendar: Calendar) -> Sharing:
    delay = settings.preemption_delay
    return Sharing(
        queues=settings.queues.queues,
        reservations=calendar.now.active,
        half_life=settings.half_life,
        preemption_delay=PREEMPTION_DELAY if delay is None else delay,
        pins_preempt=delay is not None or bool(settings.queues.specs),
        hold_after=None if settings.hold_after == OFF else settings.hold_after,
        priority_scope=settings.priority_scope or PriorityScope.CLUSTER,
    )
