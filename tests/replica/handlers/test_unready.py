"""A worker that never becomes ready can be replaced or moved, though it has spent its job's budget."""

import pytest

from support.fleet import Fleet
from support.pool import MINUTE

pytestmark = pytest.mark.rules(2)


def hung_in_a_rollout():
    fleet = Fleet(nodes=3, peers=4, shards=6)
    fleet.deploy("v2")
    fleet.wait(MINUTE)
    fleet.hang(0)
    return fleet, fleet.tokens()[0]


@pytest.mark.parametrize(
    ("remedy", "version"),
    [
        (lambda fleet: fleet.do("rollback", job="crawl"), "v1"),
        (lambda fleet: fleet.deploy("v3"), "v3"),
        (lambda fleet: fleet.do("restart", job="crawl"), "v2"),
    ],
    ids=["rollback", "fix", "restart"],
)
def test_once_its_rollout_has_halted(remedy, version):
    fleet, token = hung_in_a_rollout()
    fleet.wait(9 * MINUTE)
    assert fleet.job("crawl")["rollout"]["halted"]
    remedy(fleet)
    fleet.hang(0)
    assert fleet.tokens()[0] > token
    fleet.settle()
    assert (fleet.versions(), fleet.job("crawl")["rollout"], fleet.most_down) == ([version] * 6, None, 1)


def test_an_early_rollback_waits_until_it_has_had_its_ready_timeout():
    fleet, token = hung_in_a_rollout()
    fleet.do("rollback", job="crawl")
    fleet.wait(10 * MINUTE - 1)
    fleet.hang(0)
    assert fleet.tokens()[0] == token
    fleet.wait(1)
    fleet.settle()
    assert fleet.tokens()[0] > token and fleet.job("crawl")["rollout"] is None


def test_a_drain_moves_it_when_its_rollout_halts():
    fleet, _ = hung_in_a_rollout()
    fleet.do("drain", node=(node := fleet.node_of(0)))
    assert fleet.node_of(0) == node
    fleet.wait(9 * MINUTE)
    assert fleet.node_of(0) != node


@pytest.mark.parametrize("command", [{"command": "drain", "node": "n1"}, {"command": "rebalance"}], ids=str)
def test_a_drain_or_rebalancing_moves_it_at_its_ready_timeout(command):
    fleet = Fleet(nodes=1, peers=2, shards=2)
    fleet.do("restart", job="crawl", task="t", slot=0)
    fleet.hang(0)
    fleet.wait(4 * MINUTE)
    fleet.join("n2", 2)
    fleet.do(**command)
    fleet.wait(6 * MINUTE - 1)
    assert fleet.moves == []
    fleet.wait(1)
    assert [(move.slot, move.node) for move in fleet.moves] == [(0, "n2")]


def test_it_still_keeps_others_from_being_taken_down():
    fleet = Fleet(nodes=3, peers=2, shards=3)
    fleet.do("restart", job="crawl", task="t", slot=0)
    fleet.hang(0)
    fleet.do("drain", node=fleet.node_of(1))
    fleet.wait(60 * MINUTE)
    assert fleet.moves == []


def test_after_an_upgrade_it_has_all_its_ready_timeout():
    fleet = Fleet(nodes=2, peers=2, shards=2, rules=1)
    fleet.do("restart", job="crawl", task="t", slot=0)
    fleet.hang(0)
    fleet.do("drain", node=fleet.node_of(0))
    fleet.wait(60 * MINUTE)
    fleet.do("upgrade", rules=2)
    assert fleet.moves == []
    fleet.wait(10 * MINUTE)
    assert [move.slot for move in fleet.moves] == [0]
