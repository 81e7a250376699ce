"""Admins, owners, and the limits on each user and on time."""

import pytest

from support.batch import Pool
from support.scenario import Scenario, task

TRAIN = {"id": "train", "tasks": [task(peers=2)]}


@pytest.fixture
def pool():
    pool = Pool(8, admins="root ops", user="root")
    pool.run("train", peers=1, user="ada")
    return pool


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("configure", {"hold_after": "1m"}),
        ("submit", {"job": TRAIN | {"id": "forced", "force": True}}),
        ("reserve", {"reservation": {"id": "r", "deadline": 9000, "stages": [{"count": 1, "duration": "1s"}]}}),
        ("rebalance", {}),
        ("hold", {"node": "n1", "duration": "1m"}),
        *((name, {"node": "n1"}) for name in ("cordon", "drain")),
    ],
)
def test_only_an_admin_runs_the_cluster(pool, command, fields):
    assert pool.refusal(command, user="ada", **fields).endswith("ada is none; the admins are root, group ops")
    pool.do(command, user="bo", groups=["ops"], **fields)


@pytest.mark.parametrize("user", ["ada", "root"])
@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("submit", {"job": TRAIN}),
        ("scale", {"job": "train", "task": "t", "peers": 3}),
        *((name, {"job": "train"}) for name in ("restart", "rebalance", "kill", "complete")),
    ],
)
def test_only_its_owner_or_an_admin_changes_or_ends_a_job(pool, user, command, fields):
    assert "belongs to ada" in pool.refusal(command, user="bo", **fields)
    pool.do(command, user=user, **fields)


def test_an_admins_update_is_charged_to_the_admin_and_leaves_the_job_its_owner(pool):
    pool.do("submit", job=TRAIN, user="root")
    assert (pool.job("train")["user"], pool.job("train")["owner"]) == ("root", "ada")
    pool.do("rollback", job="train", user="ada")
    assert pool.job("train")["user"] == "ada"


def test_the_name_of_a_job_that_has_ended_is_free(pool):
    pool.do("kill", job="train", user="ada")
    pool.do("submit", job=TRAIN, user="bo")
    assert pool.job("train")["owner"] == "bo"


def test_nobody_locks_themselves_out_and_a_star_opens_the_cluster_again(pool):
    assert "would lock out root" in pool.refusal("configure", admins="ada", user="root")
    pool.do("configure", admins="*", user="root")
    pool.do("kill", job="train", user="bo")


@pytest.mark.parametrize(("rules", "charged"), [(1, "ada"), (2, "bo")])
def test_without_admins_anyone_may_replace_a_job(rules, charged):
    cluster = Scenario(rules=rules)
    cluster.do("submit", job=TRAIN, user="ada")
    cluster.do("scale", job="train", task="t", peers=1, user="bo")
    assert cluster.job("train")["user"] == charged


def limited(name="root.default", **limits):
    return Pool(12, queues=[{"name": name, **limits}, {"name": "root.other"}])


def test_a_user_at_the_max_waits_and_holds_up_nobody_else():
    pool = limited(max_per_user={"peers": 4})
    pool.do("configure", hold_after="0s")
    for job, user in ("a1", "ada"), ("a2", "ada"), ("b1", "bo"):
        pool.run(job, peers=3, user=user)
    assert pool.states("a1", "a2", "b1") == ["running", "waiting", "running"]
    assert pool.job("a2")["reason"] == "needs 3 peers, and its user has 3 of the max_per_user of 4 in root.default"
    assert pool.replica.schedule.set_aside is None
    pool.do("complete", job="a1")
    assert pool.states("a2") == ["running"]


def test_a_users_own_jobs_share_the_max_and_one_on_the_root_spans_the_queues():
    pool = limited("root", max_per_user={"peers": 4})
    pool.run("a1", user="ada")
    pool.run("a2", user="ada", queue="other")
    assert pool.sizes() == [2, 2]
    pool.run("b1", user="bo", items=99)
    assert pool.counts("b1") == [4]


def test_a_lower_max_stops_extras_and_then_the_users_newest_jobs():
    pool = limited()
    pool.run("old", peers=2, user="ada")
    pool.run("elastic", max_peers=3, user="ada")
    pool.run("new", peers=2, user="ada")
    pool.run("others", peers=3, user="bo")
    pool.do("configure", queues=[{"name": "root.default", "max_per_user": {"peers": 4}}])
    assert pool.sizes() == [2, 2, 0, 3]


def test_the_max_time_limit_is_the_default_and_the_most():
    pool = limited("root", max_time_limit="2m")
    assert pool.refusal("submit", job=TRAIN | {"time_limit": "3m"}).endswith("the max_time_limit of root is 2m")
    pool.run("train", peers=1)
    assert not pool.do("submit", job={"id": "train", "tasks": [task(peers=1)]}).changes
    pool.wait(2)
    assert pool.job("train")["reason"] == "it ran for its time_limit of 2m"


def test_a_job_from_before_the_limit_runs_on_but_cannot_get_round_it_by_a_rollback():
    pool = limited()
    pool.run("train", peers=1)
    pool.do("configure", queues=[{"name": "root.default", "max_time_limit": "2m"}])
    pool.do("scale", job="train", task="t", peers=2)
    pool.settle()
    assert pool.replica.jobs["train"].spec.time_limit is None
    pool.run("train", peers=2)
    assert "has no time_limit" in pool.refusal("rollback", job="train")


def test_a_rollback_to_a_forced_revision_takes_an_admin_too(pool):
    pool.do("submit", job=TRAIN | {"force": True, "queue": "nowhere"}, user="root")
    pool.do("submit", job=TRAIN, user="ada")
    assert pool.refusal("rollback", job="train", user="ada").startswith("only an admin may force a job")
    pool.do("rollback", job="train", user="root")
