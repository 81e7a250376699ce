"""Who may send which command, once a cluster has `admins`. Names are only claims, so this guards against mistakes."""

from ..language import commands
from ..language.commands import Command, Operated
from ..language.queue_spec import Acl
from ..update import Rejected, Update


def authorize(update: Update, command: Command) -> None:
    admins = update.settings.admins
    if admins is None or not isinstance(command, Operated) or admins.admits(command.user, command.groups):
        return
    match command:
        case commands.Submit(job=spec):
            earlier = update.jobs.get(spec.id)
            was_forced = False
            if earlier is not None and not earlier.state.has_ended:
                _require_owner(update, command, spec.id)
                was_forced = earlier.spec.force and earlier.spec.queue == spec.queue
            if spec.force and not was_forced:
                raise _only_admins(admins, command, "force a job")
        case commands.Rebalance(job=None):
            raise _only_admins(admins, command, "rebalance all jobs")
        case _ if job := getattr(command, "job", None):
            _require_owner(update, command, job)
        case _:
            raise _only_admins(admins, command, f"send `{command.name}`")


def _require_owner(update: Update, command: Operated, name: str) -> None:
    """An admin's update makes the admin a job's user, and does not take it from whoever submitted it."""
    job = update.jobs.get(name)
    if job is not None and command.user not in (job.tenure.owner, job.tenure.user):
        owner = job.tenure.owner
        raise Rejected(f"job {name} belongs to {owner}; only they or an admin may change or end it, not {command.user}")


def _only_admins(admins: Acl, command: Operated, what: str) -> Rejected:
    named = ", ".join([*admins.users, *(f"group {group}" for group in admins.groups)][:10])
    return Rejected(f"only an admin may {what}, and {command.user} is none; the admins are {named}")
