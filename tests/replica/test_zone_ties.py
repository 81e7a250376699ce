"""The numbers by which zones are known depend on which have come and gone. No snapshot has them, so no tie may."""

import pytest

from peerfold.replica.reducer import apply
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot
from peerfold.scheduler.model.schedule import Move

from support.scenario import Scenario, task


@pytest.fixture
def cluster():
    """Zone b has joined after zone a, and has the lower number."""
    cluster = Scenario(rules=2)
    cluster.join("gone", 1, zone="gone")
    cluster.join("a1", 2, zone="a")
    cluster.leave("gone")
    cluster.join("b1", 2, zone="b")
    return cluster


def stops(cluster, command, **fields):
    """Their nodes, which must be the same after a snapshot."""
    restored = decode_snapshot(encode_snapshot(cluster.replica))
    step = cluster.do(command, **fields)
    assert apply(restored, step.entry).changes == step.changes
    return [each.node for each in step.changes if isinstance(each, Move) and not each.started]


def test_rebalancing_begins_in_the_earlier_of_two_equally_crowded_zones(cluster):
    cluster.submit("job", task(peers=4))
    cluster.join("c1", 2, zone="c")
    assert stops(cluster, "rebalance") == ["a1"]


def test_a_job_that_needs_one_zone_and_has_two_makes_room_in_the_earlier(cluster):
    cluster.join("lost", 3, zone="a")
    job = {"id": "job", "tasks": [task("leader", peers=1), task("extras")]}
    cluster.do("submit", job=job)
    cluster.do("submit", job=job | {"placement": "single-az-tightly-pack"})
    assert stops(cluster, "leave", node="lost") == ["lost", "lost", "lost", "a1"]
