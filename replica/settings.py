"""Handlers for the commands that change how the cluster decides."""

from attrs import evolve

from ..scheduler.model import JobScheduler
from .changes import Configured
from .commands import Configure, Tick, Upgrade
from .entry import to_table
from .update import Rejected, Update


def configure(update: Update, command: Configure) -> None:
    settings, scheduler = update.settings, command.job_scheduler
    if command.rules not in (None, settings.rules) and update.offset > 0:
        raise Rejected(f"the log is at rules version {settings.rules}; only `upgrade` changes that")
    if scheduler is JobScheduler.PERCENTAGE:
        for job, tenant in update.schedule.tenants.items():
            if not tenant.demand.percentage:
                raise Rejected(f"job {job} has no percentage, which the percentage job scheduler needs")
    update.settings = evolve(
        settings,
        rules=command.rules or settings.rules,
        lease=command.lease or settings.lease,
        plan_step=command.plan_step or settings.plan_step,
        max_time_step=command.max_time_step or settings.max_time_step,
    )
    update.changes.append(Configured(to_table(command)))
    if scheduler is not None and scheduler is not update.schedule.job_scheduler:
        update.edits.append(lambda draft: draft.set_job_scheduler(scheduler))


def upgrade(update: Update, command: Upgrade) -> None:
    if command.rules <= update.settings.rules:
        raise Rejected(f"the log is at rules version {update.settings.rules} already")
    if behind := [name for name, member in update.members.items() if member.rules < command.rules]:
        names = ", ".join(behind[:10]) + (f" and {len(behind) - 10} more" if len(behind) > 10 else "")
        raise Rejected(f"rules version {command.rules} is not supported by {names}; update those nodes first")
    update.settings = evolve(update.settings, rules=command.rules)
    update.changes.append(Configured(to_table(command)))


def tick(update: Update, command: Tick) -> None:
    """Time has passed, which `Update` has noted already."""
