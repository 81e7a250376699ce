"""Taking a running job's minimum, and setting nodes aside for a job that starves."""

import pytest

from peerfold.scheduler.model.schedule import Preemption

from support.pool import MINUTE, SECOND, Pool, gpu_pool, queue
from support.scenario import task

TEAMS = queue("a", {"gpu": 24}), queue("b", {"gpu": 24}), queue("c", {"gpu": 16})


def borrowed(**fields):
    """Team a has the whole pool, in eight jobs of a node each."""
    pool = gpu_pool(*TEAMS)
    for number in range(8):
        pool.gang(f"a{number}", 1, 8, "a", **fields.get(f"a{number}", {}))
    return pool


def test_exactly_the_victims_needed_stop_and_are_queued_again_with_their_age():
    pool = borrowed()
    pool.gang("later", 1, 8, "a")
    pool.gang("b", 2, 8, "b")
    assert not pool.wait(30 * SECOND - 1).changes
    step = pool.wait(1)
    assert [change for change in step.changes if isinstance(change, Preemption)] == [("a7", "b"), ("a6", "b")]
    assert {(job, cause) for job, _, _, cause in pool.stops()} == {("a6", "preempted"), ("a7", "preempted")}
    assert (pool.job("b")["state"], pool.job("b")["preempted"]) == ("running", ["a7", "a6"])
    assert (pool.job("a6")["preempted_by"], pool.job("a6")["exits"]) == ("b", [])
    assert pool.reason("a6").startswith("last preempted by b; no room now")
    pool.do("complete", job="b")
    assert pool.waiting() == ["later"]


def test_a_heartbeat_is_enough_to_bring_the_delay_to_an_end():
    pool = borrowed()
    pool.join("quiet", 1, process="p")
    pool.gang("b", 1, 8, "b")
    pool.time += MINUTE
    pool.do("heartbeat", node="quiet", process="p", beat=1, offset=0, digest="x")
    assert pool.waiting() == ["a7"]


def test_preemptible_jobs_go_first_then_low_priorities_then_the_newest():
    pool = borrowed(a0={"priority": -1}, a7={"preemptible": False, "priority": -5}, a6={"priority": 1})
    pool.gang("b", 3, 8, "b", priority=1)
    pool.wait(MINUTE)
    assert pool.job("b")["preempted"] == ["a0", "a5", "a4"]


def test_a_queue_is_never_taken_further_than_to_its_guarantee():
    pool = gpu_pool(queue("a", {"gpu": 16}), queue("b", {"gpu": 16}), nodes=3)
    for number in range(3):
        pool.gang(f"a{number}", 1, 8, "a")
    pool.gang("b", 2, 8, "b")
    pool.wait(MINUTE)
    assert pool.waiting() == ["b"]
    assert "preemption helped but short of resources: there are 3 jobs of priority 0 or lower" in pool.reason("b")


def test_one_node_is_cleared_and_not_the_newest_jobs_everywhere():
    pool = gpu_pool(queue("a", {"gpu": 24}), queue("b", {"gpu": 8}), nodes=4)
    for number in range(32):
        pool.gang(f"a{number}", 1, 1, "a")
    pool.gang("b", 1, 8, "b")
    pool.wait(MINUTE)
    assert (pool.state("b"), len(pool.waiting())) == ("running", 8)


def test_two_guarantees_that_the_cluster_cannot_both_meet_do_not_fight():
    pool = gpu_pool(queue("a", {"gpu": 8}), queue("b", {"gpu": 8}), nodes=1)
    pool.gang("a", 1, 8, "a")
    pool.gang("b", 1, 8, "b")
    pool.wait(MINUTE)
    assert pool.waiting() == ["b"]
    assert "preemption does not help: there are 0 jobs of priority 0 or lower in other queues" in pool.reason("b")


@pytest.mark.parametrize(
    ("ask", "wait", "refusal"),
    [
        ({}, 0, "preemption preconditions failed: it has not yet waited 30s"),
        ({"may_preempt": False}, MINUTE, "preemption preconditions failed: its may_preempt is false"),
        (
            {"members": 4},
            MINUTE,
            "guarantees check failed: it needs 32 gpu for its 4 workers, and root.b uses 0 of its guarantee of 24",
        ),
        ({"queue": None}, MINUTE, "guarantees check failed: root.default has no guarantee of gpu or peers"),
        ({"priority": -1}, MINUTE, "preemption does not help: there are 0 jobs of priority -1 or lower"),
        ({"gpus": 9}, MINUTE, "preemption does not help: there are 8 jobs"),
        (
            {"queue": None, "node": "g1"},
            MINUTE,
            "no fit on required node, preemption does not help: there are 0 jobs on g1",
        ),
    ],
)
def test_a_refusal_is_in_the_reason(ask, wait, refusal):
    pool = borrowed()
    pool.gang("ask", **{"members": 1, "gpus": 8, "queue": "b", **ask})
    pool.wait(wait)
    assert pool.waiting() == ["ask"]
    assert refusal in pool.reason("ask")


