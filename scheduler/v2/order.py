"""The one order over all extras, which depends on the running jobs' counts, the queues and the cluster's totals.

Workers inside a guarantee come first. Then they go by their leaf's load, and inside a leaf by the job scheduler and the
task scheduler. While only one leaf is busy the last two are all that matter, and their keys need no deal.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ..base.arrays import Ints, Mask, counting_up, zeros
from ..draft.job import Asks, DraftJob, DraftLane
from ..draft.running_table import RunningTable
from ..placing.place import Lack

ONE_BY_ONE = 8
"""For an ask of up to so many units, donors are put in order anew after each stop. For more, after each batch."""


class Asker(NamedTuple):
    """A job that asks for room. What kind of units it asks for decides which extras it may stop."""

    job: DraftJob
    asks: Asks
    is_minimum: bool
    """A minimum comes before the extras of its queue, unless the job scheduler is greedy. Otherwise it is a want."""
    is_desired: bool = False
    """Desired units ask as a minimum does, and come before all extras under any job scheduler."""


class Places(NamedTuple):
    """Where some extras stand. The highest level gives way first, then the highest key, then the newest lane."""

    allowed: Mask
    """Whether the asker may stop it."""
    levels: Ints
    keys: Ints


class Givers(Protocol):
    """The extras that one asker may stop, in order. Rows are those of the running table, the newest first."""

    def offered(self, rows: Ints) -> Ints:
        """The rows that may give a unit."""
        ...

    def first_to_give(self, rows: Ints) -> int | None: ...

    def places(self, rows: Ints, behind: Ints) -> Places:
        """The places of some extras, each given by its lane and by how many of that lane's extras come after it."""
        ...


def next_to_give(givers: Givers, running: RunningTable, rows: Ints, count: int) -> Ints:
    """The row of each of the next so many extras that may give way, of these lanes that are offered."""

    def in_order(rows: Ints, behind: Ints) -> Ints:
        allowed, levels, keys = givers.places(rows, behind)
        order = np.lexsort((-rows, -keys, -levels))
        return rows.take(order[allowed.take(order)][:count])

    if len(rows) > count:
        rows = in_order(rows, zeros(len(rows)))
    extras = np.minimum(running.extras(rows), count)
    return in_order(rows.repeat(extras), counting_up(extras))


def first_task(lane: DraftLane, among: Ints) -> DraftLane:
    """Several of a job's lanes may want the same place in it. Its task scheduler says whose that is."""
    if len(lanes := lane.job.lanes) == 1:
        return lane
    keys: list[int] = among[lane.job.row or 0 :][: len(lanes)].tolist()
    key = keys[lanes.index(lane)]
    tied = (other for other, others_key in zip(lanes, keys, strict=True) if others_key == key)
    return min(tied, key=lambda other: other.task_order.edges(other.units)[1])


class Order(Protocol):
    def first_want(self, among: Ints) -> DraftLane:
        """The lane whose want comes first. `among` has each row's key in its leaf, or NO_WANT to leave it out."""
        ...

    def givers(self, asker: Asker | None) -> Givers:
        """The extras that an asker may stop. Without an asker, that is all of them."""
        ...

    def no_better_off(self, lane: DraftLane, lack: Lack) -> Mask:
        """The lanes whose wants could stop no worker that this lane's could not, if no earlier want is left."""
        ...
