"""What clients do and say when an entry leaves work for the next ones."""

import json
from contextlib import closing

import pytest

import peerfold
from peerfold.client.dry_run.remedies import remedies
from peerfold.client.history import what_if
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log
from peerfold.replica.language.commands import CONFIGURE

from support import unrest
from support.scenario import task

TICK = {"command": "tick"}


@pytest.fixture
def wide(cluster):
    """It has no real node, so nobody sends ticks."""
    cluster.append(*unrest.JOINS)
    return cluster


def test_a_submit_and_status_say_that_the_cluster_is_not_at_rest(wide):
    assert "not at rest" not in wide.peerfold("status").stdout
    (path := wide.folder / "job.json").write_text(json.dumps(unrest.JOB))
    assert "not ready; the cluster is not at rest, so that may yet change" in wide.peerfold("submit", path).stdout
    assert "the cluster is not at rest" in wide.peerfold("status").stdout
    assert json.loads(wide.peerfold("status", "--json").stdout)["at_rest"] is False


def test_a_dry_run_shows_the_outcome_at_rest_and_nothing_that_earlier_entries_have_left(wide):
    assert len(wide.client.submit(unrest.JOB, dry_run=True)["start"]) == unrest.WORKERS
    assert not wide.client.submit(unrest.JOB)["at_rest"]
    assert wide.client.configure({"half_life": "1h"}, dry_run=True)["start"] == []


def test_a_job_that_has_yet_to_be_tried_is_not_said_to_lack_room(cluster):
    jobs = [{"id": f"j{number}", "tasks": [task(peers=2000, resources={"cpu": 1})]} for number in range(6)]
    cluster.append(*({"command": "submit", "job": job} for job in jobs))
    cluster.append({"command": "join", "node": "n1", "peers": 12_000, "resources": {"cpu": 12_000}})
    explained = json.loads(cluster.peerfold("explain", "j5", "--json").stdout)
    assert explained["reason"].startswith("the cluster is not at rest, and may yet start it")
    assert explained["would_start_if"] == ["the cluster came to rest, which it does by itself"]


def test_a_remedy_is_judged_at_rest():
    jobs = [{"id": f"j{number}", "tasks": [task(peers=2000, resources={"cpu": 1})]} for number in range(6)]
    commands = [
        unrest.FIRST,
        {"command": "join", "node": "n1", "peers": 12_000, "resources": {"cpu": 12_000}},
        {"command": "cordon", "node": "n1"},
        *({"command": "submit", "job": job} for job in jobs),
    ]
    *_, last = peerfold.replay(commands)
    assert next(remedies(last.replica, "j5")) == "node n1 were uncordoned"


def test_a_what_if_comes_to_rest_after_each_command():
    history = [unrest.FIRST, *unrest.JOINS, unrest.SUBMIT, TICK | {"time": 1000}]
    found = what_if.compare(peerfold.replay(history), CONFIGURE.read({"half_life": "1h"}))
    assert found["actual"]["utilisation"]["cpu"] < found["what_if"]["utilisation"]["cpu"] == 1


def test_work_goes_on_from_the_snapshot_of_a_trim_as_it_does_from_the_archive(wide):
    wide.append(unrest.SUBMIT)
    with closing(open_log(wide.address)) as log:
        trim(log, archive := wide.folder / "archive")
    assert not wide.client.replica().at_rest
    wide.append(*[TICK] * 8)
    from_the_snapshot = wide.client.replica()
    assert (from_the_snapshot.at_rest, unrest.workers(from_the_snapshot)) == (True, unrest.WORKERS)
    *_, replayed = peerfold.replay(wide.address, archive=archive)
    assert replayed.replica.digest == from_the_snapshot.digest
