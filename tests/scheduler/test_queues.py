"""The tree of queues: its rules, who may enter, limits, and sharing extra workers."""

import pytest

from peerfold.replica.language.queue_spec import QUEUE_TREE

from support.pool import Pool, gpu_pool, queue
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


def test_a_max_holds_for_minimums_and_extras_at_every_level():
    pool = gpu_pool(queue("org", None, {"gpu": 10}), queue("org.a", None, {"peers": 4}), queue("org.b"))
    pool.submit("a", task(resources={"gpu": 1}), queue="root.org.a")
    pool.submit("b", task(resources={"gpu": 1}), queue="root.org.b")
    assert pool.sizes() == [4, 6]
    pool.gang("fits-if-extras-yield", 1, 8, "root.org.b")
    pool.gang("over", 1, 1, "root.org.a")
    assert pool.sizes() == [1, 1, 1, 0]
    assert pool.reason("over") == "needs 1 gpu, and root.org uses 10 of its max of 10"
    pool.do("kill", job="fits-if-extras-yield")
    assert pool.sizes() == [3, 6, 1]


def test_a_max_of_zero_is_a_limit():
    pool = gpu_pool(queue("web", None, {"gpu": 0}))
    pool.gang("gpu", 1, 1, "web")
    pool.submit("plain", "[2,2]", queue="web")
    assert pool.waiting() == ["gpu"]


def test_lowering_a_max_stops_extras_and_then_the_newest_jobs():
    pool = Pool(queue("a"), nodes=2)
    for name, bounds in ("old", "[2,-]"), ("large", "[6,6]"), ("small", "[1,1]"):
        pool.submit(name, bounds, queue="a")
    pool.do("configure", queues=[queue("a", None, {"peers": 10})])
    assert pool.sizes() == [3, 6, 1]
    pool.do("configure", queues=[queue("a", None, {"peers": 5})])
    assert pool.sizes() == [4, 0, 1]
    assert {(job, cause) for job, _, _, cause in pool.stops()} == {("large", "queue-max")}


@pytest.mark.parametrize("resources", [None, {"cpu": 1}])
@pytest.mark.parametrize(
    ("peers", "factors", "sizes"), [(40, [1, 1], [20, 20]), (10, [1, 1, 1], [4, 3, 3]), (45, [1, 4], [36, 9])]
)
def test_extras_move_until_the_loads_are_level_and_no_further(peers, factors, sizes, resources):
    queues = [queue(f"q{i}", priority_factor=factor) for i, factor in enumerate(factors)]
    pool = Pool(*queues, nodes=1, peers=peers, resources={"cpu": peers})
    for each in queues:
        pool.submit(each["name"], task(resources=resources), queue=each["name"])
    assert sorted(pool.sizes(), reverse=True) == sizes


def test_a_queue_gains_nothing_by_having_more_jobs():
    pool = Pool(queue("many"), queue("one"), nodes=3)
    for name in "abc":
        pool.submit(name, "[1,-]", queue="many")
    pool.submit("d", "[1,-]", queue="one")
    assert pool.sizes() == [4, 4, 4, 12]


def test_a_guarantee_holds_nothing_idle_and_is_filled_first():
    pool = Pool(queue("sure", {"peers": 12}), queue("other"), nodes=2)
    pool.submit("other", "[1,-]", queue="other")
    assert pool.sizes() == [16]
    pool.submit("sure", "[1,-]", queue="sure")
    assert pool.sizes() == [4, 12]


@pytest.mark.parametrize("resources", [None, {"gpu": 1}])
def test_a_minimum_displaces_extras_at_once_but_none_inside_a_guarantee(resources):
    pool = gpu_pool(queue("org", {"peers": 10}), queue("org.a"), queue("org.b"), queue("other"), nodes=2)
    pool.submit("a", task(resources=resources), queue="root.org.a")
    pool.submit("too-many", task(peers=7, resources=resources), queue="other")
    pool.submit("stranger", task(peers=6, resources=resources), queue="other")
    pool.submit("sibling", task(peers=7, resources=resources), queue="root.org.b")
    assert pool.sizes() == [3, 0, 6, 7]


