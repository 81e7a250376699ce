"""The table of which GPUs the running lanes use, from which it follows when each GPU comes free."""

import numpy as np

from ..base.arrays import Ints, ints, marked, sealed, zeros
from ..nodes.room import Room
from .job import DraftLane
from .lane_table import LANE_ID, LaneTable

TASK, NODE, DEVICE = range(1, 4)
"""The rows after the lane's id. TASK is the lane's first, and shows when an update has given the id to another lane."""
NO_GPUS = sealed(zeros(4, 0))


class GpuTable(LaneTable):
    """It has a column for each GPU, or share of one, that a unit has."""

    def __init__(self, table: Ints, room: Room) -> None:
        super().__init__(table)
        self._room = room

    def _columns_of(self, lane_id: int, lane: DraftLane) -> Ints:
        """A lane may have thousands of units, so only those on nodes that have changed are visited."""
        room, task = self._room, lane.tasks[0]
        start, stop = self._table[LANE_ID].searchsorted([lane_id, lane_id + 1]).tolist()
        old, rebooked = self._table[:, start:stop], room.mask(room.gpus_rebooked)
        unchanged = old[:, (old[TASK] == task) & ~rebooked.take(old[NODE])]
        spots = lane.spots(room, nodes=~marked(unchanged[NODE], room.size))
        visited = ints([(lane_id, task, spot.row, device) for spot in spots for device in spot.devices])
        columns = np.hstack([unchanged, visited.reshape(-1, len(NO_GPUS)).T])
        # In this order it makes no difference which units are seated yet, or in which slots.
        return columns[:, np.lexsort((columns[DEVICE], columns[NODE]))]
