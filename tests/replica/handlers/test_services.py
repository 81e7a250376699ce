"""Shards that run in part, per-node tasks and `on_exit`, as the handlers see them."""

import pytest

from peerfold.replica.slot import Slot

from support.fleet import Fleet, catch_up, exit_with, report, run_failing, shard
from support.scenario import Scenario, task

pytestmark = pytest.mark.rules(2)


class Shards(Fleet):
    """Twelve that run while one fits."""

    def __init__(self, nodes=3, peers=4, **fields):
        super().__init__(nodes, peers, shards=12, **fields)

    def spec(self, version, shards=None, **more):
        return super().spec(version, shards, **{"min_available": 1, **more})

    def unplaced(self):
        return [each["slot"] for each in self.job("crawl")["unplaced"]]


def test_lost_shards_count_as_unavailable_and_hold_up_a_rollout_until_the_budget_allows_for_them():
    fleet = Shards()
    fleet.leave("n2")
    assert (fleet.unplaced(), fleet.job("crawl")["unavailable"]) == ([1, 4, 7, 10], 4)
    assert "is unplaced" in fleet.refusal("restart", job="crawl", task="t", slot=4)
    fleet.deploy("v2")
    fleet.settle()
    assert fleet.versions() == ["v1"] * 8
    fleet.wait(600_000)
    assert fleet.job("crawl")["rollout"]["halted"].startswith("crawl/t/1 was still unplaced")

    fleet.fields["max_unavailable"] = 5
    fleet.deploy("v2")
    fleet.settle()
    assert (fleet.versions(), fleet.job("crawl")["rollout"], fleet.most_down) == (["v2"] * 8, None, 1)


def test_a_drain_waits_until_every_shard_has_somewhere_to_go():
    fleet = Shards()
    tokens = fleet.tokens()
    fleet.do("drain", node="n1")
    fleet.join("n4", 3)
    fleet.settle()
    assert fleet.tokens() == tokens
    assert fleet.node("n1")["reason"].startswith("nowhere to move its work: 1 shard would be left unplaced")
    fleet.join("n5", 1)
    fleet.settle()
    assert (fleet.node("n1")["state"], fleet.unplaced(), fleet.most_down) == ("drained", [], 1)


def test_a_rollout_that_changes_what_shards_need_leaves_the_same_ones_placed():
    cluster = Scenario()
    for node in "n1", "n2":
        cluster.join(node, 3, resources={"gpu": 3})
    kv = task(peers=6, min_available=1)
    cluster.submit("kv", kv, max_unavailable=4)
    list(catch_up(cluster))
    cluster.leave("n1")
    cluster.submit("kv", kv | {"resources": {"gpu": 1}}, max_unavailable=4)
    list(catch_up(cluster))
    job = cluster.job("kv")
    assert [(each["slot"], len(each["gpus"])) for each in job["tasks"]["t"]] == [(1, 1), (3, 1), (5, 1)]
    assert job["rollout"] is None


def test_a_shard_that_fails_to_start_is_not_left_unplaced_for_it():
    fleet = Shards()
    for number in 1, 4, 7, 10:
        fleet.do("restart", job="crawl", task="t", slot=number)
    run_failing(fleet, lambda _slot, node, _gpus: node == "n2", rounds=5)
    assert (fleet.unplaced(), fleet.job("crawl")["avoids"]) == ([], [])


def test_scaling_keeps_min_available_within_the_size_and_may_ask_for_more_than_fits():
    cluster = Scenario()
    cluster.join("n1", 4)
    cluster.submit("kv", "[3of4]")
    cluster.do("scale", job="kv", task="t0", peers=6)
    assert [each["slot"] for each in cluster.job("kv")["unplaced"]] == [4, 5]
    cluster.do("scale", job="kv", task="t0", peers=2)
    assert (list(cluster.peers("kv")), cluster.replica.jobs["kv"].spec.tasks[0].min_available) == ([0, 1], 2)


def test_a_job_completes_only_when_its_unplaced_shards_have_run_too():
    cluster, done = Scenario(), []
    cluster.join("n1", 2)
    cluster.submit("batch", "[1of5]")
    while cluster.job("batch")["state"] == "running":
        list(catch_up(cluster))
        done += (slots := list(cluster.replica.claims))
        exit_with(cluster, 0, *slots)
    assert (cluster.job("batch")["state"], [slot.number for slot in done]) == ("completed", [0, 1, 2, 3, 4])


def test_a_drain_stops_a_per_node_worker_last_and_needs_no_place_or_budget_for_it():
    fleet = Fleet(nodes=3, peers=4, shards=4)
    fleet.submit("agent", "[each]")
    agent = next(Slot("agent", "t0", slot) for slot, peer in fleet.peers("agent").items() if peer.startswith("n1/"))
    list(catch_up(fleet, hung=[Slot("agent", "t0", number) for number in range(3) if number != agent.number]))
    fleet.do("drain", node="n1")
    for _ in catch_up(fleet, hung=[Slot("agent", "t0", number) for number in range(3)]):
        others = [slot for slot in fleet.replica.claims_by_node.get("n1", ()) if slot != agent]
        assert not others or fleet.replica.claims[agent].ready
    assert (fleet.node("n1")["state"], fleet.nodes("agent")) == ("drained", {"n2": 1, "n3": 1})
    fleet.do("uncordon", node="n1")
    assert len(fleet.nodes("agent")) == 3