def test_greedy_extras_yield_to_other_queues_only():
    pool = Pool(queue("a"), queue("b"), nodes=1, job_scheduler="greedy")
    for name, team in ("first", "a"), ("second", "a"), ("other", "b"):
        pool.submit(name, "[4,4]" if team == "b" else "[1,-]", queue=team)
    assert pool.sizes() == [4, 0, 4]


def test_each_queue_has_its_own_hundred_percent():
    pool = Pool(queue("a"), queue("b"), nodes=1, peers=20, job_scheduler="percentage")
    for name, team, percentage in ("x", "a", 70), ("y", "a", 30), ("z", "a", 10), ("w", "b", 100):
        pool.submit(name, "[1,-]", queue=team, percentage=percentage)
    assert pool.sizes() == [7, 3, 0, 10]


def test_after_a_loss_a_newer_job_inside_its_guarantee_is_spared():
    pool = Pool(queue("sure", {"peers": 4}), queue("other"), nodes=3, peers=4)
    pool.submit("old", "[8,8]", queue="other", placement="tightly-pack")
    pool.submit("new", "[4,4]", queue="sure")
    pool.leave("g1")
    assert pool.sizes() == [0, 4]


def test_a_heavy_and_a_light_task_do_not_trade_places_with_another_queue_for_ever():
    pool = Pool(queue("a", {"gpu": 2}), queue("b"), nodes=1, peers=30, resources={"cpu": 12, "gpu": 2})
    pool.submit("light", "[2,-]", queue="b")
    pool.submit("mixed", task("heavy", resources={"gpu": 0.3, "cpu": 1}), task("light"), queue="a")
    assert pool.counts("mixed")[0] == 6
    pool.join("more", 3)
    assert pool.stops() == []


@pytest.mark.parametrize(("gpus", "sizes"), [(32, [15, 5, 3]), (34, [16, 6, 3]), (36, [16, 4, 4]), (38, [17, 5, 4])])
def test_large_workers_get_their_share_of_a_queue_at_the_edge_of_its_guarantee(gpus, sizes):
    pool = Pool(queue("a", {"gpu": 16}), queue("b"), nodes=1, peers=64, resources={"gpu": gpus})
    for name, team, each in ("other", "b", 1), ("small", "a", 1), ("large", "a", 4):
        pool.submit(name, task(resources={"gpu": each}), queue=team)
    assert pool.sizes() == sizes


def test_no_exchange_within_a_queue_overdraws_its_guarantee_and_so_loses_a_part_of_it():
    pool = Pool(queue("a", {"cpu": 9}, priority_factor=4), queue("b"), nodes=1, peers=16, resources={"cpu": 12})
    for name, team, each in ("small", "a", 2), ("large", "a", 3), ("other", "b", 2):
        pool.submit(name, task(resources={"cpu": each}), queue=team)
    assert pool.sizes() == [3, 1, 1]


def test_a_queue_that_is_left_alone_evens_out_its_jobs_in_that_same_entry():
    pool = Pool(queue("a", {"cpu": 8}), queue("b"), nodes=1, peers=16, resources={"cpu": 8, "gpu": 6})
    pool.submit("other", "[1,1]", queue="b")
    pool.submit("guaranteed", task(resources={"cpu": 1, "gpu": 1}), queue="a")
    pool.submit("outside", task(resources={"gpu": 1}), queue="a")
    assert pool.sizes() == [1, 5, 1]
    pool.do("kill", job="other")
    assert pool.sizes() == [3, 3]


def test_after_a_loss_greedy_extras_and_minimums_do_not_chase_each_other_through_another_queue():
    pool = Pool(queue("a"), queue("b"), nodes=2, peers=4, job_scheduler="greedy")
    pool.submit("old", "[1,5]", queue="a")
    pool.submit("middle", "[1,1]", queue="a")
    pool.submit("new", "[1,1]", queue="b")
    pool.leave("g2")
    assert pool.sizes() == [2, 1, 1]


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