def test_a_pinned_job_evicts_lower_priorities_on_its_node_if_its_max_allows():
    pool = borrowed()
    pool.do("configure", queues=[*TEAMS, queue("capped", None, {"gpu": 8})])
    [home] = pool.nodes("a2")
    pool.gang("pinned", 1, 8, "capped", node=home, priority=1)
    pool.gang("too-much", 1, 8, "capped", node="g8", priority=1)
    pool.wait(MINUTE)
    assert pool.waiting() == ["a2", "too-much"]
    assert "preconditions failed: a pinned job needs room under its queue's max" in pool.reason("too-much")


def test_a_job_whose_flux_is_kill_goes_last_and_for_good():
    pool = Pool(queue("a"), queue("b", {"peers": 8}), nodes=1)
    pool.submit("plain", "[4,4]", queue="a", preemptible=False)
    pool.submit("immovable", task(peers=4, flux="kill"), queue="a")
    for name in "first", "second":
        pool.submit(name, "[4,4]", queue="b")
        pool.wait(MINUTE)
    assert [pool.job(name)["preempted"] for name in ("first", "second")] == [["plain"], ["immovable"]]
    assert (pool.state("immovable"), pool.reason("immovable")[:26]) == ("killed", "it was preempted by second")


def keep_full(pool, minutes, small, until=lambda: False):
    """With jobs that take ten minutes and end at staggered times. Returns how many had started by each minute."""
    started, counts = {}, {}
    for minute in range(-10, minutes):
        pool.wait(MINUTE)
        for name in [name for name, since in started.items() if since == minute - 10]:
            pool.do("complete", job=name)
        for _ in range(2 if minute < 0 else 4 - len(pool.waiting())):
            pool.submit(f"small-{len(pool.replica.jobs)}", small)
        if minute == 0:
            until()
        for name, job in pool.replica.jobs.items():
            if job.state == "running" and name != "gang":
                started.setdefault(name, minute)
        counts[minute] = pool.state("gang") if minute >= 0 else None, pool.replica.to_dict()["nodes"]
    return counts


@pytest.mark.parametrize("resources", [{"gpu": 1}, None], ids=["gpus", "peers alone"])
@pytest.mark.parametrize("hold_after", ["15m", "off"])
def test_small_jobs_pass_a_gang_only_until_nodes_are_set_aside_for_it(hold_after, resources):
    pool = Pool(nodes=8, peers=2, resources={"gpu": 2}, hold_after=hold_after)
    gang = task(peers=4, resources={"gpu": 2}) if resources else task(peers=8)
    minutes = keep_full(pool, 27, task(peers=1, resources=resources), lambda: pool.submit("gang", gang))
    states = {minute: state for minute, (state, _) in minutes.items()}
    assert (states[15], states[26]) == ("waiting", "waiting" if hold_after == "off" else "running")
    for minute in range(27):
        assert sum(node["peers"] - node["idle"] for node in minutes[minute][1].values()) >= 8


def test_nodes_that_are_set_aside_are_named_let_extras_in_and_are_freed_with_their_job():
    pool = gpu_pool(nodes=3, hold_after="1m")
    for name, gpus in ("x", 8), ("y", 2), ("z", 7):
        pool.gang(name, 1, gpus, placement="spread")
    pool.gang("fits-no-node", 1, 9)
    pool.gang("gang", 1, 8)
    pool.wait(MINUTE)
    assert pool.replica.to_dict()["hold"] == {"job": "gang", "nodes": ["g2"], "start": None}
    assert pool.reason("gang").endswith("it holds 1 node (g2)")
    pool.gang("late", 1, 2)
    assert pool.reason("late") == "the room that it needs is held for job gang, which has waited longer: 1 node (g2)"
    pool.submit("elastic", task(max_peers=3, resources={"gpu": 1}))
    assert pool.nodes("elastic") == {"g3": 1, "g2": 2}
    pool.do("kill", job="gang")
    assert (pool.state("late"), pool.replica.schedule.set_aside) == ("running", None)


@pytest.mark.parametrize("running_in", ["default", "sure"])
def test_nodes_set_aside_for_a_job_are_open_to_one_that_could_preempt_it(running_in):
    pool = gpu_pool(queue("sure", {"gpu": 6}), nodes=1, hold_after="1m")
    pool.gang("x", 1, 2, running_in)
    pool.gang("gang", 1, 8)
    pool.wait(MINUTE)
    pool.gang("sure", 1, 4, "sure")
    pool.wait(MINUTE)
    assert pool.waiting() == ["gang"]


def test_a_job_that_fits_only_once_another_has_started_starts_in_the_same_entry(monkeypatch):
    monkeypatch.setattr("peerfold.scheduler.placing.place._ORDERS_TRIED", 1)
    pool = Pool(queue("a", {"peers": 9}))
    pool.join("scarce", 2, "ssd", resources={"cpu": 1})
    pool.join("plain", 2, resources={"cpu": 1})
    tasks = task("any", peers=1, resources={"cpu": 1}), task("picky", peers=1, tags=["ssd"], resources={"cpu": 1})
    pool.submit("both", *tasks, queue="a")
    pool.wait(MINUTE)
    assert pool.waiting() == ["both"]
    pool.submit("tips-the-choice", task(peers=1, node="scarce"), queue="a")
    assert pool.waiting() == []
