"""Going back to an earlier revision: on request, or because a rollout has halted."""

from attrs import evolve

from ..changes import Reverted, RolloutEnded
from ..job_state import Flow, Job
from ..language.commands import Rollback
from ..language.job_spec import JobSpec
from ..language.schema import Invalid
from ..revisions import Origin, Revision, spec_at
from ..update import Rejected, Update
from .jobs import check_version, live
from .revising import check_positions, revise
from .rollouts import set_rollout
from .submissions import enter, update_job


def rollback(update: Update, command: Rollback) -> None:
    """Of the jobs that have ended, only one that its last update may have brought down keeps earlier revisions."""
    job = update.jobs.get(command.job)
    if job is None or job.deployment.previous is None:
        job = live(update, command.job)
    check_version(job, command.if_version, update.offset)
    spec = _before_last_update(job) if command.to is None else _at_revision(job, command.to)
    if not job.state.has_ended:
        update_job(update, job, spec, command)
        return
    check_positions(job, spec)
    flow = job.flow or Flow()
    checkpoint = Flow(positions=flow.positions, checkpointed=flow.checkpointed, checkpointed_at=flow.checkpointed_at)
    enter(update, spec, command, checkpoint, job.revisions)


def _before_last_update(job: Job) -> JobSpec:
    if (previous := job.deployment.previous) is None or previous == job.spec:
        if len(job.revisions) == 1:
            raise Rejected(f"job {job.spec.id} has no earlier revision to go back to")
        hint = "give --to with one of the revisions that `peerfold history` lists"
        raise Rejected(f"job {job.spec.id} is as it was before its last update already; {hint}")
    return previous


def _at_revision(job: Job, number: int) -> JobSpec:
    try:
        spec = spec_at(job.revisions, number)
    except Invalid as invalid:
        raise Rejected(str(invalid)) from None
    if spec == job.spec:
        raise Rejected(f"job {job.spec.id} is as it was at revision {number} already")
    return spec


def revert_step(update: Update, name: str, tried: int) -> int | None:
    """Undo a halted rollout. The old revision was admitted once and has no sender now, so no ACL is checked."""
    job = update.jobs[name]
    if job.deployment.revision == update.offset:
        return tried  # a revision is named by its offset, so this is left to the next entry
    update.operations = evolve(update.operations, reverting=update.operations.reverting.discard(name))
    rollout, spec = job.deployment.rollout, job.deployment.previous
    if rollout is None or rollout.halted is None or spec is None or not job.may_revert:
        return None  # someone has been quicker
    revision = Revision(
        number=update.offset,
        spec=spec,
        user=job.revisions[-1].user,
        time=update.time,
        origin=Origin.AUTO_REVERT,
        reason=rollout.halted,
    )
    changes_queue = spec.queue != job.spec.queue and spec.queue in update.settings.queues.leaves
    try:
        revise(update, job, revision, spec.queue if changes_queue else job.tenure.queue)
    except Rejected:
        # The words of a rejection may change, and so can't go into the replica.
        why = f"{rollout.halted}, and auto_revert was refused (`peerfold rollback` says why)"
        set_rollout(update, update.jobs[name], evolve(rollout, halted=why))
        update.changes.append(RolloutEnded(name, why))
    else:
        update.changes.append(Reverted(name))
    return None
