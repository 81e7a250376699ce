"""What counting peers can tell about losing nodes, without running a cycle."""

from collections.abc import Collection

from .base.arrays import mask_of
from .draft.index import index_of
from .draft.running_table import LOW, SIZING
from .model.schedule import Column, Schedule
from .model.task import Sizing


def surely_stops_a_job(schedule: Schedule, nodes: Collection[str]) -> bool:
    """Whether the running jobs' minimums and placed shards need more peers than there would be without these nodes.

    False proves nothing: tags, pins or resources may stop a job all the same.
    """
    index = index_of(schedule)
    if schedule.queue_state and index.waiting.size:
        return False  # a waiting job may preempt the one that is stopped, which then counts as its victim
    fleet = schedule.fleet
    peers, idle = fleet.columns[Column.PEERS], fleet.columns[Column.IDLE]
    # A closed node keeps the workers that it has, and takes no more.
    usable = peers - idle * mask_of(fleet.closed, len(peers))
    lost = usable[[fleet.rows[node] for node in nodes if node in fleet.rows]]
    to_keep = index.running[LOW, index.running[SIZING] != Sizing.PER_NODE]
    return int(to_keep.sum()) > int(usable.sum()) - int(lost.sum())
