"""Dividing a lane among its tasks in a few steps, against the model that goes peer by peer."""

from hypothesis import given
from hypothesis import strategies as st

from peerfold.scheduler.draft.task_order import TaskOrder
from peerfold.scheduler.model.lanes import Bounds
from peerfold.scheduler.model.task import UNBOUNDED

from support.model import Model


@given(
    st.lists(
        st.tuples(st.integers(1, 9), st.none() | st.integers(0, 60), st.integers(1, 100), st.integers(0, 60)),
        min_size=1,
        max_size=6,
    ),
    st.integers(0, 200),
)
def test_the_counts_are_those_that_going_peer_by_peer_gives(items, extra):
    tasks = [
        Bounds(i, low, UNBOUNDED if more is None else low + more, weight)
        for i, (low, more, weight, _) in enumerate(items)
    ]
    kept = [min(item[3], each.high) for item, each in zip(items, tasks, strict=True)]
    total = min(sum(each.low for each in tasks) + extra, sum(each.high for each in tasks))
    tables = [{"min_peers": each.low, "max_peers": each.high, "percentage": each.weight} for each in tasks]
    model = Model()
    model.note({"command": "join", "node": "n", "peers": total})
    model.note({"command": "submit", "job": {"id": "job", "task_scheduler": "percentage", "tasks": tables}})
    assert TaskOrder(tasks, kept).counts(total) == model.allocate({"job": kept})["job"]