def test_the_only_node_of_a_per_node_job_can_be_drained():
    cluster = Scenario()
    cluster.join("n1", 2)
    cluster.submit("agent", "[each]")
    cluster.do("drain", node="n1")
    assert (cluster.replica.to_dict()["nodes"]["n1"]["state"], cluster.job("agent")["state"]) == ("drained", "waiting")


@pytest.mark.parametrize(("joining", "crashes"), [("other", 0), ("faulty", 2)])
def test_a_per_node_slot_that_passes_to_another_node_leaves_its_crashes_behind(joining, crashes):
    cluster, slot = Scenario(), Slot("agent", "t0", 1)
    cluster.join("sound", 1)
    cluster.submit("agent", "[each]", max_restarts=2)
    cluster.join("faulty", 1)
    for _ in range(2):
        list(catch_up(cluster))
        exit_with(cluster, 1, slot)
    cluster.leave("faulty")
    cluster.join(joining, 1)
    assert cluster.peers("agent")[1] == f"{joining}/0"
    assert sum(each.streak for each in cluster.replica.jobs["agent"].exits.values()) == crashes

    list(catch_up(cluster))
    exit_with(cluster, 1, slot)
    assert cluster.job("agent")["state"] == ("failed" if crashes else "running")


def test_a_per_node_worker_that_keeps_failing_stays_on_its_node():
    cluster = Scenario()
    for node in "n1", "n2":
        cluster.join(node, 2)
    cluster.submit("agent", "[each]")
    before = cluster.peers("agent")
    run_failing(cluster, lambda _slot, node, _gpus: node == "n2", rounds=6)
    assert (cluster.peers("agent"), cluster.job("agent")["avoids"]) == (before, [])
    assert "leave out peers" in cluster.refusal("scale", job="agent", task="t0", peers=3)


def test_with_on_exit_restart_status_0_is_a_crash():
    cluster = Scenario()
    cluster.join("n1", 2)
    cluster.submit("cache", task(peers=1, on_exit="restart"), max_restarts=1)
    for state in "running", "failed":
        list(catch_up(cluster))
        exit_with(cluster, 0, Slot("cache", "t", 0))
        assert cluster.job("cache")["state"] == state
    assert cluster.job("cache")["reason"] == "cache/t/0 exited with status 0, past its limit of 1 restarts"


def test_a_driver_that_exits_0_completes_its_job_and_one_that_crashes_does_not():
    cluster = Scenario()
    cluster.join("n1", 4)
    cluster.submit("spark", task("driver", peers=1, on_exit="complete-job"), task("executor"))
    for status, state, workers in (1, "running", [1, 3]), (0, "completed", [0, 0]):
        list(catch_up(cluster))
        exit_with(cluster, status, Slot("spark", "driver", 0))
        assert (cluster.job("spark")["state"], cluster.counts("spark")) == (state, workers)


def test_a_worker_that_its_node_gives_up_on_is_unready_at_once_and_is_no_failed_start():
    fleet = Fleet(nodes=2, peers=4, shards=2)
    node, failed = fleet.node_of(0), report(shard(0), fleet.tokens()[0], why="failed its check")
    assert "does not hold" in fleet.refusal("unready", node=node, slots=[failed | {"token": 0}])
    fleet.do("unready", node=node, slots=[failed])
    assert fleet.down() == [0]
    fleet.do("release", node=node, slots=[failed | {"exit": 0}])
    [ended] = fleet.job("crawl")["exits"]
    assert (ended["ending"], ended["crashes"], fleet.node_of(0)) == ("failed its check", 1, node)


def nodes(count, peers, **more):
    scenario = Scenario()
    for number in range(1, count + 1):
        scenario.join(f"n{number}", peers, **more)
    return scenario


def settle(scenario):
    list(catch_up(scenario))


@pytest.mark.parametrize("ending", [{"command": "kill", "job": "big"}, {"command": "leave", "node": "n1"}])
def test_shards_are_not_held_back_by_a_hold_that_no_longer_stands(ending):
    scenario = nodes(1, 8, resources={"cpu": 4})
    scenario.do("configure", hold_after="0s")
    scenario.submit("small", task(peers=1, resources={"cpu": 2}))
    scenario.submit("big", task(peers=1, resources={"cpu": 4}))
    scenario.join("n2", 8, resources={"cpu": 1})
    scenario.submit("kv", task(peers=3, min_available=1, resources={"cpu": 1}))
    assert (scenario.replica.schedule.set_aside.job, scenario.counts("kv")) == ("big", [1])
    scenario.do(ending["command"], **{key: value for key, value in ending.items() if key != "command"})
    assert scenario.replica.schedule.set_aside is None
    assert scenario.counts("kv") == [3 if "job" in ending else 1]


