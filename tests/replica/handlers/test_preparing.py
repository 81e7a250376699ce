"""A rollout of new code waits until its nodes have that."""

import pytest

from peerfold.client.dry_run.rehearsal import rehearse
from peerfold.client.lookup import as_deployed
from peerfold.replica.language.commands import Submit
from peerfold.replica.language.job_spec import JOB
from peerfold.replica.snapshot.decoding import decode_snapshot
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.fleet import Fleet
from support.projects import code_hash

pytestmark = pytest.mark.rules(2)

OLD, NEW = code_hash(1), code_hash(2)


def updated(task=None, **fields):
    """Three nodes with two shards each, whose code has just been changed."""
    fleet = Fleet(nodes=3, peers=4, shards=6, code=OLD, **fields)
    fleet.fields["code"] = NEW
    fleet.join("spare", 6, "new")
    fleet.deploy("v2", **task or {})
    return fleet


def prepare(fleet, *nodes, **fields):
    for node in nodes:
        fleet.do("prepared", node=node, job="crawl", code=NEW, **fields)


@pytest.mark.parametrize("canary", [None, 1])
def test_no_slot_is_touched_until_every_node_has_the_code(canary):
    fleet = updated(canary=canary)
    prepare(fleet, "n1", "n3")
    fleet.replica = decode_snapshot(encode_snapshot(fleet.replica))
    assert (fleet.most_down, fleet.job("crawl")["unprepared"]) == (0, ["n2"])
    prepare(fleet, "n2")
    assert fleet.down() == [0]
    fleet.settle()
    assert (fleet.versions().count("v2"), fleet.most_down) == (canary or 6, 1)


@pytest.mark.parametrize("max_unavailable", [1, 6])
def test_slots_that_must_move_wait_too(max_unavailable):
    fleet = updated({"tags": ["new"]}, max_unavailable=max_unavailable)
    assert fleet.most_down == 0 and fleet.moves == []
    fleet.settle()
    assert fleet.nodes("crawl") == {"spare": 6}


def test_a_failed_build_halts_the_rollout_with_its_message_and_a_restart_asks_again():
    fleet = updated()
    tokens = fleet.tokens()
    prepare(fleet, "n2", why="could not build the environment: no such package")
    assert fleet.job("crawl")["rollout"]["halted"] == "node n2 could not build the environment: no such package"
    assert "no rollout of crawl waits for n1" in fleet.refusal("prepared", node="n1", job="crawl", code=NEW)
    fleet.do("restart", job="crawl")
    assert fleet.job("crawl")["unprepared"] == ["n1", "n2", "n3"] and fleet.tokens() == tokens and not fleet.most_down


def test_with_auto_revert_a_failed_build_is_taken_back_and_restarts_nobody():
    fleet = updated(auto_revert=True)
    tokens = fleet.tokens()
    prepare(fleet, "n1", why="could not fetch the code")
    fleet.settle()
    assert (fleet.replica.jobs["crawl"].spec.code, fleet.job("crawl")["rollout"], fleet.tokens()) == (OLD, None, tokens)


def test_a_node_that_leaves_is_not_waited_for_and_one_that_hangs_is_named():
    fleet = updated()
    fleet.leave("n1")
    prepare(fleet, "n2")
    assert fleet.job("crawl")["unprepared"] == ["n3"]
    fleet.wait(600_000)
    assert fleet.job("crawl")["rollout"]["halted"] == "node n3 had not prepared its code after 10m"


def test_a_report_of_other_code_or_from_another_process_counts_for_nothing():
    fleet = updated()
    assert "no rollout" in fleet.refusal("prepared", node="n1", job="crawl", code=OLD, why="could not")
    assert "another process" in fleet.refusal("prepared", node="n1", process="other", job="crawl", code=NEW)


def test_an_update_that_keeps_the_code_waits_for_nobody_and_a_dry_run_for_no_build():
    fleet = Fleet(nodes=3, peers=4, shards=6, code=OLD)
    planned = rehearse(fleet.replica, Submit(job=JOB.read(fleet.spec("v1") | {"code": NEW})))
    assert len(planned["restart"]) == 6
    fleet.deploy("v2")
    assert fleet.down() == [0]


def test_the_clusters_output_setting_is_fixed_in_a_job_when_it_is_submitted():
    fleet = Fleet(nodes=1, shards=1)
    fleet.do("configure", output="shared")
    fleet.submit("default", "[1,1]")
    fleet.submit("own", "[1,1]", output="local")
    assert [fleet.replica.jobs[name].spec.shares_output for name in ("crawl", "default", "own")] == [False, True, False]
    assert fleet.do("submit", job=as_deployed(fleet.replica, "crawl")).changes == []


@pytest.mark.parametrize("cwd", ["/opt/app", "sub/../.."])
def test_the_working_directory_of_a_job_with_code_is_within_that(cwd):
    fleet = Fleet(nodes=1, shards=1, code=OLD)
    assert "must be relative, and within the job's code" in fleet.refusal("submit", job=fleet.spec("v2", cwd=cwd))
