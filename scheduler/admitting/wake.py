"""When time alone calls for a cycle."""

import numpy as np

from ..base.arrays import HIGHEST
from ..draft import waiting_table
from ..draft.index import index_of
from ..model.queues import ASKS_FROM, PINNED, SUBMITTED, UNSET, leaves_in
from ..model.schedule import Schedule


def wake_at(schedule: Schedule) -> int:
    """At once if the last entry left a round unfinished, and otherwise at the `next_right`."""
    if schedule.round is not None:
        return schedule.clock
    return next_right(schedule)


def next_right(schedule: Schedule) -> int:
    """The clock at which a waiting job next gains the right to preempt or to have nodes set aside."""
    waiting = index_of(schedule).waiting
    if schedule.queue_state is None or not waiting.size:
        return HIGHEST
    tree, traits = schedule.queue_state.tree, waiting[waiting_table.TRAITS :]
    has_ground = (tree.is_guarded | tree.preempts_within).take(leaves_in(traits)) | (traits[PINNED] > 0)
    times = [traits[ASKS_FROM, has_ground & (traits[ASKS_FROM] != UNSET)] + tree.sharing.preemption_delay]
    if tree.sharing.hold_after is not None:
        times.append(traits[SUBMITTED] + tree.sharing.hold_after)
    due = np.concatenate(times)
    return int(due[due > schedule.clock].min(initial=HIGHEST))
