"""A `time_limit` counts from the first claim."""

import pytest

from peerfold.replica.slot import Slot

from support.fleet import catch_up, report
from support.pool import MINUTE, Pool

pytestmark = pytest.mark.rules(2)


def test_it_counts_from_the_first_claim_of_each_run():
    pool = Pool(nodes=1, peers=2)
    pool.submit("job", "[2,2]", time_limit="10m")
    pool.wait(60 * MINUTE)
    pool.do("claim", node="g1", slots=[report(Slot("job", "t0", 0))])
    pool.wait(3 * MINUTE)
    list(catch_up(pool))
    pool.wait(3 * MINUTE)
    for _ in range(2):
        pool.leave("g1")
        pool.join("g1", 2)
        pool.wait(60 * MINUTE)
    list(catch_up(pool))
    pool.wait(4 * MINUTE - 1)
    assert pool.state("job") == "running"
    pool.wait(1)
    assert pool.reason("job") == "it ran for its time_limit of 10m"


def test_a_claim_by_another_node_starts_nothing():
    pool = Pool(nodes=2, peers=1)
    pool.submit("job", "[1,1]", time_limit="10m")
    pool.do("claim", node="g2", slots=[report(Slot("job", "t0", 0))])
    pool.wait(60 * MINUTE)
    assert pool.state("job") == "running"


def test_a_job_that_comes_back_to_a_claim_that_it_still_holds_counts_from_then():
    pool = Pool(nodes=2, peers=1)
    pool.submit("job", "[2,2]", time_limit="10m")
    list(catch_up(pool))
    pool.leave("g2")
    pool.join("g2", 1)
    pool.wait(10 * MINUTE)
    assert pool.state("job") == "failed"
