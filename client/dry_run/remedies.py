"""What would let a waiting job start. Each remedy has been tried, by the real reducer on a copy."""

from collections.abc import Iterator
from typing import NamedTuple

from attrs import evolve

from ...replica.job_state import JobState
from ...replica.language.commands import Command, Join, Kill, Uncordon
from ...replica.state import Replica
from ...scheduler.model.machine import Machine
from ...scheduler.model.quantities import counted
from ...scheduler.model.task import Sizing
from .rehearsal import Rehearsal

_TRIED = 16
"""How many kinds of node, cordoned nodes and running jobs are tried, of each."""
_MOST_NODES = 64


class _Growth(NamedTuple):
    """The replica after this many `nodes` have joined, each like the node named `like`."""

    nodes: int
    like: str
    replica: Replica


def remedies(replica: Replica, job: str) -> Iterator[str]:
    """Each completes the sentence "it would start if"."""
    # The question is what would help, and not who may do it.
    replica = Rehearsal(evolve(replica, settings=evolve(replica.settings, admins=None))).come_to_rest()
    if replica.jobs[job].state is JobState.RUNNING:
        yield "the cluster came to rest, which it does by itself"
        return
    for node in list(replica.operations.cordoned)[:_TRIED]:
        if _starts(Rehearsal(replica), Uncordon(node=node), job):
            yield f"node {node} were uncordoned"
    machines = [host.machine for host in replica.schedule.fleet.hosts.values()]
    kinds = {(machine.peers, machine.tags, machine.resources): machine for machine in reversed(machines)}
    growths = [
        growth for kind in list(kinds.values())[:_TRIED] if (growth := _grow_until_it_starts(replica, kind, job))
    ]
    if growths:
        yield _describe(min(growths, key=lambda growth: (growth.nodes, growth.like)), replica, job)
    running = [(-sum(each.counts), name) for name, each in replica.schedule.jobs.items() if each.rank is not None]
    for _, other in sorted(running)[:_TRIED]:
        if _starts(Rehearsal(replica), Kill(job=other), job):
            yield f"job {other} ended"


def _starts(rehearsal: Rehearsal, command: Command, job: str) -> bool:
    rehearsal.append(command)
    return rehearsal.come_to_rest().jobs[job].state is JobState.RUNNING


def _grow_until_it_starts(replica: Replica, like: Machine, job: str) -> _Growth | None:
    rehearsal = Rehearsal(replica)
    for count in range(1, _MOST_NODES + 1):
        name = f"imagined-{replica.offset}-{count}"
        if _starts(rehearsal, Join.offering(evolve(like, name=name)), job):
            return _Growth(nodes=count, like=like.name, replica=rehearsal.replica)
    return None


def _describe(growth: _Growth, before: Replica, job: str) -> str:
    """If other jobs would take part of the new room, that explains why it takes more nodes than the job needs."""
    remedy = f"{counted(growth.nodes, 'more node')} like {growth.like} joined"
    rivals = [name for name in before.schedule.jobs if name != job and _keeps_new_room(before, growth.replica, name)]
    if growth.nodes == 1 or not rivals:
        return remedy
    others = f" and {counted(len(rivals) - 1, 'other job')}" if rivals[1:] else ""
    return f"{remedy}, of which {rivals[0]}{others} would take a part"


def _keeps_new_room(before: Replica, after: Replica, name: str) -> bool:
    """Whether a job has gained anything but extra workers, which would give way."""
    job, grown = before.jobs[name], after.schedule.jobs.get(name)
    if grown is None or sum(grown.counts) <= sum(before.schedule.jobs[name].counts):
        return False
    return job.state is JobState.WAITING or any(task.sizing is not Sizing.ELASTIC for task in job.spec.tasks)
