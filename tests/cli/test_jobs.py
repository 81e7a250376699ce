"""Listing jobs, killing several, and replacing someone else's."""

import json

import pytest

import peerfold
from peerfold import LogError, OutcomeUnknown
from peerfold.client.client import Client
from peerfold.replica import limits
from peerfold.replica.changes import JobStateChanged

from support.histories import HOUR, MIDNIGHT, at, hour, submit, written
from support.in_process import shown, typed
from support.scenario import task


def morning(rules):
    return [
        at(
            0, "configure", rules=rules, queues=[{"name": name} for name in ("root.lab.a", "root.labs", "root.default")]
        ),
        at(0, "join", node="n1", peers=2),
        submit(1, "ann", "first", "root.lab.a", peers=2),
        submit(2, "bob", "second", "root.labs", peers=2, job={"time_limit": "5h"}),
        at(3, "kill", job="first"),
        submit(4, "ann", "first", peers=1),
        submit(5, "cy", "second", "root.labs", peers=2, job={"time_limit": "6h"}),
    ]


def times(job):
    return [job[key] and (job[key] - MIDNIGHT) / HOUR for key in ("submitted", "started", "ended")]


def test_the_replica_lists_jobs_with_their_times_and_an_estimated_start(tmp_path):
    assert typed("jobs", "--log", written(tmp_path, morning(2))).stdout.splitlines() == [
        "JOB     STATE    USER          QUEUE         SUBMITTED             STARTED                ENDED  REASON",
        "second  running  bob, then cy  root.labs     2023-11-15T02:00:00Z  2023-11-15T03:00:00Z   -",
        "first   waiting  ann           root.default  2023-11-15T04:00:00Z  ~2023-11-15T09:00:00Z  -      "
        "needs 1 peer; 0 available of 2",
    ]


@pytest.mark.parametrize("rules", [1, 2])
def test_the_log_has_the_times_under_either_rules_and_the_jobs_that_are_forgotten(tmp_path, rules):
    asking = "jobs", "--log", written(tmp_path, morning(rules))
    assert [
        (job["id"], job["state"], job["user"], times(job)) for job in shown(*asking, "--since", hour(2.5))["jobs"]
    ] == [
        ("first", "killed", "ann", [1, 1, 3]),
        ("second", "running", "cy", [2, 3, None]),
        ("first", "waiting", "ann", [4, None, None]),
    ]
    assert [times(job) for job in shown(*asking, "--since", hour(3.5), "--until", hour(4))["jobs"]] == [[2, 3, None]]
    assert ("are only in the log" in typed(*asking).stderr) == (rules == 1)


def test_a_job_that_the_replica_has_dropped_is_still_in_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ENDED_JOBS", 1)
    asking = "jobs", "--log", written(tmp_path, [*morning(2), at(6, "kill", job="second"), at(7, "kill", job="first")])
    assert [job["id"] for job in shown(*asking)["jobs"]] == ["first"]
    assert [job["id"] for job in shown(*asking, "--since", hour(5))["jobs"]] == ["second", "first"]


@pytest.mark.parametrize(
    ("options", "offsets"),
    [
        ("--user ann", [2, 5]),
        ("--user bob", [3]),
        ("--user cy --user nobody", [3]),
        ("--mine", []),
        ("--queue lab", [2]),
        ("--queue root", [2, 3, 5]),
        ("--state Killed,waiting --queue default", [5]),
    ],
)
def test_filters(tmp_path, monkeypatch, options, offsets):
    monkeypatch.setenv("PEERFOLD_USER", "cy")
    found = shown("jobs", "--log", written(tmp_path, morning(2)), "--since", 0, *options.split())
    assert [job["offset"] for job in found["jobs"]] == offsets


@pytest.fixture
def crowd(cluster, monkeypatch):
    """Ann's jobs run, wait, wait for another, and have a schedule. Bob's waits behind them. Ann is at the keyboard."""
    monkeypatch.setenv("PEERFOLD_LOG", cluster.address)
    monkeypatch.setenv("PEERFOLD_USER", "ann")
    jobs = {"runs": {}, "waits": {}, "follows": {"depends_on": ["waits"]}, "nightly": {"schedule": "@daily"}}
    cluster.append(
        {"command": "join", "node": "n1", "peers": 1},
        *({"command": "submit", "user": "ann", "job": {"id": name, "tasks": [task()], **jobs[name]}} for name in jobs),
        {"command": "submit", "user": "bob", "job": {"id": "bobs", "tasks": [task()]}},
    )
    return cluster


