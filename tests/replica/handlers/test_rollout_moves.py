"""Rollouts that move workers, because the job asks for other tags, another node or more resources."""

import pytest

from support.fleet import Fleet, catch_up, exit_with, shard
from support.pool import MINUTE
from support.scenario import Scenario, task

pytestmark = pytest.mark.rules(2)


def beside_a_fast_node(peers=4, **fields):
    fleet = Fleet(nodes=2, peers=2, shards=4, **fields)
    fleet.join("fast", peers, "ssd")
    return fleet


@pytest.mark.parametrize("budget", [1, 2])
@pytest.mark.parametrize("need", [{"tags": ["ssd"]}, {"node": "fast"}], ids=str)
def test_a_new_tag_or_pin_moves_workers_within_the_budget(need, budget):
    fleet = beside_a_fast_node(max_unavailable=budget)
    fleet.deploy("v2", **need)
    assert fleet.versions() == ["v2"] * budget + ["v1"] * (4 - budget)
    assert fleet.job("crawl")["rollout"] == {"behind": 4 - budget, "halted": None}
    fleet.settle()
    assert (fleet.nodes("crawl"), fleet.most_down, len(fleet.moves)) == ({"fast": 4}, budget, 4)
    assert (fleet.versions(), fleet.job("crawl")["rollout"]) == (["v2"] * 4, None)


def test_a_worker_whose_node_has_the_tag_is_left_alone():
    fleet = Fleet(nodes=0, shards=4)
    fleet.join("plain", 3)
    fleet.join("fast", 1, "ssd")
    fleet.settle()
    fleet.join("faster", 3, "ssd")
    [stays] = [slot for slot in range(4) if fleet.node_of(slot) == "fast"]
    before = fleet.tokens()
    fleet.deploy("v1", tags=["ssd"])
    fleet.settle()
    assert [slot for slot, token in fleet.tokens().items() if token == before[slot]] == [stays]


def test_more_resources_move_only_those_that_no_longer_fit_and_overbook_no_node_meanwhile():
    fleet = Fleet(nodes=0, shards=4)
    fleet.deploy("v1", resources={"cpu": 1})
    fleet.join("small", 4, resources={"cpu": 4})
    fleet.settle()
    fleet.join("large", 4, resources={"cpu": 8})
    fleet.most_down = 0
    fleet.deploy("v1", resources={"cpu": 2})
    assert (fleet.node("small")["free"], fleet.node("large")["free"]) == ({"cpu": 1000}, {"cpu": 6000})
    fleet.settle()
    assert (fleet.nodes("crawl"), fleet.most_down) == ({"small": 2, "large": 2}, 1)


def test_more_gpus_are_given_one_worker_at_a_time():
    fleet = Fleet(nodes=0, shards=3)
    fleet.deploy("v1", resources={"gpu": 1})
    fleet.join("g1", 4, resources={"gpu": 6})
    fleet.settle()
    fleet.deploy("v1", resources={"gpu": 2})
    assert [len(worker["gpus"]) for worker in fleet.job("crawl")["tasks"]["t"]] == [2, 1, 1]
    fleet.settle()
    assert [len(worker["gpus"]) for worker in fleet.job("crawl")["tasks"]["t"]] == [2, 2, 2]


def test_a_colocated_set_moves_whole():
    cluster = Scenario()
    cluster.join("plain", 6)
    cluster.submit("sets", "[3,3],[3,3]", task_scheduler="colocated")
    list(catch_up(cluster))
    cluster.join("fast", 6, "ssd")
    cluster.submit("sets", "[3,3],[3,3]ssd", task_scheduler="colocated")
    assert cluster.nodes("sets", "t0") == cluster.nodes("sets", "t1") == {"fast": 1, "plain": 2}
    list(catch_up(cluster))
    assert (cluster.nodes("sets", "t0"), cluster.job("sets")["rollout"]) == ({"fast": 3}, None)


def test_an_elastic_task_ends_up_with_what_the_new_nodes_hold():
    cluster = Scenario()
    cluster.join("plain", 4)
    cluster.submit("job", "[2,4]")
    list(catch_up(cluster))
    cluster.join("fast", 3, "ssd")
    cluster.submit("job", "[2,4]ssd")
    assert cluster.nodes("job") == {"fast": 1, "plain": 3}
    list(catch_up(cluster))
    assert (cluster.nodes("job"), cluster.job("job")["rollout"]) == ({"fast": 3}, None)


