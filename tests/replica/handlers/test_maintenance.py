"""Cordons, drains, holds, rebalancing, and avoiding a node."""

from collections import Counter

import pytest

from support.fleet import Fleet, catch_up, report, shard
from support.scenario import Scenario, task

MINUTE = 60_000


def test_a_cordoned_node_keeps_its_workers_and_gets_no_new_one_even_after_a_restart():
    cluster = Scenario()
    cluster.join("n1", 4)
    cluster.join("n2", 4)
    cluster.submit("a", "[1,6]")
    cluster.do("cordon", node="n1")
    cluster.submit("b", "[1,-]")
    assert (cluster.nodes("a")["n1"], list(cluster.nodes("b"))) == (3, ["n2"])
    cluster.leave("n1")
    cluster.join("n1", 4)
    cluster.submit("c", "[3,3]")
    assert cluster.job("c")["reason"] == "needs 3 peers; 2 available of 4, with 1 node out of service"
    cluster.do("uncordon", node="n1")
    assert sum(cluster.sizes()) == 8
    assert cluster.refusal("cordon", node="n11") == "there is no node n11; did you mean 'n1'?"


def test_two_drains_and_a_rollout_share_one_budget_and_a_third_drain_stops_nothing():
    fleet = Fleet(max_unavailable=2)
    on_n3 = {slot for slot in range(64) if fleet.node_of(slot) == "n3"}
    fleet.deploy("v2")
    for node in "n1", "n2", "n3":
        fleet.do("drain", node=node)
    refusal = "nowhere to move its work: 56 peers would be left for a minimum of 64 workers"
    assert fleet.node("n3")["reason"].startswith(refusal)
    assert "waiting for crawl/t/0 to be ready (2 unavailable of 2 allowed)" in fleet.node("n2")["reason"]
    fleet.settle()
    assert (fleet.most_down, fleet.versions()) == (2, ["v2"] * 64)
    assert [fleet.node(name)["state"] for name in ("n1", "n2", "n3")] == ["drained", "drained", "draining"]
    assert all(fleet.node_of(slot) == "n3" for slot in on_n3)
    fleet.join("n11", 8)
    fleet.settle()
    assert (fleet.node("n3")["state"], fleet.most_down) == ("drained", 2)


def test_a_drain_is_over_only_when_the_last_worker_has_stopped_and_uncordon_calls_it_off():
    fleet = Fleet(nodes=3, peers=3, shards=3)
    fleet.do("drain", node="n1")
    assert (fleet.node("n1")["state"], fleet.node("n1")["reason"]) == ("draining", "its last workers are stopping")
    fleet.do("drain", node="n2")
    fleet.do("uncordon", node="n2")
    fleet.settle()
    assert [fleet.node(name)["state"] for name in ("n1", "n2")] == ["drained", "ready"]
    assert fleet.node_of(1) == "n2"


@pytest.mark.parametrize(
    ("fields", "why"), [({"node": "n1"}, "fits no node"), ({"flux": "kill"}, "whose flux is kill")]
)
def test_work_that_cannot_move_holds_up_a_drain_until_it_ends(fields, why):
    cluster = Scenario()
    cluster.join("n1", 4)
    cluster.submit("stuck", task(peers=1, **fields))
    cluster.submit("free", "[1,1]")
    cluster.join("n2", 4)
    cluster.do("drain", node="n1")
    assert why in cluster.replica.to_dict()["nodes"]["n1"]["reason"]
    assert cluster.nodes("free") == {"n1": 1}
    cluster.do("complete", job="stuck")
    assert cluster.nodes("free") == {"n2": 1}


def test_a_drain_shrinks_what_is_elastic_and_moves_a_colocated_set_whole():
    cluster = Scenario()
    cluster.join("n1", 4)
    cluster.submit("sets", "[1,1],[1,1]", task_scheduler="colocated")
    cluster.join("n2", 4)
    cluster.submit("elastic", "[1,-]")
    list(catch_up(cluster))
    cluster.do("drain", node="n1")
    list(catch_up(cluster))
    assert (cluster.nodes("sets"), cluster.nodes("elastic")) == ({"n2": 1}, {"n2": 2})


def test_a_join_moves_nothing_a_rebalance_just_enough_and_held_restarts_nothing():
    fleet = Fleet()
    fleet.join("n11", 8)
    assert fleet.moves == []
    fleet.do("rebalance")
    fleet.settle()
    assert ([move.node for move in fleet.moves], fleet.most_down) == (["n11"] * 5, 1)
    assert (set(fleet.nodes("crawl").values()), fleet.job("crawl")["rebalancing"]) == ({5, 6}, False)
    for number in range(1, 12):
        fleet.do("hold", node=(name := f"n{number}"), duration="2m")
        fleet.leave(name)
        fleet.time += MINUTE // 2
        assert fleet.node(name)["state"] == "absent"
        fleet.join(name, 8)
        fleet.settle()
    assert (len(fleet.moves), fleet.down()) == (5, [])


