"""The table of the running tasks that can grow or shrink, from which their extras are listed without visiting jobs."""

from ..base.arrays import Ints, ints, sealed, zeros
from ..model.demand import MAX_TASKS
from .job import DraftLane
from .lane_table import LaneTable
from .task_order import TaskOrder

TASK, WEIGHT, LOW, COUNT, HIGH = range(1, 6)
"""The rows after the lane's id. A colocated job has one column, which counts sets."""
NO_TASKS = sealed(zeros(6, 0))
_NO_SURVIVORS = (0,) * MAX_TASKS


class TaskTable(LaneTable):
    def _columns_of(self, lane_id: int, lane: DraftLane) -> Ints:
        """A lane's tasks are counted as if every tie went to the earlier, so its units alone decide the columns."""
        units = max(lane.units, lane.low)
        counts = TaskOrder(lane.bounds, _NO_SURVIVORS).counts(units) if len(lane.bounds) > 1 else [units]
        tasks = zip(lane.bounds, counts, strict=True)
        # What an array holds is not extra, and counts with the minimums.
        return ints(
            [(lane_id, task, weight, low + lane.desired, count, high) for (task, low, high, weight), count in tasks]
        ).T
