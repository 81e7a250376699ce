"""Slots that have finished hold nothing and need nothing."""

import pytest

from peerfold.replica.slot import Slot
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.fleet import Fleet, catch_up, exit_with, report, shard
from support.scenario import Scenario, task

pytestmark = pytest.mark.rules(2)


def running(*tasks, peers=4, rules=None, **fields):
    cluster = Scenario(rules=rules)
    cluster.join("n1", peers, rules=2)
    cluster.submit("job", *tasks, **fields)
    list(catch_up(cluster))
    return cluster


def finish(cluster, *numbers, name="t"):
    return exit_with(cluster, 0, *(Slot("job", name, number) for number in numbers))


def tokens(cluster):
    return {slot: holder.token for slot, holder in cluster.replica.claims.items()}


def test_a_waiting_job_gets_their_gpus_and_the_job_completes_with_its_last():
    cluster = Scenario()
    cluster.join("g1", 8, resources={"gpu": 4})
    cluster.submit("job", task(peers=4, resources={"gpu": 1}))
    cluster.submit("next", task(peers=1, resources={"gpu": 2}))
    list(catch_up(cluster))
    finish(cluster, 0)
    assert (cluster.stops(), cluster.job("next")["state"]) == ([("job", "t", 0, "finished")], "waiting")
    finish(cluster, 2)
    assert cluster.job("next")["tasks"]["t"][0]["gpus"] == [0, 2]
    assert (cluster.job("job")["coordinator"], cluster.job("job")["unavailable"]) == ("g1/1", 0)
    finish(cluster, 1, 3)
    assert cluster.job("job")["state"] == "completed"


def test_an_elastic_task_takes_no_new_number_and_completes_only_when_all_that_it_had_have_run():
    cluster = running(task())
    finish(cluster, 1)
    cluster.join("n2", 2)
    assert list(cluster.peers("job")) == [0, 2, 3]
    cluster.submit("other", task(peers=5))
    list(catch_up(cluster))
    finish(cluster, 0)
    assert (cluster.job("job")["state"], list(cluster.peers("job"))) == ("running", [2])
    cluster.do("kill", job="other")
    assert list(cluster.peers("job")) == [2, 3]


def test_a_starved_job_comes_back_for_the_rest_in_less_room():
    cluster = running(task(peers=4))
    finish(cluster, 0, 2)
    cluster.leave("n1")
    cluster.join("n2", 1)
    assert cluster.job("job")["reason"].startswith("needs 2 peers")
    cluster.join("n3", 1)
    assert list(cluster.peers("job")) == [1, 3]


def test_an_exit_that_is_reported_after_its_job_was_stopped_still_counts():
    cluster = Scenario()
    cluster.join("n1", 1)
    cluster.join("n2", 1)
    cluster.submit("job", task(peers=2))
    list(catch_up(cluster))
    cluster.leave("n2")
    finish(cluster, 0)
    assert cluster.peers("job") == {1: "n1/0"}


def test_a_task_that_has_finished_needs_neither_its_tag_nor_its_node():
    cluster = Scenario()
    cluster.join("fast", 1, "ssd")
    cluster.join("n1", 1)
    cluster.submit("job", task("load", peers=1, tags=["ssd"], node="fast"), task(peers=1))
    list(catch_up(cluster))
    finish(cluster, 0, name="load")
    cluster.do("drain", node="fast")
    assert cluster.replica.to_dict()["nodes"]["fast"]["state"] == "drained"
    cluster.leave("n1")
    cluster.join("n2", 1)
    assert (cluster.counts("job"), cluster.nodes("job", "t")) == ([0, 1], {"n2": 1})


@pytest.mark.parametrize(("own", "fields"), [({"flux": "kill"}, {}), ({}, {"restart": "job"})], ids=str)
def test_the_others_run_on_even_in_a_job_that_can_lose_no_worker(own, fields):
    cluster = running(task(peers=3, **own), **fields)
    before = tokens(cluster)
    finish(cluster, 0)
    list(catch_up(cluster))
    assert (list(cluster.peers("job")), cluster.job("job")["state"]) == ([1, 2], "running")
    assert tokens(cluster).items() < before.items()


