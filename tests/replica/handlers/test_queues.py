"""The tree of queues: its rules, which queue a job enters, and who may submit to it."""

import pytest

from peerfold.replica.language.queue_spec import QUEUE_TREE

from support.pool import Pool, queue
from support.scenario import Scenario, task


def job(**fields):
    return {"id": "j", "tasks": [task()], **fields}


@pytest.mark.parametrize(
    ("queues", "problem"),
    [
        ([{"name": "ml"}], "did you mean 'root.ml'?"),
        ([queue("m l")], "'root.m l' is no queue name: each part has 1 to 64"),
        ([queue("x" * 65)], "is no queue name"),
        ([queue("a..b")], "is no queue name"),
        ([queue("ml"), queue("ML")], "root.ml is given twice"),
        ([queue("ml", limit=1)], "unknown key 'limit'; expected one of guaranteed"),
        ([queue("ml", {"gpu": -1})], "is no quantity: write it as in 2, 0.5, 500m, 512Mi or 2G (in queue 'root.ml')"),
        ([queue("ml", {"peers": 1.5})], "1.5 is no whole number"),
        ([{"name": "root", "max": {"gpu": 1}}], "root is the whole cluster"),
        ([queue("@Recovery@")], "root.@recovery@ cannot be configured"),
        ([queue("default.x")], "root.default takes the jobs that name no queue"),
        ([queue("ml", {"gpu": 9}, {"gpu": 8})], "the guarantee of root.ml is 9 gpu, which is over its max, 8"),
        (
            [queue("a", None, {"gpu": 4}), queue("a.b.c", None, {"gpu": 5})],
            "root.a.b.c is 5 gpu, which is over the max of",
        ),
        ([queue("a", {"gpu": 4}), queue("a.x", {"gpu": 3}), queue("a.b.y", {"gpu": 2})], "under root.a is 5 gpu"),
        ([queue("a", None, {"gpu": 4}), queue("a.b.x", {"gpu": 3}), queue("a.b.y", {"gpu": 2})], "under root.a.b is 5"),
        ([queue("ml", priority_factor=0.5)], "priority_factor: must be from 1 to 1000"),
        ([queue("a", priority_factor=40), queue("a.b", priority_factor=40)], "root.a.b and its ancestors multiply"),
        ([queue("ml", submit_acl="ada  ml")], "has a second space"),
        ([queue("ml", submit_acl="ada,*")], "'*' is no user or group"),
    ],
)
def test_a_bad_tree_is_refused_whole(queues, problem):
    pool = Pool(queue("kept"))
    assert problem in pool.refusal("configure", queues=[queue("fine"), *queues], job_scheduler="greedy")
    assert list(pool.queues()) == ["root", "root.default", "root.kept"]


@pytest.mark.parametrize(
    ("named", "fields", "placed"),
    [
        (None, {}, "root.default"),
        ("ROOT.Org.ML", {}, "root.org.ml"),
        ("web", {}, "root.web"),
        ("a.b", {}, "root.a_dot_b"),
        ("web", {"force": True}, "root.web"),
        ("gone", {"force": True}, "root.@recovery@"),
        ("org", {"force": True}, "root.@recovery@"),
    ],
)
def test_where_a_job_goes(named, fields, placed):
    pool = Pool(queue("org.ML"), queue("web"), queue("a_dot_b"), nodes=1)
    pool.do("submit", job=job(queue=named, **fields))
    assert (pool.job("j")["queue"], pool.queues()[placed]["running"], pool.queues()["root"]["running"]) == (
        placed,
        1,
        1,
    )


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"queue": "root.org.lm"}, "there is no queue root.org.lm; did you mean 'root.org.ml'?"),
        ({"queue": "org.ml"}, "did you mean 'root.org.ml'?"),
        ({"queue": "org"}, "root.org has queues under it"),
        ({"queue": "root.@RECOVERY@"}, "only a job with force"),
        ({"queue": "no good", "force": True}, "is no queue name"),
        ({"reservation": "r"}, "there is no reservation r"),
    ],
)
def test_a_job_that_names_no_leaf_is_refused(fields, problem):
    assert problem in Pool(queue("org.ml")).refusal("submit", job=job(**fields))


def test_a_forced_job_finds_the_recovery_queue_in_a_cluster_without_queues():
    cluster = Scenario()
    cluster.join("n1", 2)
    cluster.do("submit", job=job(queue="gone", force=True))
    assert cluster.replica.to_dict()["queues"]["root.@recovery@"]["usage"] == {"peers": 2}


def test_the_jobs_of_a_removed_queue_run_on_in_recovery_until_it_is_back():
    pool = Pool(queue("ml"), nodes=1)
    pool.submit("j", "[4,4]", queue="ml")
    pool.do("configure", queues=[])
    assert (pool.job("j")["queue"], pool.sizes(), pool.stops()) == ("root.@recovery@", [4], [])
    pool.do("configure", queues=[queue("ml")])
    assert pool.job("j")["queue"] == "root.ml"


@pytest.mark.parametrize(
    ("acls", "sender", "admitted"),
    [
        ([None, None], {}, True),
        ([None, "ada,bo"], {"user": "bo"}, True),
        ([None, "ada,bo"], {"user": "Bo"}, False),
        ([None, " ml,ops"], {"user": "cy", "groups": ["web", "ops"]}, True),
        ([None, " ml"], {"user": "ml"}, False),
        ([None, "ada *"], {"user": "cy"}, True),
        ([None, ""], {"user": "ada"}, False),
        (["*", ""], {"user": "ada"}, True),
        (["ada", None], {"user": "bo"}, False),
        ([None, "ada"], {}, False),
        ([None, "nobody"], {}, True),
        ([None, " nogroup"], {}, True),
    ],
)
def test_any_list_on_the_path_admits(acls, sender, admitted):
    pool = Pool(queue("org", submit_acl=acls[0]), queue("org.ml", submit_acl=acls[1]))
    refusal = pool.attempt("submit", job=job(queue="root.org.ml"), **sender).rejected
    assert refusal is None if admitted else f"admits user {sender.get('user', 'nobody')}" in refusal


def test_an_update_forces_no_job_out_of_its_queue():
    team = queue("ml", submit_acl="ada")
    pool = Pool(team, nodes=1)
    pool.do("submit", user="ada", job={"id": "job", "queue": "ml", "force": True, "tasks": [task(peers=1)]})
    assert "admits user ops" in pool.refusal("scale", user="ops", job="job", task="t", peers=6)
    pool.do("configure", queues=[])
    pool.do("scale", user="ada", job="job", task="t", peers=2)
    pool.do("configure", queues=[team])
    assert pool.job("job")["queue"] == "root.ml"


def test_a_list_is_written_back_as_it_was_read():
    for written in "ada\u3000", "ada ml\u2003", " ml", "*":
        assert QUEUE_TREE.write(QUEUE_TREE.read([queue("a", submit_acl=written)]))[0]["submit_acl"] == written