def test_rebalancing_evens_out_zones_and_jobs_of_one_worker():
    cluster = Scenario()
    cluster.join("a1", 12, zone="a")
    cluster.submit("zoned", "[4,4]")
    for number in range(4):
        cluster.submit(f"one{number}", "[1,1]")
    cluster.join("b1", 12, zone="b")
    cluster.do("rebalance")
    assert cluster.nodes("zoned") == {"a1": 2, "b1": 2}
    assert [node["idle"] for node in cluster.replica.to_dict()["nodes"].values()] == [8, 8]


def test_a_hold_that_lapses_or_a_node_that_comes_back_different_lets_the_slots_go():
    fleet = Fleet(nodes=3, peers=3, shards=3)
    for name in "n1", "n2":
        fleet.do("hold", node=name, duration="2m")
        fleet.leave(name)
    fleet.submit("other", "[1,1]")
    assert (fleet.down(), fleet.nodes("other")) == ([0, 1], {"n3": 1})
    fleet.join("n2", 1, "changed")
    fleet.time += 2 * MINUTE
    fleet.do("tick")
    assert Counter(map(fleet.node_of, range(3))) == {"n3": 2, "n2": 1}
    assert "n1" not in fleet.replica.to_dict()["nodes"]


@pytest.mark.rules(1)
def test_a_node_on_which_starts_keep_failing_is_avoided_until_it_is_vouched_for():
    fleet = Fleet(nodes=4, peers=4, shards=8)
    here = [slot for slot in range(8) if fleet.node_of(slot) == "n4"]
    fleet.crash(here[0], 127)
    fleet.crash(here[1], 127)
    assert fleet.job("crawl")["avoids"] == []
    fleet.crash(here[0], 127)
    assert (fleet.job("crawl")["avoids"], "n4" in fleet.nodes("crawl")) == (["n4"], False)
    fleet.settle()
    fleet.do("scale", job="crawl", task="t", peers=9)
    fleet.submit("other", "[4,4]", placement="tightly-pack")
    assert "n4" in fleet.nodes("other") and "n4" not in fleet.nodes("crawl")
    fleet.do("uncordon", node="n4")
    assert fleet.job("crawl")["avoids"] == []