@pytest.mark.parametrize(("taken", "state"), [(1, "running"), (2, "waiting")])
def test_a_gang_that_restarts_needs_room_for_its_finished_slots_again(taken, state):
    cluster = running(task(peers=3), restart="job")
    finish(cluster, 0)
    cluster.submit("other", task(peers=taken))
    exit_with(cluster, 1, Slot("job", "t", 1))
    assert (cluster.job("job")["state"], cluster.counts("job")) == (state, [3 * (state == "running")])


def test_a_gang_does_not_grow_once_a_slot_has_finished_and_so_completes():
    tasks = task("first", peers=1), task("rest")
    cluster = running(*tasks, restart="job")
    finish(cluster, 0, name="first")
    before = tokens(cluster)
    cluster.replica = decode_snapshot(encode_snapshot(cluster.replica))
    cluster.join("n2", 4)
    cluster.submit("job", *tasks, restart="job", priority=1)
    list(catch_up(cluster))
    assert (cluster.counts("job"), tokens(cluster)) == ([0, 3], before)
    finish(cluster, 0, 1, 2, name="rest")
    assert cluster.job("job")["state"] == "completed"


def test_a_gang_that_restarts_may_grow_again():
    cluster = running(task("first", peers=1), task("rest"), restart="job")
    finish(cluster, 0, name="first")
    cluster.join("n2", 4)
    exit_with(cluster, 1, Slot("job", "rest", 0))
    assert cluster.counts("job") == [1, 7]


def test_a_drain_does_not_restart_a_gang_whose_finished_slots_would_have_no_room():
    cluster = running(task(peers=3), peers=3, restart="job")
    finish(cluster, 0)
    cluster.join("n2", 2)
    cluster.do("drain", node="n1")
    assert cluster.nodes("job") == {"n1": 2}
    cluster.join("n3", 1)
    assert cluster.nodes("job") == {"n2": 2, "n3": 1}


def test_a_colocated_set_is_freed_when_all_of_it_has_finished():
    cluster = running(task("a", peers=2), task("b", peers=2), task_scheduler="colocated")
    finish(cluster, 0, name="a")
    assert cluster.counts("job") == [2, 2]
    finish(cluster, 0, name="b")
    assert cluster.stops() == [("job", "a", 0, "finished"), ("job", "b", 0, "finished")]
    cluster.do("restart", job="job", task="b", slot=0)
    list(catch_up(cluster))
    assert [slot.task for slot in tokens(cluster) if slot.number == 0] == ["b"]


@pytest.mark.parametrize("which", [{}, {"task": "t", "slot": 1}], ids=["the job", "the slot"])
def test_restart_runs_a_finished_slot_again_if_there_is_room(which):
    cluster = running(task(peers=4))
    finish(cluster, 1)
    cluster.submit("other", task(peers=1))
    assert cluster.refusal("restart", job="job", **which).startswith("there is no room to run")
    cluster.do("kill", job="other")
    cluster.do("restart", job="job", **which)
    list(catch_up(cluster))
    assert ([slot.number for slot in tokens(cluster)], cluster.job("job")["exits"]) == ([0, 1, 2, 3], [])


def test_an_update_leaves_them_finished_and_scaling_adds_or_drops_numbers():
    fleet = Fleet(nodes=2, peers=4, shards=4)
    exit_with(fleet, 0, shard(0), shard(1))
    fleet.deploy("v2", 6)
    fleet.settle()
    assert (list(fleet.tokens()), set(fleet.versions())) == ([2, 3, 4, 5], {"v2"})
    fleet.do("scale", job="crawl", task="t", peers=2)
    assert fleet.job("crawl")["state"] == "completed"


