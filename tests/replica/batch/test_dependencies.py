"""Jobs that wait for others."""

import pytest

from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.batch import Pool
from support.scenario import task


def after(job, *others, **fields):
    return {"id": job, "tasks": [task(peers=1)], "depends_on": list(others), **fields}


@pytest.fixture
def pool():
    pool = Pool(4)
    pool.run("a", peers=1)
    pool.run("b", peers=1)
    return pool


def test_a_job_starts_in_the_entry_that_completes_the_last_of_its_dependencies(pool):
    pool.do("submit", job=after("c", "a", "b"))
    assert pool.job("c")["reason"] == "waits for a, b to complete"
    pool.do("complete", job="a")
    assert pool.job("c")["waits_for"] == ["b"]
    pool.do("complete", job="b")
    assert pool.states("c") == ["running"]


def test_a_failure_passes_down_a_chain_and_each_job_says_why(pool):
    pool.do("submit", job=after("c", "a", "b"))
    pool.do("submit", job=after("d", "c"))
    pool.do("kill", job="a")
    assert [pool.job(name)["reason"] for name in "cd"] == [
        "it depends on a, which was killed",
        "it depends on c, which failed",
    ]
    assert not pool.replica.operations.dependents


def test_a_dependency_that_has_ended_counts_at_once(pool):
    pool.do("complete", job="a")
    pool.do("kill", job="b")
    pool.do("submit", job=after("c", "a"))
    pool.do("submit", job=after("d", "b"))
    assert pool.states("c", "d") == ["running", "failed"]


def test_an_unknown_job_a_cycle_and_a_late_dependency_are_refused(pool):
    pool.do("submit", job=after("c", "a"))
    pool.do("submit", job=after("d", "c"))
    pool.submit("nightly", task(), schedule="@daily")
    assert "there is no such job" in pool.refusal("submit", job=after("e", "nothing"))
    assert "can't wait for itself" in pool.refusal("submit", job=after("e", "e"))
    assert "never completes" in pool.refusal("submit", job=after("e", "nightly"))
    assert pool.refusal("submit", job=after("a", "d")).endswith("a depends on d depends on c depends on a")
    assert "too late to depend on a" in pool.refusal("submit", job=after("b", "a"))


def test_an_update_may_change_what_a_waiting_job_waits_for(pool):
    pool.do("submit", job=after("c", "a"))
    pool.do("submit", job=after("c", "b"))
    pool.do("kill", job="a")
    assert pool.job("c")["waits_for"] == ["b"]
    pool.do("submit", job=after("c"))
    assert pool.states("c") == ["running"]


def test_the_wait_for_others_counts_towards_no_wait_limit_and_no_hold(pool):
    pool.do("configure", hold_after="2m")
    pool.do("submit", job=after("c", "a", wait_limit="3m") | {"tasks": [task(peers=4)]})
    pool.wait(5)
    pool.do("complete", job="a")
    assert pool.replica.schedule.set_aside is None
    pool.wait(2)
    assert pool.replica.schedule.set_aside.job == "c"
    pool.wait(1)
    assert "wait_limit" in pool.job("c")["reason"]


def test_what_one_entry_cannot_tell_is_told_later_whoever_takes_the_names_meanwhile(pool, monkeypatch):
    for name in "cdef":
        pool.do("submit", job=after(name, "a"))
    monkeypatch.setattr("peerfold.replica.effort.ALLOWANCE", 1)
    pool.do("kill", job="a")
    assert not pool.replica.at_rest
    pool.replica = decode_snapshot(encode_snapshot(pool.replica))
    pool.do("kill", job="f")
    pool.submit("a", task(peers=1))
    pool.do("submit", job=after("f", "a"))
    pool.settle()
    assert pool.states(*"cdef") == ["failed", "failed", "failed", "waiting"]
