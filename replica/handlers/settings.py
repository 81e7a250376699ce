"""Handlers for the commands that change how the cluster decides."""

from typing import Any

from attrs import asdict, evolve, fields

from ...scheduler.model.demand import JobScheduler
from ...scheduler.model.queues import Sharing
from ...scheduler.v1.editing.nodes import set_job_scheduler, set_sharing
from ..calendar import Calendar
from ..changes import Configured
from ..language.commands import CONFIGURE, SIGNATURE, Configure, Tick, Upgrade
from ..language.units import OFF
from ..state import Replica, Settings
from ..update import Rejected, Update

PREEMPTION_DELAY = 30_000


def configure(update: Update, command: Configure) -> None:
    settings, scheduler = update.settings, command.job_scheduler
    if command.rules not in (None, settings.rules) and update.offset > 0:
        raise Rejected(f"the log is at rules version {settings.rules}; only `upgrade` changes that")
    if scheduler is JobScheduler.PERCENTAGE:
        for job, scheduled in update.schedule.jobs.items():
            if not scheduled.demand.percentage:
                raise Rejected(f"job {job} has no percentage, which the percentage job scheduler needs")
    update.settings = configured(settings, command)
    update.changes.append(Configured(settings_of(command)))
    if scheduler is not None and scheduler is not update.schedule.job_scheduler:
        update.edits.append(lambda draft: set_job_scheduler(draft, scheduler))
    if sharing(update.settings, update.calendar) != sharing(settings, update.calendar):
        update_sharing(update)


def settings_of(command: Configure) -> dict[str, Any]:
    return {name: value for name, value in CONFIGURE.write(command).items() if name not in SIGNATURE}


def as_command(replica: Replica) -> Configure:
    """That would set all that is set now."""
    return Configure(job_scheduler=replica.schedule.job_scheduler, **asdict(replica.settings, recurse=False))


def configured(settings: Settings, command: Configure) -> Settings:
    named = ((field.name, getattr(command, field.name)) for field in fields(Settings))
    return evolve(settings, **{name: value for name, value in named if value is not None})


def sharing(settings: Settings, calendar: Calendar) -> Sharing:
    delay = settings.preemption_delay
    return Sharing(
        settings.queues.queues,
        calendar.now.active,
        settings.half_life,
        PREEMPTION_DELAY if delay is None else delay,
        pins_preempt=delay is not None or bool(settings.queues.specs),
        hold_after=None if settings.hold_after == OFF else settings.hold_after,
    )


def update_sharing(update: Update) -> None:
    """Tell the scheduler how the cluster is shared from now on. Until the first time, it keeps no ledger."""
    now = sharing(update.settings, update.calendar)
    update.edits.append(lambda draft: set_sharing(draft, now))


def upgrade(update: Update, command: Upgrade) -> None:
    if command.rules <= update.settings.rules:
        raise Rejected(f"the log is at rules version {update.settings.rules} already")
    if behind := [name for name, member in update.members.items() if member.rules < command.rules]:
        names = ", ".join(behind[:10]) + (f" and {len(behind) - 10} more" if len(behind) > 10 else "")
        raise Rejected(f"rules version {command.rules} is not supported by {names}; update those nodes first")
    update.settings = evolve(update.settings, rules=command.rules)
    update.changes.append(Configured({"rules": command.rules}))


def tick(update: Update, command: Tick) -> None:
    """Time has passed, which `Update` has noted already."""
