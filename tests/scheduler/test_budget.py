"""An entry decides only so much. The rest goes on in the next entries, and ends where a larger budget would have."""

import pytest

from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.scheduler.model.schedule import Move

from support.scenario import Scenario, task


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr("peerfold.scheduler.v2.budget.BUDGET", 20)


def come_to_rest(cluster):
    """Each entry begins from a snapshot. Returns the moves of each."""
    entries = []
    while not cluster.replica.at_rest:
        assert len(entries) < 500
        cluster.replica = decode_snapshot(encode_snapshot(cluster.replica))
        entries.append([change for change in cluster.do("tick").changes if isinstance(change, Move)])
    return entries


@pytest.mark.parametrize("resources", [None, {"cpu": 1}], ids=["floating", "fixed"])
def test_a_large_exchange_takes_several_entries_and_ends_fair(small_budget, resources):
    cluster = Scenario()
    for number in range(4):
        cluster.join(f"n{number}", 30, resources={"cpu": 30})
    cluster.submit("a", task(resources=resources))
    come_to_rest(cluster)
    cluster.submit("b", task(resources=resources))
    assert not cluster.replica.to_dict()["at_rest"] and 0 < cluster.sizes()[1] < 60
    entries = come_to_rest(cluster)
    assert cluster.sizes() == [60, 60]
    assert {(move.job, move.started) for moves in entries for move in moves} == {("a", False), ("b", True)}
    assert not cluster.do("tick").changes


def test_more_failures_than_a_budget_come_to_rest_and_reach_the_last_job(small_budget):
    cluster = Scenario()
    for number in range(60):
        cluster.submit(f"pinned{number}", task(peers=1, node=f"absent{number}"), priority=1)
    cluster.submit("last", task(peers=1))
    cluster.join("n1", 1)
    assert "has its turn once the scheduler has caught up" in cluster.job("last")["reason"]
    assert len(come_to_rest(cluster)) > 3
    assert cluster.job("last")["state"] == "running"


def test_more_failing_wants_than_a_budget_come_to_rest(small_budget):
    cluster = Scenario()
    cluster.join("n1", 20, resources={"memory": f"{sum(range(100, 120))}Mi"})
    for number in range(100, 120):
        cluster.submit(f"j{number}", task(resources={"memory": f"{number}Mi"}))
        come_to_rest(cluster)
    cluster.join("n2", 1)
    assert len(come_to_rest(cluster)) > 3
    assert cluster.sizes() == [1] * 20


def test_room_that_comes_free_meanwhile_goes_to_the_first_in_line(small_budget):
    cluster = Scenario()
    cluster.join("n1", 2, "ssd", resources={"cpu": 1})
    cluster.submit("running", task(peers=1, resources={"cpu": 1}))
    cluster.submit("first", task(peers=1, resources={"cpu": 1}), priority=2)
    for number in range(30):
        cluster.submit(f"pinned{number}", task(peers=1, node=f"absent{number}"), priority=1)
    cluster.submit("plain", task(peers=1, tags=["ssd"], resources={"cpu": 1}))
    come_to_rest(cluster)
    cluster.join("n2", 1, resources={"memory": "1Gi"})
    assert not cluster.replica.at_rest
    cluster.do("kill", job="running")
    come_to_rest(cluster)
    assert (cluster.job("first")["state"], cluster.job("plain")["state"]) == ("running", "waiting")


def test_repairs_are_outside_the_budget(small_budget):
    cluster = Scenario()
    cluster.join("n1", 30, resources={"cpu": 30})
    for number in range(30):
        cluster.submit(f"j{number}", task(peers=1, resources={"cpu": 1}))
    cluster.join("n2", 30, resources={"cpu": 30})
    cluster.submit("filler", task(resources={"cpu": 1}))
    come_to_rest(cluster)
    cluster.join("n3", 1, resources={"cpu": 1})
    cluster.leave("n1")
    assert cluster.sizes() == [1] * 31