@pytest.mark.parametrize("size", [{"peers": 4, "min_available": 1}, {"min_peers": 2, "max_peers": 4}])
def test_lost_workers_leave_room_under_their_queues_max(size):
    scenario = Scenario()
    scenario.do("configure", queues=[{"name": "root.a", "max": {"peers": 4}}])
    scenario.join("n1", 2, "a")
    scenario.join("n2", 2, "a")
    scenario.join("n3", 4)
    scenario.submit("kv", task(**size, tags=["a"]), queue="root.a")
    scenario.submit("other", task(peers=2), queue="root.a")
    scenario.leave("n2")
    assert scenario.sizes() == [2, 2]


@pytest.mark.parametrize("size", [{"peers": 3, "min_available": 1}, {"per_node": True}])
@pytest.mark.parametrize("max_unavailable", [1, 3])
def test_an_update_that_would_leave_a_worker_without_a_peer_halts_with_all_in_place(size, max_unavailable):
    scenario = nodes(2, 4, resources={"cpu": 1})
    scenario.join("n3", 4, resources={"cpu": 2})
    scenario.submit("kv", task(**size, resources={"cpu": 1}))
    settle(scenario)
    scenario.submit("kv", task(**size, resources={"cpu": 2}), max_unavailable=max_unavailable)
    settle(scenario)
    scenario.time += 600_000
    scenario.do("tick")
    assert len(scenario.peers("kv")) == 3 and "had no room to move to" in scenario.job("kv")["rollout"]["halted"]


def test_one_task_does_not_grow_at_the_cost_of_anothers_shards():
    scenario = nodes(1, 5)
    scenario.submit("kv", task("router", peers=1), task("shard", peers=4, min_available=1))
    assert "would leave kv/shard/3 without a peer" in scenario.refusal("scale", job="kv", task="router", peers=2)


def test_a_per_node_worker_that_exits_starts_again_and_later_nodes_get_theirs():
    scenario = nodes(2, 1)
    scenario.submit("agent", task(per_node=True))
    settle(scenario)
    exit_with(scenario, 0, Slot("agent", "t", 0))
    scenario.join("n3", 1)
    assert scenario.peers("agent") == {0: "n1/0", 1: "n2/0", 2: "n3/0"}


def test_a_drain_waits_if_it_would_stop_per_node_workers_elsewhere():
    scenario = nodes(2, 2)
    scenario.join("g", 2, "gpu")
    scenario.submit("agent", task("all", per_node=True), task("gpus", per_node=True, tags=["gpu"]))
    scenario.do("drain", node="g")
    settle(scenario)
    assert scenario.counts("agent") == [3, 1]
    assert "for job agent" in scenario.replica.to_dict()["nodes"]["g"]["reason"]


def test_a_per_node_task_cannot_be_named():
    naming = task("app", peers=1, env={"AGENT": "${{agent.address}}"})
    job = {"id": "site", "tasks": [task("agent", per_node=True), naming]}
    assert "may have no slot 0" in Scenario().refusal("submit", job=job)


def test_many_losses_keep_the_record_of_unplaced_shards_small():
    scenario = nodes(40, 1)
    scenario.submit("kv", task(peers=40, min_available=1))
    for number in range(40, 1, -1):
        scenario.leave(f"n{number}")
    assert len(scenario.replica.schedule.jobs["kv"].backlog) == 32
    scenario.join("new", 2)
    assert list(scenario.peers("kv")) == [0, 38, 39]


def test_a_drain_goes_on_when_an_update_makes_its_last_worker_a_per_node_one():
    scenario = nodes(2, 2)
    scenario.submit("agent", task(peers=2))
    list(catch_up(scenario, hung=[Slot("agent", "t", 1)]))
    scenario.do("drain", node="n1")
    assert scenario.nodes("agent") == {"n1": 1, "n2": 1}
    scenario.submit("agent", task(per_node=True))
    assert scenario.nodes("agent") == {"n2": 1}


def test_a_worker_that_an_update_has_just_made_a_per_node_one_is_drained_outside_the_budget():
    fleet = Fleet(nodes=3, peers=2, shards=3)
    for number, token in list(fleet.tokens().items())[:2]:
        fleet.do("release", node=fleet.node_of(number), slots=[report(shard(number), token)])
    fleet.do("drain", node=fleet.node_of(2))
    assert fleet.stops() == []
    fleet.submit("crawl", task(per_node=True, env={"VERSION": "v1"}))
    assert fleet.stops() == [("crawl", "t", 2, "drained")]


def test_a_drain_moves_a_worker_that_an_update_has_made_an_ordinary_one():
    scenario = nodes(2, 4)
    scenario.submit("agent", task(per_node=True))
    scenario.submit("slow", task(peers=2))
    list(catch_up(scenario, hung=[Slot("slow", "t", 1)]))
    scenario.do("drain", node="n1")
    assert scenario.nodes("agent") == {"n1": 1, "n2": 1}
    scenario.submit("agent", task(peers=2))
    assert scenario.nodes("agent") == {"n2": 2}