def test_a_stop_all_update_runs_them_again():
    fleet = Fleet(nodes=1, peers=3, shards=3, update="stop-all")
    exit_with(fleet, 0, shard(0))
    fleet.deploy("v2")
    fleet.settle()
    assert list(fleet.tokens()) == [0, 1, 2]


def test_a_slot_whose_early_exit_halts_a_rollout_keeps_its_room_for_the_rollback():
    fleet = Fleet(nodes=1, peers=3, shards=3)
    fleet.submit("other", task(peers=1))
    fleet.deploy("v2")
    fleet.crash(0, status=0)
    fleet.do("rollback", job="crawl")
    fleet.settle()
    assert (list(fleet.tokens()), fleet.job("other")["state"]) == ([0, 1, 2], "waiting")


def test_an_exit_of_a_slot_that_the_job_never_had_counts_for_nothing():
    cluster, stray = running(task(peers=2)), Slot("job", "t", 2**62)
    cluster.do("claim", node="n1", slots=[report(stray)])
    exit_with(cluster, 0, stray)
    assert (cluster.counts("job"), cluster.job("job")["exits"]) == ([2], [])


def test_an_upgrade_frees_them_and_disturbs_neither_a_gang_nor_a_rollout():
    cluster = running(task(peers=3), peers=6, restart="job", rules=1)
    cluster.submit("web", task(peers=3))
    cluster.submit("next", task(peers=1))
    list(catch_up(cluster))
    finish(cluster, 0)
    cluster.submit("web", task(peers=3, env={"V": "2"}))
    list(catch_up(cluster, hung=[Slot("web", "t", 0)]))
    before = dict(cluster.replica.claims.items())
    cluster.do("upgrade", rules=2)
    assert (cluster.stops(), cluster.job("next")["state"]) == ([("job", "t", 0, "finished")], "running")
    assert dict(cluster.replica.claims.items()) == before


def test_an_upgrade_leaves_them_their_room_if_a_gang_would_restart_to_take_it():
    cluster = running(task(peers=3), rules=1)
    cluster.submit("gang", task(), restart="job")
    finish(cluster, 0)
    cluster.do("upgrade", rules=2)
    assert cluster.sizes() == [3, 1]
    finish(cluster, 1)
    assert cluster.sizes() == [1, 3]


def test_an_upgrade_passes_over_the_exits_of_slots_that_the_job_never_had():
    cluster, stray = running(task(peers=3), rules=1), Slot("job", "t", 2**62)
    cluster.do("claim", node="n1", slots=[report(stray)])
    exit_with(cluster, 0, stray, Slot("job", "t", 0))
    cluster.do("upgrade", rules=2)
    cluster.leave("n1")
    assert cluster.job("job")["reason"].count("needs 2 peers")


@pytest.mark.parametrize("target", [{}, {"task": "u", "slot": 0}], ids=["the job", "the slot"])
def test_a_restart_does_not_complete_a_job_whose_only_running_worker_makes_way(target):
    cluster = running(task(max_peers=2), task("u", peers=1), peers=3)
    cluster.do("restart", job="job")
    for _ in catch_up(cluster, hung=[Slot("job", "t", 0)]):
        pass
    finish(cluster, 0)  # before it is ready, so the rollout halts and the slot keeps its room
    finish(cluster, 0, name="u")
    cluster.submit("other", task(peers=1))
    assert (cluster.counts("job"), cluster.counts("other")) == ([2, 0], [1])
    cluster.do("restart", job="job", **target)
    assert (cluster.job("job")["state"], cluster.counts("job")) == ("running", [1, 1])


def test_an_update_that_stops_all_runs_finished_slots_again_even_if_it_drops_all_the_others():
    cluster = running(task(peers=2), update="stop-all")
    finish(cluster, 0)
    cluster.submit("job", task(peers=1, env={"VERSION": "2"}), update="stop-all")
    list(catch_up(cluster))
    assert (cluster.job("job")["state"], list(tokens(cluster))) == ("running", [Slot("job", "t", 0)])
