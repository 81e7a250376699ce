"""Who may send which command, once a cluster has `admins`. Names are only claims, so this guards against mistakes."""

from ..job_state import Job
from ..language import commands
from ..language.commands import Command, Operated
from ..language.job_spec import JobSpec
from ..language.queue_spec import Acl
from ..update import Rejected, Update


def authorize(update: Update, command: Command) -> None:
    if not isinstance(command, Operated) or (admins := _admins_above(update, command)) is None:
        return
    match command:
        case commands.Submit(job=spec):
            if (earlier := update.jobs.get(spec.id)) is not None and not earlier.state.has_ended:
                _require_owner(update, command, spec.id)
        case commands.Rebalance(job=None):
            raise _only_admins(admins, command, "rebalance all jobs")
        case _ if job := getattr(command, "job", None):
            _require_owner(update, command, job)
        case _:
            raise _only_admins(admins, command, f"send `{command.name}`")


def authorize_force(update: Update, sender: Operated, spec: JobSpec, earlier: Job | None) -> None:
    """Asked of every new revision, since a rollback can bring back one that was forced."""
    was_forced = earlier is not None and earlier.spec.force and earlier.spec.queue == spec.queue
    if spec.force and not was_forced and (admins := _admins_above(update, sender)):
        raise _only_admins(admins, sender, "force a job")


def _admins_above(update: Update, sender: Operated) -> Acl | None:
    """The cluster's admins, if it has any and the sender is not one of them."""
    admins = update.settings.admins
    return None if admins is None or admins.admits(sender.user, sender.groups) else admins


def _require_owner(update: Update, command: Operated, name: str) -> None:
    """An admin's update makes the admin a job's user, and does not take it from whoever submitted it."""
    job = update.jobs.get(name)
    if job is not None and command.user not in (job.tenure.owner, job.tenure.user):
        owner = job.tenure.owner
        raise Rejected(f"job {name} belongs to {owner}; only they or an admin may change or end it, not {command.user}")


def _only_admins(admins: Acl, command: Operated, what: str) -> Rejected:
    named = ", ".join([*admins.users, *(f"group {group}" for group in admins.groups)][:10])
    return Rejected(f"only an admin may {what}, and {command.user} is none; the admins are {named}")
