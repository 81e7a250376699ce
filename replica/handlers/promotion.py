"""The handler that lets a rollout go on past its canaries."""

from attrs import evolve

from ..changes import Promoted
from ..language.commands import Promote
from ..update import Rejected, Update
from .canaries import unready_canary
from .jobs import check_version, live
from .rollouts import set_rollout


def promote(update: Update, command: Promote) -> None:
    job = live(update, name := command.job)
    check_version(job, command.if_version, update.offset)
    if (rollout := job.deployment.rollout) is None or not rollout.canaries:
        raise Rejected(f"job {name} has no canary that waits to be promoted")
    if rollout.halted:
        raise Rejected(
            f"the rollout of {name} has halted, as {rollout.halted}; submit a fix, or use rollback or restart"
        )
    if late := next(iter(rollout.due), None) or unready_canary(update, update.schedule, job):
        raise Rejected(f"the canary {late} is not ready at revision {job.deployment.revision} yet")
    set_rollout(update, job, evolve(rollout, canaries=(), awaits_promotion=False), progress=True)
    update.changes.append(Promoted(name))
