"""What would let a waiting job start. Each remedy has been tried, by the real reducer on a copy."""

from collections.abc import Iterator

from attrs import evolve

from ...replica.job_state import JobState
from ...replica.language.commands import Command, Join, Kill, Uncordon
from ...replica.state import Replica
from ...scheduler.model.machine import Machine
from ...scheduler.model.quantities import counted
from .rehearsal import Rehearsal

_TRIED = 16
"""Of each: kinds of node, nodes out of service, and running jobs."""
_MOST_NODES = 64


def remedies(replica: Replica, job: str) -> Iterator[str]:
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
    needed = [(count, kind.name) for kind in list(kinds.values())[:_TRIED] if (count := _joins(replica, kind, job))]
    if needed:
        count, name = min(needed)
        yield f"{counted(count, 'more node')} like {name} joined"
    running = [(-sum(each.counts), name) for name, each in replica.schedule.jobs.items() if each.rank is not None]
    for _, other in sorted(running)[:_TRIED]:
        if _starts(Rehearsal(replica), Kill(job=other), job):
            yield f"job {other} ended"


def _starts(rehearsal: Rehearsal, command: Command, job: str) -> bool:
    rehearsal.append(command)
    return rehearsal.come_to_rest().jobs[job].state is JobState.RUNNING


def _joins(replica: Replica, like: Machine, job: str) -> int | None:
    """How many such nodes it takes."""
    rehearsal = Rehearsal(replica)
    for count in range(1, _MOST_NODES + 1):
        name = f"imagined-{replica.offset}-{count}"
        if _starts(rehearsal, Join.offering(evolve(like, name=name)), job):
            return count
    return None