@pytest.mark.rules(1)
@pytest.mark.parametrize("shards", [8, 4, 1], ids=["beside others", "alone on its node", "alone in its job"])
def test_a_slot_that_fails_everywhere_backs_off_and_gets_no_node_banned(shards):
    fleet, delays = Fleet(nodes=4, peers=4, shards=shards), []
    for _ in range(8):
        fleet.crash(0)
        delays.append(fleet.job("crawl")["exits"][0]["back_off"] // 1000)
    assert delays == [1, 2, 4, 8, 16, 32, 60, 60]
    assert (fleet.job("crawl")["avoids"], len(fleet.moves)) == ([], 0 if shards == 8 else 1)
    assert shard(0) not in fleet.replica.claims


@pytest.mark.rules(1)
def test_a_job_that_fails_on_every_node_gets_none_banned():
    fleet = Fleet(nodes=3, peers=2, shards=3)
    for _ in range(4):
        for slot in range(3):
            fleet.crash(slot)
    assert (fleet.job("crawl")["avoids"], fleet.moves) == ([], [])


def test_a_drain_waits_rather_than_make_more_workers_step_aside_than_their_budget_allows():
    cluster = Scenario()
    cluster.join("n1", 1, "ssd")
    cluster.join("n2", 1, "ssd")
    cluster.submit("pair", "[1,1]ssd,[1,1]")
    cluster.join("plain", 1)
    list(catch_up(cluster))
    (node,) = cluster.nodes("pair", "t0")
    cluster.do("drain", node=node)
    assert not cluster.stops()
    assert "max_unavailable" in cluster.replica.to_dict()["nodes"][node]["reason"]
    cluster.submit("pair", "[1,1]ssd,[1,1]", max_unavailable=2)
    assert cluster.nodes("pair", "t1") == {"plain": 1} and node not in cluster.nodes("pair")


@pytest.mark.rules(2)
def test_a_drain_that_waits_for_a_starting_worker_moves_it_as_soon_as_an_operator_restarts_it():
    fleet = Fleet(nodes=3, peers=2, shards=3)
    fleet.do("restart", job="crawl", task="t", slot=0)
    fleet.hang(0)
    fleet.do("drain", node=fleet.node_of(0))
    assert fleet.stops() == []
    fleet.do("restart", job="crawl", task="t", slot=0)
    assert fleet.stops() == [("crawl", "t", 0, "drained")]


@pytest.mark.rules(2)
def test_a_drain_that_waits_for_the_budget_moves_a_crashing_worker_as_soon_as_it_is_not_ready():
    fleet = Fleet(nodes=3, peers=2, shards=3)
    fleet.do("release", node=fleet.node_of(0), slots=[report(shard(0), fleet.tokens()[0], exit=1)])
    fleet.do("restart", job="crawl", task="t", slot=1)
    fleet.hang(1)
    fleet.do("drain", node=(node := fleet.node_of(0)))
    assert fleet.stops() == []
    fleet.do("unready", node=node, slots=[report(shard(0), fleet.tokens()[0], why="failed its check")])
    assert fleet.stops() == [("crawl", "t", 0, "drained")]


def test_a_job_that_is_updated_on_a_cordoned_node_still_grows_elsewhere():
    cluster = Scenario()
    cluster.join("n1", 4)
    cluster.join("n2", 6)
    cluster.submit("sets", "[3,3],[3,3]", task_scheduler="colocated")
    cluster.do("cordon", node="n2")
    kept = cluster.nodes("sets", "t0")["n2"]
    cluster.submit("sets", "[1,-]")
    assert cluster.nodes("sets") == {"n1": 4, "n2": kept}


@pytest.mark.rules(1)
@pytest.mark.parametrize("ending", [lambda fleet: fleet.do("kill", job="crawl"), lambda fleet: fleet.deploy("v2")])
def test_a_job_that_ends_or_gets_new_code_is_no_longer_one_that_avoids(ending):
    fleet = Fleet(nodes=2, peers=1, shards=1)
    for _ in range(3):
        fleet.crash(0)
    assert fleet.job("crawl")["avoids"] == ["n1"]
    ending(fleet)
    assert not fleet.replica.operations.avoiding
    assert not fleet.do("uncordon", node="n1").changes


def test_only_the_newest_cordons_of_departed_nodes_are_kept(monkeypatch):
    monkeypatch.setattr("peerfold.replica.limits.CORDONS_OF_DEPARTED", 2)
    fleet = Fleet(nodes=1, peers=1, shards=1)
    fleet.do("cordon", node="n1")
    for name in "zyxwvuts":
        fleet.join(name, 1)
        fleet.do("drain", node=name)
        fleet.leave(name)
    assert {"n1", "t", "s"} <= set(fleet.replica.operations.cordoned) <= {"n1", "w", "v", "u", "t", "s"}


def test_a_held_node_may_come_back_without_the_peer_that_coordinated_a_job():
    cluster = Scenario()
    cluster.join("n1", 3)
    cluster.submit("first", task(peers=2))
    cluster.submit("second", task(peers=1))
    cluster.do("kill", job="first")
    cluster.do("hold", node="n1", duration="1m")
    cluster.leave("n1")
    cluster.join("n1", 1)
    assert cluster.job("second")["coordinator"] == "n1/0"


def test_a_reservation_that_counts_on_a_held_node_as_its_hold_lapses_breaks_no_invariant():
    cluster = Scenario()
    cluster.join("n1", 4)
    cluster.do("hold", node="n1", duration="1m")
    cluster.leave("n1")
    cluster.time = 61_000
    cluster.do("reserve", reservation={"id": "r", "deadline": 120_000, "stages": [{"count": 4, "duration": "30s"}]})
    assert [absence.node for absence in cluster.replica.calendar.absences] == ["n1"]


@pytest.mark.rules(1)
def test_a_job_that_completes_by_giving_up_its_failing_slot_avoids_nothing():
    cluster = Scenario()
    cluster.join("good", 1)
    cluster.join("bad", 1)
    cluster.submit("job", task())
    for node, slot, status in ("good", 0, 0), *[("bad", 1, 1)] * 3:
        named = {"job": "job", "task": "t", "slot": slot}
        token = cluster.do("claim", node=node, slots=[named]).replica.offset
        cluster.do("release", node=node, slots=[{**named, "token": token, "exit": status}])
    assert (cluster.job("job")["state"], list(cluster.replica.operations.avoiding)) == ("completed", [])


@pytest.mark.rules(1)
def test_a_drain_goes_on_when_one_of_its_moves_completes_another_job_on_the_node():
    cluster = Scenario()
    cluster.join("n1", 2)
    cluster.submit("web", "[1,1]")
    cluster.submit("batch", "[1,-]")
    cluster.join("n2", 2)
    for slot, node in enumerate(["n1", "n2"]):
        named = {"job": "batch", "task": "t0", "slot": slot}
        token = cluster.do("claim", node=node, slots=[named]).replica.offset
        cluster.do("release", node=node, slots=[named | {"token": token, "exit": 0}])
    view = cluster.do("drain", node="n1").replica.to_dict()
    assert (view["nodes"]["n1"]["state"], view["jobs"]["batch"]["state"]) == ("drained", "completed")
    assert cluster.nodes("web") == {"n2": 1}


@pytest.mark.parametrize(("peers", "moves"), [(16, 16), (3, 6)], ids=["to the average", "as far as there is room"])
def test_rebalancing_with_a_large_budget_moves_no_more_than_it_must(peers, moves):
    fleet = Fleet(nodes=3, peers=16, shards=40, max_unavailable=10)
    for name in "n4", "n5":
        fleet.join(name, peers)
    fleet.do("rebalance")
    fleet.settle()
    old = [count for node, count in fleet.nodes("crawl").items() if node < "n4"]
    assert (len(fleet.moves), fleet.most_down) == (moves, min(moves, 10))
    assert max(old) - min(old) <= 1
