"""A hold is a promised start, and others may use its room if they don't delay it."""

import pytest

from peerfold.scheduler.model.schedule import Promise, SetAside

from support.batch import MINUTE, Pool
from support.scenario import Scenario, task

GPU = {"gpu": 1}


def promised(pool):
    hold = pool.replica.to_dict()["hold"]
    return hold["job"], hold["start"] // MINUTE


def estimates(pool, *jobs):
    return [(start := pool.job(name)["estimated_start"]) and start // MINUTE for name in jobs]


def behind_a_wide_job():
    """Of ten peers, four are free now, eight in 10 minutes, and all in 30. The holder needs seven."""
    pool = Pool(5, 5, hold_after="0s")
    pool.run("first", peers=4, time_limit="10m")
    pool.run("second", peers=2, time_limit="30m")
    pool.run("wide", peers=7, time_limit="1h")
    return pool


def test_the_promise_is_the_earliest_time_at_which_the_holder_fits_and_is_kept():
    pool = behind_a_wide_job()
    assert promised(pool) == ("wide", 10) and pool.job("wide")["reason"].endswith("it is promised a start")
    pool.wait(10)
    assert pool.states("wide") == ["running"]


def test_a_job_may_start_if_it_ends_by_then_or_takes_only_room_that_is_spare_then():
    pool = behind_a_wide_job()
    pool.run("too-long", peers=2, time_limit="11m")
    pool.run("in-time", peers=2, time_limit="10m")
    pool.run("spare", peers=1)
    pool.run("none-spare", peers=1)
    assert pool.states("too-long", "in-time", "spare", "none-spare") == ["waiting", "running", "running", "waiting"]
    assert "could run past that job's promised start" in pool.job("none-spare")["reason"]
    assert promised(pool) == ("wide", 10)


def test_the_shortest_limit_is_tried_first():
    pool = behind_a_wide_job()
    pool.run("filler", peers=4, time_limit="1m")
    pool.run("older", peers=3, time_limit="8m")
    pool.run("shorter", peers=3, time_limit="2m")
    pool.wait(1)
    assert pool.states("older", "shorter") == ["waiting", "running"]


def test_a_job_that_ends_early_brings_the_promise_forward():
    pool = Pool(6, hold_after="0s")
    for name, limit in ("a", "10m"), ("b", "30m"):
        pool.run(name, peers=3, time_limit=limit)
    pool.run("wide", peers=6)
    assert promised(pool) == ("wide", 30)
    pool.do("complete", job="b")
    assert promised(pool) == ("wide", 10)


def test_an_older_job_that_has_waited_for_another_joins_the_line_behind_the_holder():
    pool = Pool(4, hold_after="0s")
    pool.run("first", peers=2, time_limit="5m")
    pool.run("second", peers=2, time_limit="10m")
    pool.run("follower", peers=2, time_limit="1h", depends_on=["first"])
    pool.run("wide", peers=4)
    pool.wait(1)
    pool.do("complete", job="first")
    assert pool.states("follower") == ["waiting"] and promised(pool) == ("wide", 10)


def test_nodes_are_held_only_if_a_job_in_the_way_has_no_limit():
    pool = Pool(4, hold_after="0s")
    pool.run("service", peers=1)
    pool.run("timed", peers=2, time_limit="10m")
    pool.run("three", peers=3)
    assert isinstance(pool.replica.schedule.set_aside, Promise)
    pool.run("four", peers=4, priority=1)
    assert pool.replica.schedule.set_aside == SetAside("four", ("n1",))


def test_a_long_job_is_steered_to_the_node_that_the_holder_will_not_need():
    pool = Pool(8, 8, resources={"gpu": 4}, hold_after="0s")
    pool.submit("soon", task(peers=1, resources=GPU, node="n1"), time_limit="10m")
    pool.submit("late", task(peers=2, resources=GPU, node="n2"), time_limit="9h")
    pool.run("whole", peers=1, resources={"gpu": 4})
    pool.run("too-many", peers=3, resources=GPU)
    pool.run("long", peers=2, resources=GPU)
    assert pool.states("too-many") == ["waiting"] and pool.nodes("long") == {"n2": 2}


def test_a_shared_gpu_is_free_only_once_all_who_share_it_have_gone():
    pool = Pool(8, resources={"gpu": 2}, hold_after="0s")
    for name, limit in ("a", "10m"), ("b", "40m"), ("c", "20m"), ("d", "50m"):
        pool.run(name, peers=1, resources={"gpu": 0.5}, time_limit=limit)
    pool.run("whole", peers=1, resources=GPU)
    assert promised(pool) == ("whole", 40) and estimates(pool, "whole") == [40]


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"peers": 1, "resources": {"gpu": 0.5}, "time_limit": "5m"}, id="ends in time"),
        pytest.param({"max_peers": 3, "resources": {"gpu": 0.25}}, id="extras"),
    ],
)
def test_a_share_of_a_gpu_that_is_gone_by_then_delays_no_promise_beside_one_that_stays(fields):
    pool = Pool(8, resources={"gpu": 3}, hold_after="0s")
    pool.run("stays", peers=1, resources={"gpu": 0.75}, time_limit="1h")
    pool.run("soon", peers=1, resources=GPU, time_limit="10m")
    pool.run("wide", peers=2, resources=GPU)
    pool.run("sharer", **fields)
    assert pool.states("sharer") == ["running"] and promised(pool) == ("wide", 10)
    pool.wait(10)
    assert pool.states("wide") == ["running"]


