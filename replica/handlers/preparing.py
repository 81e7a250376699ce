"""Holding a rollout until its nodes have the new code, so that a slow or failed build costs no worker."""

from collections.abc import Iterator

from attrs import evolve

from ..changes import CodePrepared
from ..job_state import Job, Rollout
from ..state import Replica
from ..update import Rejected, Update
from .halting import halt
from .rollouts import set_rollout


def awaiting_code(state: Replica | Update) -> Iterator[tuple[Job, Rollout]]:
    """The jobs whose rollouts wait for some node to prepare their code."""
    for job in map(state.jobs.__getitem__, state.operations.rolling):
        if (rollout := job.deployment.rollout) and rollout.unprepared:
            yield job, rollout


def awaiting(state: Replica | Update, node: str) -> list[tuple[Job, Rollout]]:
    """The jobs whose rollouts wait for this node to prepare their code."""
    return [(job, rollout) for job, rollout in awaiting_code(state) if node in rollout.unprepared]


def note_prepared(update: Update, node: str, name: str, code: str, failure: str | None) -> None:
    for job, rollout in awaiting(update, node):
        if (job.spec.id, job.spec.code) != (name, code):
            continue
        if failure:
            halt(update, job, rollout, f"node {node} {failure}")
        else:
            _wait_no_longer(update, job, rollout, node)
        return
    raise Rejected(f"no rollout of {name} waits for {node} to prepare that code")


def stop_waiting_for(update: Update, node: str) -> None:
    """The node has left, so no rollout can expect it to prepare any code."""
    for job, rollout in awaiting(update, node):
        _wait_no_longer(update, job, rollout, node)


def _wait_no_longer(update: Update, job: Job, rollout: Rollout, node: str) -> None:
    set_rollout(update, job, evolve(rollout, unprepared=rollout.unprepared.discard(node)), progress=True)
    update.changes.append(CodePrepared(job.spec.id, node))
