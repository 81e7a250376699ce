"""Trying a slot elsewhere, cordoning one GPU, and going back from an update that has failed."""

import pytest

from peerfold.replica.slot import Slot

from support.fleet import Fleet, catch_up, exit_with, run_failing, shard
from support.scenario import Scenario, task

pytestmark = pytest.mark.rules(2)


def on(*bad_nodes):
    return lambda slot, node, devices: node in bad_nodes


def gpus(cluster, name):
    return [gpu for worker in cluster.job(name)["tasks"]["t"] for gpu in worker["gpus"]]


@pytest.mark.parametrize("restart", ["slot", "job"])
def test_a_failed_start_goes_to_another_node(restart):
    cluster = Scenario()
    for node in "n1", "n2", "n3":
        cluster.join(node, 3)
    cluster.submit("job", task(peers=6), restart=restart, max_restarts=1)
    run_failing(cluster, on("n2"))
    assert (cluster.nodes("job"), cluster.job("job")["unavailable"]) == ({"n1": 3, "n3": 3}, 0)
    assert len(cluster.job("job")["exits"]) == (1 if restart == "job" else 2), "a gang leaves the node at once"


def test_it_takes_another_jobs_extra_but_no_minimum():
    cluster = Scenario()
    cluster.join("bad", 1)
    cluster.submit("job", task(peers=1))
    cluster.join("good", 1)
    cluster.submit("other", task(node="good"))
    run_failing(cluster, on("bad"), rounds=2)
    assert (cluster.nodes("job"), cluster.job("other")["state"]) == ({"bad": 1}, "running")
    cluster.do("kill", job="other")
    cluster.join("better", 1)
    cluster.submit("elastic", task())
    run_failing(cluster, lambda slot, node, devices: (slot.job, node) == ("job", "bad"))
    assert "bad" not in cluster.nodes("job") and cluster.job("job")["unavailable"] == 0


@pytest.mark.parametrize("restart", ["slot", "job"])
def test_with_no_other_node_it_goes_to_another_gpu(restart):
    cluster = Scenario()
    cluster.join("g1", 4, resources={"gpu": 4})
    cluster.submit("job", task(peers=3, resources={"gpu": 1}), restart=restart)
    run_failing(cluster, lambda slot, node, devices: 1 in devices)
    assert (gpus(cluster, "job"), cluster.job("job")["unavailable"]) == ([0, 3, 2], 0)


def test_a_slot_that_fails_everywhere_comes_to_rest_and_gets_no_node_banned():
    fleet = Fleet(nodes=8, peers=4, shards=16)
    for _ in range(12):
        fleet.crash(0)
    assert (len(fleet.moves), fleet.job("crawl")["avoids"]) == (3, [])
    assert fleet.job("crawl")["exits"][0]["back_off"] == 60_000


def test_a_worker_that_was_ready_stays_until_it_keeps_crashing():
    fleet = Fleet(nodes=2, peers=2, shards=2)
    for moves in 0, 0, 1:
        exit_with(fleet, 1, shard(0))
        fleet.settle()
        assert len(fleet.moves) == moves


def test_a_large_job_that_fails_all_over_is_not_shuffled():
    fleet = Fleet(nodes=0, shards=20)
    for number in range(6):
        fleet.join(f"n{number}", 8)
    run_failing(fleet, lambda *_: True, rounds=1)
    fleet.moves.clear()
    run_failing(fleet, lambda *_: True, rounds=2)
    assert fleet.moves == []


def test_an_elastic_job_that_fills_a_bad_node_comes_to_avoid_it():
    cluster = Scenario()
    cluster.join("good", 2)
    cluster.join("bad", 2)
    cluster.submit("job", task())
    run_failing(cluster, on("bad"))
    assert (cluster.nodes("job"), cluster.job("job")["avoids"]) == ({"good": 2}, ["bad"])
    cluster.do("uncordon", node="bad")
    assert cluster.counts("job") == [4]


@pytest.mark.parametrize("fields", [{}, {"max_restarts": 0}], ids=str)
def test_a_rollout_goes_round_bad_nodes(fields):
    fleet = Fleet(nodes=6, peers=4, shards=12, **fields)
    fleet.deploy("v2")
    run_failing(fleet, on("n2") if fields else on("n2", "n3"))
    assert (fleet.job("crawl")["rollout"], fleet.down(), fleet.most_down) == (None, [], 1)


@pytest.mark.parametrize(("peers", "moves"), [(4, 2), (2, 0)], ids=["with room", "without"])
def test_a_rollout_of_bad_code_halts(peers, moves):
    fleet = Fleet(nodes=4, peers=peers, shards=8)
    fleet.deploy("broken")
    run_failing(fleet, lambda *_: True, rounds=6)
    halted = "crawl/t/0 crashed 3 times in a row, and last exited with status 1"
    assert (fleet.job("crawl")["rollout"], len(fleet.moves)) == ({"behind": 7, "halted": halted}, moves)