def test_the_promise_counts_on_the_extras_that_would_really_give_way():
    pool = Pool(8, resources={"gpu": 2}, hold_after="0s")
    pool.run("soon", peers=1, resources={"gpu": 0.5}, time_limit="10m")
    pool.run("grows", max_peers=3, resources={"gpu": 0.5})
    pool.run("whole", peers=1, resources=GPU)
    assert promised(pool) == ("whole", 10)
    pool.wait(10)
    assert pool.states("whole") == ["running"]


@pytest.mark.parametrize(("cordoned", "start"), [(0, 30), (1, 10)])
def test_no_start_is_promised_on_a_cordoned_gpu(cordoned, start):
    pool = Pool(8, resources={"gpu": 3}, hold_after="0s")
    pool.run("on-0", peers=1, resources=GPU, time_limit="10m")
    pool.run("on-1", peers=1, resources=GPU, time_limit="30m")
    pool.run("on-2", peers=1, resources={"gpu": 0.5}, time_limit="1h")
    pool.do("cordon", node="n1", gpu=cordoned)
    pool.run("whole", peers=1, resources=GPU)
    assert promised(pool) == ("whole", start)


def test_the_promise_still_knows_each_tasks_gpus_after_a_cordon_has_split_the_jobs_lanes():
    pool = Pool(8, resources={"gpu": 3}, hold_after="0s")
    pool.join("n2", 2)
    plain = [task(name, max_peers=2) for name in ("a", "b")]
    with_gpus = [task("half", peers=1, resources={"gpu": 0.5}), task("two", peers=1, resources={"gpu": 2})]
    pool.submit("mixed", *plain, *with_gpus, time_limit="10m")
    pool.run("all", peers=3, resources=GPU)
    assert "n2" in pool.nodes("mixed")
    pool.do("cordon", node="n2")
    assert promised(pool) == ("all", 10)


def test_the_promise_follows_a_late_claim_and_the_time_that_a_job_has_used_before():
    pool = Pool(2, hold_after="0s")
    pool.submit("timed", task(peers=2), time_limit="10m")
    pool.submit("next", task(peers=2))
    pool.time += 3 * MINUTE
    pool.do("tick")
    pool.settle()
    assert promised(pool) == ("next", 13)
    pool.wait(4)
    pool.leave("n1")
    pool.wait(5)
    pool.join("n1", 2)
    assert promised(pool) == ("next", 18)


def test_estimates_follow_the_queue_and_stop_at_a_job_without_a_limit():
    pool = behind_a_wide_job()
    pool.run("all", peers=10)
    pool.run("behind", peers=10)
    assert estimates(pool, "wide", "all", "behind") == [10, 70, None]
    pool.wait(70)
    assert pool.job("all")["started"] == 70 * MINUTE


def test_an_upgrade_promises_a_start_from_what_jobs_have_run_already():
    cluster = Scenario(rules=1)
    cluster.do("configure", hold_after="1m")
    cluster.join("n1", 2)
    cluster.time = 5 * MINUTE
    cluster.submit("timed", task(peers=1), time_limit="10m")
    cluster.submit("wide", task(peers=2))
    cluster.time = 7 * MINUTE
    cluster.do("upgrade", rules=2)
    assert promised(cluster) == ("wide", 15)
