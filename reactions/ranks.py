"""What a worker of a task with `distributed` is told of its place among the others."""

from collections.abc import Mapping

from ..replica.job_state import Job
from ..replica.language.distributed import MASTER_PORT, RankVariables
from ..replica.slot import Slot
from ..replica.state import Replica
from ..scheduler.model.machine import WHOLE
from .duties import Duty
from .locations import location_of
from .messages import LOOPBACK, Rank

Ranks = Mapping[Slot, Duty]
"""The slots of one distributed task on this node, in order."""


def ranks_by_task(wanted: Mapping[Slot, Duty]) -> list[Ranks]:
    found: dict[tuple[str, str], dict[Slot, Duty]] = {}
    for slot in sorted(slot for slot, duty in wanted.items() if duty.task.distributed):
        found.setdefault((slot.job, slot.task), {})[slot] = wanted[slot]
    return list(found.values())


def rank_of(replica: Replica, slot: Slot, ranks: Ranks) -> Rank | None:
    """None while rank 0 has no port."""
    job, task, first = ranks[slot].job, ranks[slot].task, slot._replace(number=0)
    master = location_of(replica, job, first)
    if master is None or (port := dict(master.ports).get(MASTER_PORT)) is None:
        return None
    # Scripts take LOCAL_RANK for the index of their GPU. Where that can't hold, each rank is as if alone on a machine.
    is_alone = task.gpu not in (0, WHOLE)
    local = [slot] if is_alone else list(ranks)
    nodes = [_node_of(replica, job, slot._replace(number=number)) for number in range(task.low)]
    variables = RankVariables(
        rank=slot.number,
        world_size=task.low,
        local_rank=local.index(slot),
        local_world_size=len(local),
        group_rank=slot.number if is_alone else list(dict.fromkeys(nodes)).index(nodes[slot.number]),
        master_addr=master.address,
        master_port=port,
    )
    # A node that is given no address joins under its host name, and keeps its workers on loopback.
    member = replica.members.get(nodes[0] or "")
    is_confined = master.address == LOOPBACK and member is not None and member.address != LOOPBACK
    return Rank(
        variables=variables,
        visible=tuple(device for each in local for device in ranks[each].devices),
        confined_to=member.address if member and is_confined else None,
    )


def _node_of(replica: Replica, job: Job, slot: Slot) -> str | None:
    """A rank that has finished has given up its peer, so it counts as on the node where it ran."""
    place = job.peer_of(replica.schedule, slot) or job.last_runs.get(slot)
    return place and place.node
