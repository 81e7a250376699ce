"""Which peer each slot gets, and who stays where they are."""

import pytest

from support.scenario import Scenario, task


def test_spread_prefers_the_zone_and_then_the_node_with_fewest_of_the_task():
    cluster = Scenario()
    for node, zone in ("a1", "a"), ("a2", "a"), ("a3", "a"), ("b1", "b"):
        cluster.join(node, 8, zone=zone)
    cluster.submit("job", "[6,6]")
    assert cluster.nodes("job") == {"a1": 1, "a2": 1, "a3": 1, "b1": 3}


@pytest.mark.parametrize("zones", [1, 3])
def test_spread_is_even_on_many_nodes_and_a_join_moves_no_shard(zones):
    cluster = Scenario()
    for number in range(30):
        cluster.join(f"n{number}", 4, zone=f"z{number % zones}")
    for number in range(6):
        cluster.submit(f"small-{number}", "[5,5]")
    assert {node["idle"] for node in cluster.replica.to_dict()["nodes"].values()} == {3}
    cluster.submit("crawl", "[64,64]")
    assert sorted(cluster.nodes("crawl").values()) == [2] * 26 + [3] * 4
    assert len(cluster.join("late", 8).changes) == 1


def test_a_zone_can_vanish_while_others_remain():
    cluster = Scenario()
    for zone in "abc":
        cluster.join(zone, 4, zone=zone)
    cluster.submit("job", "[6,6]")
    cluster.leave("c")
    assert cluster.nodes("job") == {"a": 3, "b": 3}


def test_workers_step_aside_in_a_chain_for_one_that_fits_nowhere_else():
    cluster = Scenario()
    cluster.join("first", 1, "gpu", "ssd")
    cluster.submit("needs-ssd", "[1,1]ssd")
    cluster.join("second", 1, "ssd")
    cluster.submit("needs-nothing", "[1,1]")
    cluster.join("third", 1)
    cluster.submit("needs-gpu", "[1,1]gpu")
    assert [cluster.nodes(job) for job in ("needs-gpu", "needs-ssd", "needs-nothing")] == [
        {"first": 1},
        {"second": 1},
        {"third": 1},
    ]
    assert [cause for *_, cause in cluster.stops()] == ["stepped-aside"] * 2


def test_shrinking_frees_the_highest_slot_that_helps_and_a_newcomer_takes_the_lowest():
    cluster = Scenario()
    cluster.join("special", 2, "gpu")
    cluster.submit("elastic", "[1,-]")
    cluster.join("plain", 2)
    cluster.submit("picky", "[1,1]gpu")
    assert cluster.stops() == [("elastic", "t0", 1, "share")]
    cluster.join("another", 1)
    assert cluster.peers("elastic") == {0: "special/0", 1: "another/0", 2: "plain/0", 3: "plain/1"}


def test_a_tie_leaves_the_peer_with_its_holder():
    cluster = Scenario()
    cluster.join("n1", 1)
    cluster.submit("first", "[1,-]")
    cluster.submit("second", "[1,-]")
    cluster.join("n2", 1)
    cluster.join("n3", 1)
    cluster.join("n4", 1)
    cluster.leave("n3")
    assert (cluster.sizes(), cluster.stops()) == ([1, 2], [])


def test_a_worker_with_resources_takes_the_place_of_an_extra_that_must_go_anyway():
    cluster = Scenario()
    cluster.join("n1", 1, resources={"cpu": 1})
    cluster.submit("small", "[1,1]")
    cluster.join("n2", 3, resources={"cpu": 1})
    cluster.submit("large", "[1,-]")
    cluster.submit("fixed", task(peers=1, resources={"cpu": 1}))
    assert cluster.stops() == [("large", "t0", 2, "share")]


