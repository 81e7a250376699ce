"""Handlers for the commands that change how the cluster decides."""

from attrs import evolve

from ...scheduler.model.demand import JobScheduler
from ...scheduler.model.edits import SetJobScheduler, SetSharing
from ..changes import Configured
from ..language.commands import Configure, Tick, Upgrade
from ..settings import configured, settings_of, sharing
from ..update import Rejected, Update


def configure(update: Update, command: Configure) -> None:
    settings, scheduler = update.settings, command.job_scheduler
    if command.rules not in (None, settings.rules) and update.offset > 0:
        raise Rejected(f"the log is at rules version {settings.rules}; only `upgrade` changes that")
    if command.admins is not None and not command.admins.admits(command.user, command.groups):
        raise Rejected(f'admins would lock out {command.user}, who is sending it; list them, or set "*" for everybody')
    if scheduler is JobScheduler.PERCENTAGE:
        for job, scheduled in update.schedule.jobs.items():
            if not scheduled.demand.percentage:
                raise Rejected(f"job {job} has no percentage, which the percentage job scheduler needs")
    update.settings = configured(settings, command)
    update.changes.append(Configured(settings_of(command)))
    if scheduler is not None and scheduler is not update.schedule.job_scheduler:
        update.edit(SetJobScheduler(scheduler))
    if sharing(update.settings, update.calendar) != sharing(settings, update.calendar):
        update_sharing(update)


def update_sharing(update: Update) -> None:
    """Tell the scheduler how the cluster is shared from now on. Until the first time, it keeps no state for queues."""
    update.edit(SetSharing(sharing(update.settings, update.calendar)))


def upgrade(update: Update, command: Upgrade) -> None:
    """The reducer sees the new version in the settings, and hands the schedule to its engine."""
    if command.rules <= update.settings.rules:
        raise Rejected(f"the log is at rules version {update.settings.rules} already")
    if behind := [name for name, member in update.members.items() if member.rules < command.rules]:
        names = ", ".join(behind[:10]) + (f" and {len(behind) - 10} more" if len(behind) > 10 else "")
        raise Rejected(f"rules version {command.rules} is not supported by {names}; update those nodes first")
    update.settings = evolve(update.settings, rules=command.rules)
    update.changes.append(Configured({"rules": command.rules}))


def tick(update: Update, command: Tick) -> None:
    """Time has passed, which `Update` has noted already."""
