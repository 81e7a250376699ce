"""What time does: limits, reservations that begin and end, replanning, and clocks that leap."""

import pytest

from peerfold.replica.changes import ReservationDropped
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.fleet import catch_up
from support.pool import MINUTE, Pool, gpu_pool, queue
from support.scenario import Scenario, task

YEAR = 365 * 24 * 60 * MINUTE


def reserve(pool, name, start, minutes, gpus, **fields):
    stage = {"resources": {"gpu": 1}, "count": gpus, "gang": gpus, "duration": f"{minutes}m"}
    window = {"arrival": start * MINUTE, "deadline": (start + minutes) * MINUTE}
    pool.do("reserve", reservation={"id": name, **window, "stages": [stage], **fields})


def reserved(pool):
    return {name: each["state"] for name, each in pool.replica.to_dict()["reservations"].items()}


def restart(pool):
    pool.replica = decode_snapshot(encode_snapshot(pool.replica))


def test_a_time_limit_counts_running_time_across_stops_and_snapshots():
    pool = Pool(nodes=1)
    pool.submit("j", "[8,8]", time_limit="10m")
    list(catch_up(pool))
    pool.wait(6 * MINUTE)
    pool.leave("g1")
    pool.wait(60 * MINUTE)
    restart(pool)
    pool.join("g1", 8)
    list(catch_up(pool))
    pool.submit("next", "[8,8]")
    pool.wait(4 * MINUTE - 1)
    assert pool.state("j") == "running"
    restart(pool)
    pool.wait(1)
    assert (pool.state("j"), pool.reason("j")) == ("failed", "it ran for its time_limit of 10m")
    assert pool.state("next") == "running"


def test_a_wait_limit_counts_each_wait_by_itself():
    pool = Pool()
    pool.submit("j", "[1,1]", wait_limit="10m")
    pool.wait(9 * MINUTE)
    pool.join("n1", 1)
    pool.wait(60 * MINUTE)
    pool.leave("n1")
    pool.wait(9 * MINUTE)
    assert pool.state("j") == "waiting"
    restart(pool)
    pool.wait(MINUTE)
    assert (pool.state("j"), pool.reason("j")) == ("failed", "it waited for its wait_limit of 10m")


def test_a_reservation_is_lent_out_and_taken_back_on_time_in_every_period():
    pool = gpu_pool(queue("ml"), nodes=1)
    reserve(pool, "r", 10, 10, 8, period="1h")
    pool.gang("borrower", 8, 1)
    pool.gang("first", 8, 1, "ml", reservation="r")
    pool.wait(10 * MINUTE - 1)
    assert (pool.waiting(), pool.job("first")["queue"]) == (["first"], "root.ml")
    pool.wait(1)
    assert (pool.waiting(), pool.job("first")["queue"]) == (["borrower"], "reservation r")
    assert pool.queues()["reservation r"]["guaranteed"] == {"gpu": 8000, "peers": 8}
    pool.do("complete", job="first")
    assert pool.waiting() == [], "unused, it is lent out"
    pool.wait(20 * MINUTE)
    pool.gang("second", 8, 1, "ml", reservation="r")
    pool.wait(40 * MINUTE)
    assert pool.waiting() == ["borrower"]


@pytest.mark.parametrize(
    "end", [lambda pool: pool.wait(10 * MINUTE), lambda pool: pool.do("unreserve", reservation="r")]
)
@pytest.mark.parametrize(("most", "state"), [(8, "running"), (4, "waiting")])
def test_afterwards_its_jobs_are_under_their_own_queues_limits(end, most, state):
    pool = gpu_pool(queue("ml", None, {"gpu": most}), nodes=1)
    reserve(pool, "r", 0, 10, 8)
    pool.gang("j", 8, 1, "ml", reservation="r")
    assert pool.state("j") == "running"
    end(pool)
    assert (pool.state("j"), pool.job("j")["queue"]) == (state, "root.ml")


def test_a_lasting_loss_drops_the_newest_reservations_that_no_longer_fit():
    pool = gpu_pool(nodes=2, peers=20)
    reserve(pool, "old", 0, 300, 6)
    reserve(pool, "new", 0, 20, 6)
    reserve(pool, "soon", 40, 10, 6)
    reserve(pool, "later", 200, 10, 6)
    pool.do(
        "reserve", reservation={"id": "peers", "deadline": 10 * MINUTE, "stages": [{"count": 1, "duration": "10m"}]}
    )
    pool.leave("g2")
    pool.wait(5 * MINUTE - 1)
    assert len(reserved(pool)) == 5
    restart(pool)
    dropped = [str(change) for change in pool.wait(1).changes if isinstance(change, ReservationDropped)]
    assert (
        dropped[0] == "reservation new was dropped: 12 gpu was reserved for 1970-01-01T00:05:00Z, and the cluster has 8"
    )
    assert list(reserved(pool)) == ["later", "old", "peers"]
    pool.wait(195 * MINUTE)
    assert reserved(pool) == {"old": "active", "peers": "over"}


def test_nodes_that_restart_in_turn_drop_nothing_but_one_that_returns_smaller_does():
    pool = gpu_pool(nodes=2)
    reserve(pool, "all", 0, 60, 16)
    for node in "g1", "g2":
        pool.leave(node)
        pool.wait(4 * MINUTE)
        pool.join(node, 8, resources={"gpu": 8})
    pool.wait(10 * MINUTE)
    assert reserved(pool) == {"all": "active"}
    pool.leave("g1")
    pool.join("g1", 8, resources={"gpu": 7})
    assert reserved(pool) == {}


def test_a_leap_of_the_logs_clock_ends_no_reservation_and_no_job():
    pool = gpu_pool(nodes=1, max_time_step="1m")
    reserve(pool, "r", 0, 60, 4)
    pool.gang("j", 4, 1, reservation="r", time_limit="30m")
    list(catch_up(pool))
    pool.wait(YEAR)
    reserve(pool, "meanwhile", YEAR // MINUTE, 1, 1)
    assert (pool.job("j")["queue"], reserved(pool)["r"]) == ("root.default", "over")
    pool.wait(-YEAR)
    assert (pool.state("j"), pool.job("j")["queue"], reserved(pool)["r"]) == ("running", "reservation r", "active")


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize("flux", ["kill", "continue"])
def test_a_job_that_loses_its_node_just_as_its_time_is_up_ends_once(rules, flux):
    cluster = Scenario(rules=rules)
    cluster.join("n1", 1)
    cluster.submit("job", task(flux=flux), time_limit="1s")
    list(catch_up(cluster))
    cluster.time = 2000
    cluster.leave("n1")
    assert (cluster.job("job")["state"], cluster.replica.ended) == ("failed", ("job",))