def states(cluster):
    return {name: job.state for name, job in cluster.client.replica().jobs.items()}


def test_all_of_ones_own_are_killed_and_none_starts_or_fails_on_the_way(crowd):
    plan = shown("kill", "--mine", "--dry-run")
    assert [[each["job"] for each in plan[verb]][:1] for verb in ("stop", "start")] == [["runs"], ["bobs"]]
    assert (sorted(plan["killed"]), states(crowd)["runs"]) == (["follows", "nightly", "runs", "waits"], "running")
    assert typed("kill", "--mine", "--state", "scheduled").stdout == "nightly killed\n"
    assert typed("kill", "--mine").stdout == "follows killed\nwaits killed\nruns killed\n"
    changes = [change for step in peerfold.replay(crowd.address) for change in step.changes]
    assert [each.job for each in changes if isinstance(each, JobStateChanged) and each.state == "running"] == [
        "runs",
        "bobs",
    ]
    assert typed("kill", "--mine").stderr == "peerfold: ann has no job to kill\n"


def test_a_bad_name_or_a_refusal_hides_nothing_of_the_rest(crowd):
    crowd.append({"command": "configure", "user": "ops", "admins": "ops"})
    names = "ghost", "nightly", "a/b", "bobs", "follows", "nightly"
    plan, found = shown("kill", *names, "--dry-run", status=1), shown("kill", *names, status=1)
    assert [job["id"] for job in found["jobs"]] == plan["killed"] == ["nightly", "follows"]
    assert found["errors"].keys() == plan["errors"].keys() == {"ghost", "a/b", "bobs"}
    assert "belongs to bob" in found["errors"]["bobs"]
    done = typed("kill", "follows", "waits", status=1)
    assert (done.stdout, done.stderr) == (
        "waits killed\n",
        "peerfold: follows: job follows has ended already: it is killed\n",
    )
    assert shown("kill", "runs")["state"] == "killed"


@pytest.mark.parametrize(("error", "status"), [(OutcomeUnknown, 3), (LogError, 1)])
def test_if_the_log_fails_on_the_way_it_tells_what_was_done_and_what_was_not_tried(crowd, monkeypatch, error, status):
    def kill(client, job, real=Client.kill):
        if job == "waits":
            raise error("no answer")
        return real(client, job)

    monkeypatch.setattr(Client, "kill", kill)
    done = typed("kill", "runs", "waits", "follows", status=status)
    assert done.stdout == "follows killed\n"
    assert done.stderr == "peerfold: waits: no answer\npeerfold: runs: not tried, since the log has failed\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("kill", "give either the ids of jobs or --mine"),
        ("kill runs --mine", "give either the ids of jobs or --mine"),
        ("kill runs --queue a", "--queue: it needs --mine"),
        ("kill --mine --state pending", "--state: 'pending' is no option"),
        ("jobs --mine --user bob", "give one of --mine and --user"),
    ],
)
def test_a_mistake_of_usage_is_named(tmp_path, arguments, words):
    assert words in typed(*arguments.split(), "--log", tmp_path / "log.db", status=2).stderr


@pytest.mark.parametrize("rules", [1, 2])
def test_replacing_the_job_of_another_user_warns(tmp_path, monkeypatch, rules):
    def submitting(user, priority, *options, command="submit"):
        monkeypatch.setenv("PEERFOLD_USER", user)
        (path := tmp_path / "job.json").write_text(
            json.dumps({"id": "train", "priority": priority, "tasks": [task(peers=1)]})
        )
        return typed(command, path, "--log", log, *options)

    peerfold.init(log := tmp_path / "log.db", rules=rules)
    warning = "warning: this replaces ann's job train, which is charged to bob from now on\n"
    assert [submitting(*each).stderr for each in (("ann", 0), ("ann", 1), ("bob", 1))] == ["", "", ""]
    assert warning in submitting("bob", 2, "--dry-run").stdout
    assert warning in submitting("bob", 2, command="plan").stdout
    assert submitting("bob", 2).stderr == f"peerfold: {warning}"
    typed("kill", "train", "--log", log)
    assert submitting("cy", 3).stderr == ""
