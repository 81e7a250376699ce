"""The reducer accepts each due time once, and nodes work out which those are."""

from datetime import datetime

import pytest

from peerfold.client.files.specs import read_job
from peerfold.node.timekeeper import Timekeeper
from peerfold.reactions.messages import Identity
from peerfold.replica.language.entry import encode
from peerfold.replica.language.schema import Invalid
from peerfold.scheduler.model.machine import Machine

from support.batch import MINUTE, Pool
from support.scenario import task

FIRST, SECOND = "report@1970-01-01T00:01:00Z", "report@1970-01-01T00:02:00Z"


def scheduled(**fields):
    pool = Pool(4)
    pool.run("report", peers=1, schedule="* * * * *", user="ada", **fields)
    return pool


def due(pool, minute, **fields):
    pool.time = max(pool.time, minute * MINUTE)
    revision = pool.replica.jobs["report"].deployment.revision
    return pool.attempt("due", **{"job": "report", "revision": revision, "at": minute * MINUTE} | fields)


def test_a_due_time_starts_one_run_as_the_jobs_user():
    pool = scheduled()
    assert pool.states("report") == ["scheduled"] and pool.sizes() == [0]
    due(pool, 1)
    assert (pool.job(FIRST)["state"], pool.job(FIRST)["user"]) == ("running", "ada")
    pool.do("complete", job=FIRST)
    assert "already" in due(pool, 1).rejected


def test_a_time_that_is_early_or_of_another_revision_or_of_an_ended_job_is_refused():
    pool = scheduled()
    assert "not yet" in due(pool, 1, at=2 * MINUTE).rejected
    assert "is at revision" in due(pool, 1, revision=0).rejected
    pool.do("kill", job="report")
    assert "has ended" in due(pool, 1).rejected and not pool.replica.operations.schedules


@pytest.mark.parametrize(
    ("on_overlap", "states"), [(None, ["running"]), ("allow", ["running"] * 2), ("replace", ["killed", "running"])]
)
def test_a_run_that_is_due_while_the_last_still_runs(on_overlap, states):
    pool = scheduled(on_overlap=on_overlap)
    due(pool, 1)
    due(pool, 2)
    assert pool.states(*(name for name in (FIRST, SECOND) if name in pool.replica.jobs)) == states


def test_an_update_is_for_the_next_runs_and_cannot_drop_the_schedule():
    pool = scheduled()
    due(pool, 1)
    pool.run("report", peers=2, schedule="* * * * *", on_overlap="allow")
    due(pool, 2)
    assert pool.counts(FIRST) + pool.counts(SECOND) == [1, 2]
    assert "lose a schedule" in pool.refusal("submit", job={"id": "report", "tasks": [task()]})


class WithNodes(Pool):
    """Two nodes, each of which sends what its timekeeper tells it to."""

    def __init__(self, start, schedule, time_zone="Europe/Stockholm"):
        super().__init__()
        self.time, self.timekeepers = timestamp(start), []
        for name in "n1", "n2":
            self.join(name, 4, process=name, lease="5s")
            self.timekeepers.append(Timekeeper(Identity(Machine(name, 4), process=name, lease=5000, rules=2)))
        self.submit("report", task(peers=1), schedule=schedule, time_zone=time_zone, on_overlap="allow")

    def runs_until(self, *moments):
        for moment in moments:
            self.time = timestamp(moment)
            self.do("tick")
            for command in [each for keeper in self.timekeepers for each in keeper.due(self.replica, self.time)]:
                assert not self.append(encode(command)).rejected
        return [name.partition("@")[2] for name in self.replica.jobs if "@" in name]


def timestamp(utc):
    return int(datetime.fromisoformat(f"{utc}Z").timestamp() * 1000)


def quarters(day):
    return [f"{day}T{hour:02}:{minute:02}" for hour in range(4) for minute in range(0, 60, 15)]


def test_a_time_that_the_clocks_repeat_runs_once_and_one_that_they_skip_runs_after_the_gap():
    assert WithNodes("2031-10-25T12:00", "30 2 * * *").runs_until(*quarters("2031-10-26")) == ["2031-10-26T00:30:00Z"]
    assert WithNodes("2031-03-29T12:00", "30 2 * * *").runs_until(*quarters("2031-03-30")) == ["2031-03-30T01:00:00Z"]


def test_after_an_outage_only_the_latest_missed_time_is_made_up():
    cluster = WithNodes("2031-01-01T00:10", "@hourly", "UTC")
    assert cluster.runs_until("2031-01-01T00:59", "2031-01-04T07:00", "2031-01-04T07:30") == ["2031-01-04T07:00:00Z"]


@pytest.mark.parametrize("schedule", [" 0\t2  * * * ", "0 2 * * WED", "0 0 2 * * *"])
def test_a_schedule_may_be_pasted_from_a_crontab(schedule):
    assert WithNodes("2031-01-01T00:10", schedule).runs_until("2031-01-01T03:00") == ["2031-01-01T01:00:00Z"]


def test_the_next_node_takes_over():
    cluster = WithNodes("2031-01-01T00:10", "@hourly")
    cluster.leave("n1", process="n1")
    assert cluster.runs_until("2031-01-01T01:00") == ["2031-01-01T01:00:00Z"]


def test_the_next_node_stands_in_a_beat_later_for_one_that_has_yet_to_be_evicted():
    cluster = WithNodes("2031-01-01T00:10", "@hourly")
    del cluster.timekeepers[0]
    assert cluster.runs_until("2031-01-01T01:00") == []
    assert cluster.runs_until("2031-01-01T01:00:01") == ["2031-01-01T01:00:00Z"]


def test_a_schedule_that_no_client_has_checked_stops_no_node(caplog):
    assert WithNodes("2031-01-01T00:10", "99 * * * *").runs_until("2031-01-02T00:00") == []
    assert "job report will never be due" in caplog.text


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"schedule": "61 * * * *"}, "schedule: .* bad minute"),
        ({"schedule": "daily"}, "schedule: .* give five fields"),
        ({"schedule": "@dayly"}, "did you mean '@daily'"),
        ({"schedule": "0 0 30 2 *"}, "schedule: "),
        ({"schedule": "@daily", "time_zone": "Europe/Gotham"}, "time_zone: .* is unknown"),
        ({"schedule": "@daily", "time_zone": "Europe"}, "time_zone: .* is unknown"),
        ({"time_zone": "Europe/Oslo"}, "schedule: is required"),
    ],
)
def test_a_client_refuses_a_schedule_that_it_cannot_read(fields, problem):
    with pytest.raises(Invalid, match=problem):
        read_job({"id": "report", "tasks": [task()], **fields})


def test_a_run_in_the_recovery_queue_has_no_longest_time_limit():
    pool = scheduled(queue="nowhere", force=True)
    pool.do("configure", queues=[{"name": "root", "max_time_limit": "1m"}])
    due(pool, 1)
    assert (pool.job(FIRST)["queue"], pool.replica.jobs[FIRST].spec.time_limit) == ("root.@recovery@", None)
