"""How many peers each job and task gets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peerfold.scheduler.model.demand import UNBOUNDED, Bounds
from peerfold.scheduler.v1.draft.task_order import TaskOrder

from support.model import Model
from support.scenario import Scenario, task


@pytest.mark.parametrize(
    ("policy", "peers", "jobs", "sizes"),
    [
        ("balanced", 12, "[1,3] [1,-] [2,-] [12,-]", [3, 5, 4, 0]),
        ("balanced", 3, "[1,-] [2,-]", [1, 2]),
        ("balanced", 2, "[2,-] [1,-]", [2, 0]),
        ("greedy", 8, "[1,5] [4,-] [2,-] [1,-]", [5, 0, 3, 0]),
        ("percentage", 20, "60:[1,-] 40:[1,-] 10:[1,-]", [12, 8, 0]),
        ("percentage", 8, "10:[1,-] 30:[1,-]", [2, 6]),
        ("percentage", 2, "90:[1,-] 10:[1,-]", [1, 1]),
        ("percentage", 4, "80:[5,-] 80:[1,-]", [0, 4]),
    ],
)
def test_job_schedulers(policy, peers, jobs, sizes):
    cluster = Scenario(policy)
    cluster.join("n1", peers)
    for number, job in enumerate(jobs.split()):
        percentage, _, tasks = job.rpartition(":")
        cluster.submit(f"j{number}", tasks, percentage=int(percentage) if percentage else None)
    assert cluster.sizes() == sizes


@pytest.mark.parametrize(
    ("scheduler", "nodes", "tasks", "counts"),
    [
        ("balanced", [9], "[1,2],[1,-],[4,-]", [2, 3, 4]),
        ("percentage", [20], "10%[1,-],30%[2,2],40%[1,-]", [4, 2, 14]),
        ("percentage", [2], "90%[1,-],10%[1,-]", [1, 1]),
        ("colocated", [5, 4, 1], "[1,-],[1,-]", [4, 4]),
        ("colocated", [9], "[1,3],[2,-]", [3, 3]),
        ("colocated", [1, 1, 1], "[1,-],[1,-]", [0, 0]),
    ],
)
def test_task_schedulers(scheduler, nodes, tasks, counts):
    cluster = Scenario()
    for number, peers in enumerate(nodes):
        cluster.join(f"n{number}", peers)
    cluster.submit("job", tasks, task_scheduler=scheduler)
    assert cluster.counts("job") == counts


def test_peers_that_make_no_whole_set_go_to_other_jobs():
    cluster = Scenario("greedy")
    cluster.join("n1", 5)
    cluster.submit("sets", "[1,-],[1,-]", task_scheduler="colocated")
    cluster.submit("rest", "[1,-]")
    assert cluster.sizes() == [4, 1]


def test_priority_orders_the_waiting_and_stops_nobody():
    cluster = Scenario()
    cluster.join("n1", 2)
    for job, priority in ("running", 0), ("early", 0), ("urgent", 5), ("as-urgent", 5):
        cluster.submit(job, "[2,2]", priority=priority)
    assert cluster.sizes() == [2, 0, 0, 0]
    cluster.do("kill", job="running")
    assert cluster.sizes() == [0, 2, 0]


def test_when_peers_vanish_the_job_that_started_last_goes_first():
    cluster = Scenario()
    cluster.join("n1", 2)
    cluster.submit("submitted-first", "[3,3]")
    cluster.submit("started-first", "[2,2]")
    cluster.join("n2", 3)
    cluster.leave("n1")
    assert cluster.sizes() == [0, 2]
    assert {cause for *_, cause in cluster.stops()} == {"starved"}


def test_a_newer_job_that_a_repair_does_not_need_keeps_its_workers():
    cluster = Scenario()
    for node, job, peers in ("n1", "old", 3), ("n2", "large", 3), ("n3", "small", 1):
        cluster.join(node, peers)
        cluster.submit(job, f"[{peers},{peers}]")
    cluster.join("n4", 1)
    cluster.leave("n1")
    assert cluster.sizes() == [3, 0, 1]
    assert cluster.job("small")["version"] == 5


def test_under_greedy_an_older_jobs_extras_outrank_a_newer_minimum_only_after_a_loss():
    cluster = Scenario()
    cluster.join("n1", 4)
    cluster.join("n2", 1)
    cluster.submit("old", "[1,-]")
    cluster.submit("new", "[1,-]")
    cluster.do("configure", job_scheduler="greedy")
    assert cluster.sizes() == [4, 1]
    cluster.leave("n2")
    assert cluster.sizes() == [4, 0]


def test_the_percentage_scheduler_needs_every_jobs_percentage():
    cluster = Scenario()
    cluster.submit("plain", "[1,-]")
    assert "job plain has no percentage" in cluster.refusal("configure", job_scheduler="percentage")
    assert "no percentage" in Scenario("percentage").refusal("submit", job={"id": "plain", "tasks": [task()]})


@given(
    st.lists(
        st.tuples(st.integers(1, 9), st.none() | st.integers(0, 60), st.integers(1, 100), st.integers(0, 60)),
        min_size=1,
        max_size=6,
    ),
    st.integers(0, 200),
)
def test_fill_gives_what_peer_by_peer_gives(items, extra):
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