def test_a_pinned_task_has_a_free_worker_step_aside():
    cluster = Scenario()
    cluster.join("n1", 1)
    cluster.submit("free", "[1,1]")
    cluster.join("n2", 1)
    cluster.submit("pinned", task(peers=1, node="n1"))
    assert (cluster.nodes("pinned"), cluster.nodes("free")) == ({"n1": 1}, {"n2": 1})


def test_with_flux_recover_a_replacement_takes_the_lost_slot():
    cluster = Scenario()
    for node in "n1", "n2", "n3", "spare":
        cluster.join(node, 1)
    cluster.submit("job", task(peers=3, group_by="key", flux="recover"))
    cluster.leave("n2")
    assert cluster.peers("job") == {0: "n1/0", 1: "spare/0", 2: "n3/0"}


def test_with_flux_kill_a_task_neither_grows_shrinks_nor_moves_and_a_loss_kills_its_job():
    cluster = Scenario()
    cluster.join("n1", 2, "gpu")
    cluster.submit("rooted", task(group_by="key", flux="kill"))
    cluster.join("n2", 4)
    cluster.submit("picky", "[1,-]gpu")
    assert (cluster.nodes("rooted"), cluster.sizes()) == ({"n1": 2}, [2, 0])
    cluster.leave("n1")
    assert cluster.job("rooted")["state"] == "killed"
    assert "flux is kill" in cluster.job("rooted")["reason"]


def test_a_job_with_flux_kill_dies_rather_than_move_for_an_older_jobs_repair():
    cluster = Scenario()
    cluster.join("n1", 1, "gpu")
    cluster.submit("old", "[1,1]gpu")
    cluster.join("n2", 1, "gpu")
    cluster.submit("rooted", task(peers=1, flux="kill"))
    cluster.join("n3", 1)
    cluster.leave("n1")
    assert (cluster.nodes("old"), cluster.job("rooted")["state"]) == ({"n2": 1}, "killed")


def test_a_job_with_flux_kill_lives_through_the_loss_of_its_other_tasks_peer():
    cluster = Scenario()
    cluster.join("n1", 1)
    cluster.join("n2", 1, "ssd")
    cluster.submit("job", task("rooted", peers=1, flux="kill"), task("free", peers=1, tags=["ssd"]))
    cluster.join("n3", 1, "ssd")
    cluster.leave("n2")
    assert cluster.nodes("job", "free") == {"n3": 1}


def test_the_coordinator_stays_while_it_serves_and_versions_follow_the_allocation():
    cluster = Scenario()
    for node in "n1", "n2", "n3":
        cluster.join(node, 1)
    cluster.submit("job", task("sink", after=["source"]), task("source", peers=1))
    assert (cluster.job("job")["coordinator"], cluster.job("job")["version"]) == ("n1/0", 3)
    cluster.submit("waits", "[9,9]")
    cluster.leave("n3")
    assert (cluster.job("job")["coordinator"], cluster.job("job")["version"]) == ("n1/0", 5)
    cluster.join("n4", 1)
    cluster.leave("n1")
    assert cluster.job("job")["coordinator"] == cluster.peers("job", "source")[0]


@pytest.mark.parametrize(
    ("policy", "tasks", "reason"),
    [
        ("balanced", "[5,-]", "needs 5 peers; 4 available of 6"),
        ("balanced", "[3,-]gpu,[1,-]", "needs 3 peers tagged gpu; 2 available of 2"),
        ("balanced", "[1,-]eu+gpu", "needs 1 peer tagged eu+gpu; 0 available of 0"),
        ("greedy", "[1,-]", "needs 1 peer; 0 available of 6"),
        ("percentage", "[1,-]", "asks for 60%, and the jobs before it have 60% of 100%"),
    ],
)
def test_a_waiting_job_says_what_it_lacks(policy, tasks, reason):
    cluster = Scenario(policy)
    cluster.join("n1", 4)
    cluster.join("n2", 2, "gpu")
    cluster.submit("running", "[2,-]", percentage=60)
    cluster.submit("waiting", tasks, percentage=60)
    assert cluster.job("waiting")["reason"] == reason