def test_a_cordoned_gpu_keeps_its_worker_and_gets_no_new_one_even_after_a_restart():
    cluster = Scenario()
    cluster.join("g1", 8, resources={"gpu": 3})
    cluster.submit("half", task(peers=1, resources={"gpu": 0.5}))
    assert cluster.do("cordon", node="g1", gpu=0).to_dict()["changes"][0]["text"] == "node g1 has its GPU 0 cordoned"
    cluster.submit("half", task(peers=1, resources={"gpu": 0.5, "cpu": 0}, tags=[]), priority=1)
    cluster.submit("halves", task(resources={"gpu": 0.5}))
    assert (gpus(cluster, "half"), gpus(cluster, "halves")) == ([0], [1, 1, 2, 2])
    node = cluster.replica.to_dict()["nodes"]["g1"]
    assert (node["state"], node["cordoned_gpus"], node["free"]) == ("ready", [0], {"gpu": 0})
    cluster.do("uncordon", node="g1", gpu=0)
    assert gpus(cluster, "halves") == [1, 1, 2, 2, 0]
    cluster.do("cordon", node="g1", gpu=2)
    cluster.leave("g1")
    cluster.join("g1", 8, resources={"gpu": 3})
    cluster.do("uncordon", node="g1")
    assert {*gpus(cluster, "half"), *gpus(cluster, "halves")} == {0, 1}


def test_a_job_that_needs_every_gpu_waits_for_the_cordoned_one_and_says_so():
    cluster = Scenario()
    cluster.join("g1", 8, resources={"gpu": 2})
    cluster.do("cordon", node="g1", gpu=1)
    assert not cluster.do("cordon", node="g1", gpu=1).changes
    cluster.submit("job", task(peers=1, resources={"gpu": 2}))
    assert "needs 1 worker with 2 gpu; 1 node: 1 has a GPU cordoned and under 2 gpu" in cluster.job("job")["reason"]
    cluster.do("uncordon", node="g1", gpu=1)
    assert cluster.job("job")["state"] == "running"


def test_only_a_gpu_that_the_node_has_can_be_cordoned_and_only_under_the_new_rules():
    old, new = Scenario(rules=1), Scenario()
    for cluster in old, new:
        cluster.join("g1", 8, resources={"gpu": 2})
    assert "run `peerfold upgrade` first" in old.refusal("cordon", node="g1", gpu=0)
    assert new.refusal("cordon", node="g1", gpu=2) == "node g1 has no GPU 2: it has 2 GPUs, numbered from 0"


@pytest.mark.parametrize(
    ("own", "fields", "state"),
    [({}, {"update": "stop-all"}, "failed"), ({}, {"restart": "job"}, "failed"), ({"flux": "kill"}, {}, "killed")],
    ids=str,
)
def test_a_stop_all_update_that_has_ended_its_job_can_be_rolled_back(own, fields, state):
    cluster = Scenario()
    cluster.join("n1", 2)
    for version in "good", "bad":
        cluster.submit("job", task(peers=2, env={"V": version}, **own), max_restarts=1, **fields)
        run_failing(cluster, lambda *_, version=version: version == "bad")
    assert cluster.job("job")["state"] == state
    cluster.do("rollback", job="job")
    list(catch_up(cluster))
    assert (cluster.job("job")["state"], cluster.job("job")["unavailable"]) == ("running", 0)
    assert cluster.replica.jobs["job"].spec_of(Slot("job", "t", 0)).tasks[0].env == (("V", "good"),)


def test_the_rollback_of_a_halted_stop_all_update_waits_out_no_back_off():
    fleet = Fleet(nodes=1, peers=2, shards=2, update="stop-all")
    fleet.deploy("broken")
    run_failing(fleet, lambda *_: True, rounds=5)
    fleet.do("rollback", job="crawl")
    assert [each["back_off"] for each in fleet.job("crawl")["exits"]] == [None, None]


def test_a_job_that_was_killed_on_request_or_never_updated_is_not_brought_back():
    fleet = Fleet(nodes=1, peers=2, shards=1, max_restarts=0)
    exit_with(fleet, 1, shard(0))
    assert "has ended already" in fleet.refusal("rollback", job="crawl")
    fleet.deploy("v2")
    fleet.deploy("v3")
    fleet.do("kill", job="crawl")
    assert "has ended already" in fleet.refusal("rollback", job="crawl")


@pytest.mark.parametrize(("shards", "avoids"), [(6, ["n2"]), (3, [])], ids=["two slots", "one slot"])
def test_a_node_is_avoided_once_several_slots_have_left_it_and_run_elsewhere(shards, avoids):
    cluster = Scenario()
    for node in "n1", "n2", "n3":
        cluster.join(node, 3)
    cluster.submit("job", task(peers=shards))
    run_failing(cluster, on("n2"))
    assert (cluster.job("job")["avoids"], cluster.job("job")["unavailable"]) == (avoids, 0)


def test_no_node_is_avoided_after_every_start_has_failed_for_a_while():
    cluster = Scenario()
    for number in range(6):
        cluster.join(f"n{number}", 2)
    cluster.submit("job", task(peers=4), placement="tightly-pack")
    run_failing(cluster, lambda *_: True, rounds=1)
    run_failing(cluster, on())
    assert (cluster.job("job")["avoids"], cluster.job("job")["unavailable"]) == ([], 0)
