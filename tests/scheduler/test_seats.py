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
    ("job_scheduler", "tasks", "reason"),
    [
        ("balanced", "[5,-]", "needs 5 peers; 4 available of 6"),
        ("balanced", "[3,-]gpu,[1,-]", "needs 3 peers tagged gpu; 2 available of 2"),
        ("balanced", "[1,-]eu+gpu", "needs 1 peer tagged eu+gpu; 0 available of 0"),
        ("greedy", "[1,-]", "needs 1 peer; 0 available of 6"),
        ("percentage", "[1,-]", "asks for 60%, and the jobs before it have 60% of 100%"),
    ],
)
def test_a_waiting_job_says_what_it_lacks(job_scheduler, tasks, reason):
    cluster = Scenario(job_scheduler)
    cluster.join("n1", 4)
    cluster.join("n2", 2, "gpu")
    cluster.submit("running", "[2,-]", percentage=60)
    cluster.submit("waiting", tasks, percentage=60)
    assert cluster.job("waiting")["reason"] == reason


def test_the_percentage_scheduler_needs_every_jobs_percentage():
    cluster = Scenario()
    cluster.submit("plain", "[1,-]")
    assert "job plain has no percentage" in cluster.refusal("configure", job_scheduler="percentage")
    assert "no percentage" in Scenario("percentage").refusal("submit", job={"id": "plain", "tasks": [task()]})