def test_a_slot_that_it_has_not_reached_keeps_its_old_needs_through_a_loss_and_a_rollback_moves_nobody():
    fleet = beside_a_fast_node()
    fleet.deploy("v2", tags=["ssd"])
    fleet.hang(0)
    fleet.wait(10 * MINUTE)
    fleet.join("n3", 8)
    fleet.do("cordon", node="fast")
    fleet.leave("n2")
    assert (fleet.nodes("crawl")["fast"], fleet.versions()) == (1, ["v2", "v1", "v1", "v1"])
    fleet.moves.clear()
    fleet.do("rollback", job="crawl")
    fleet.settle()
    assert (fleet.moves, fleet.versions(), fleet.job("crawl")["rollout"]) == ([], ["v1"] * 4, None)


def test_a_second_update_in_mid_move_takes_workers_from_both_places():
    fleet = beside_a_fast_node()
    fleet.join("far", 4, "eu")
    fleet.deploy("v2", tags=["ssd"])
    fleet.hang(1)
    fleet.deploy("v3", tags=["eu"])
    fleet.settle()
    assert (fleet.nodes("crawl"), fleet.versions(), fleet.most_down) == ({"far": 4}, ["v3"] * 4, 1)


def test_one_that_is_down_moves_for_free_and_one_that_finishes_is_passed_over():
    fleet = beside_a_fast_node()
    fleet.deploy("v2", tags=["ssd"])
    exit_with(fleet, 1, shard(3))
    exit_with(fleet, 0, shard(2))
    assert fleet.node_of(3) == "fast"
    fleet.settle()
    assert (fleet.nodes("crawl"), fleet.job("crawl")["rollout"]) == ({"fast": 3}, None)


def test_it_waits_for_room_that_was_taken_meanwhile_and_halts_if_none_comes():
    fleet = beside_a_fast_node()
    fleet.deploy("v2", tags=["ssd"])
    for name in "ab":
        fleet.submit(name, "[1,1]ssd")
    fleet.settle()
    assert (fleet.nodes("crawl")["fast"], fleet.down()) == (2, [])
    fleet.do("kill", job="a")
    fleet.settle()
    fleet.wait(10 * MINUTE)
    halted = "crawl/t/3 had no room to move to, within the budget, after 10m"
    assert fleet.job("crawl")["rollout"] == {"behind": 1, "halted": halted}


def test_an_update_whose_end_would_not_fit_is_refused():
    fleet = beside_a_fast_node(peers=3)
    assert "would stop job crawl" in fleet.refusal("submit", job=fleet.spec("v2", tags=["ssd"]))


def test_a_job_that_is_stopped_in_mid_move_waits_for_the_new_nodes_alone():
    fleet = beside_a_fast_node()
    fleet.deploy("v2", tags=["ssd"])
    for node in "fast", "n1", "n2":
        fleet.leave(node)
    fleet.join("plain", 8)
    fleet.join("fast", 4, "ssd")
    assert (fleet.nodes("crawl"), fleet.versions()) == ({"fast": 4}, ["v2"] * 4)


def test_workers_that_would_have_to_step_aside_count_against_the_budget():
    cluster = Scenario()
    cluster.join("fast", 1, "ssd")
    cluster.join("plain", 1, "hdd")
    cluster.submit("pair", "[1,1]hdd,[1,1]")
    list(catch_up(cluster))
    cluster.submit("pair", "[1,1]ssd,[1,1]")
    assert not cluster.stops()
    cluster.submit("pair", "[1,1]ssd,[1,1]", max_unavailable=2)
    assert cluster.nodes("pair", "t0") == {"fast": 1}


def test_a_job_that_becomes_colocated_cannot_be_moved_by_degrees():
    cluster = Scenario()
    cluster.join("fast", 4, "ssd")
    cluster.join("plain", 2, "hdd")
    cluster.submit("job", "[2,2]hdd,[2,2]ssd")
    list(catch_up(cluster))
    sets = {"id": "job", "task_scheduler": "colocated", "tasks": [task("t0", peers=2), task("t1", peers=2)]}
    assert "would have to move at once" in cluster.refusal("submit", job=sets)
