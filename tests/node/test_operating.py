"""Deploying, draining and restarting on real nodes, judged by what the workers record."""

import json
import re
import signal
import subprocess
import sys
import time

import pytest

import peerfold
from peerfold.client.creation import init
from peerfold.log.address import open_log
from peerfold.replica.changes import Released

from support.cluster import PEERFOLD, cli, is_alive, wait_until

pytestmark = pytest.mark.slow


def crawl(cluster, version, shards, **fields):
    job = cluster.job("crawl", shards, "ready", "count", task={"env": {"VERSION": version}}, **fields)
    (cluster.folder / "job.json").write_text(json.dumps(job))
    return "job.json"


def test_new_code_and_more_shards_roll_out_beside_a_drain_within_one_budget(cluster):
    cluster.join("n1", "n2", "n3", "n4")
    cluster.peerfold("submit", crawl(cluster, "v1", 8, max_unavailable=2), "--wait-ready")
    plan = cluster.peerfold("plan", crawl(cluster, "v2", 10, max_unavailable=2)).stdout
    assert re.search(r"restart +crawl/t +0-7 +in place", plan) and "from 8 to 10 slots, so keys" in plan
    assert len(cluster.starts()) == 8

    revision = re.search(r"--if-version (\d+)", plan)[1]
    cluster.client.submit(cluster.folder / "job.json", if_version=int(revision))
    assert cluster.peerfold("drain", "n1", "--wait", "--reason", "new disk").stdout.endswith("n1 is drained\n")
    assert cluster.client.wait_ready("crawl", 60)["rollout"] is None

    owners, starts = cluster.owners("crawl"), cluster.starts()
    assert {slot: owner.version for slot, owner in owners.items()} == dict.fromkeys(range(10), "v2")
    assert "n1" not in {owner.node for owner in owners.values()}
    assert {(start.version, start.size) for start in starts} == {("v1", "8"), ("v2", "10")}
    assert min(len(start.others) for start in starts[8:]) >= 10 - 2, (
        "counting the one that starts, two are down at most"
    )
    assert "is at revision" in cluster.peerfold("submit", "job.json", "--if-version", revision, status=1).stderr
    [drain] = [step.command for step in peerfold.replay(cluster.address, check=True) if step.command.name == "drain"]
    assert (drain.user, drain.reason) == (cluster.client.status()["jobs"]["crawl"]["user"], "new disk")

    refused = cluster.peerfold("drain", "n2", "--wait", "--timeout", "1ms", status=3)
    assert "nowhere to move its work: 8 peers would be left for a minimum of 10 workers" in refused.stderr
    assert cluster.owners("crawl") == owners


def test_a_broken_version_halts_its_rollout_and_a_rollback_mends_it(cluster):
    cluster.join("n1")
    cluster.peerfold("submit", crawl(cluster, "v1", 4, restart_delay="50ms"), "--wait-ready")
    before = cluster.owners("crawl")
    halted = cluster.peerfold("submit", crawl(cluster, "broken", 4, restart_delay="50ms"), "--wait-ready", status=1)
    assert (
        "rollout halted, as crawl/t/0 crashed 3 times in a row, and last exited with status 3: 3 slots still to"
        in halted.stdout
    )
    assert re.search(r"\ncrawl/t/0 +\d+ +\S+ +exited with status 3(, on n1)?\n", cluster.peerfold("status").stdout)
    cluster.peerfold("rollback", "crawl", "--wait-ready")
    after = cluster.owners("crawl")
    assert ([slot for slot in after if after[slot] != before[slot]], after[0].version) == ([0], "v1")


def test_with_stop_all_no_new_worker_meets_an_old_one(cluster):
    cluster.join("n1", "n2")
    for version, shards in ("v1", 3), ("v2", 5):
        job = cluster.job("crawl", shards, "ready", "count", "slow-to-stop", task={"env": {"VERSION": version}})
        cluster.client.submit(job | {"update": "stop-all"})
        cluster.client.wait_ready("crawl", 60)
    assert [start.version for start in cluster.starts()] == ["v1"] * 3 + ["v2"] * 5
    assert not any("v1" in start.others for start in cluster.starts()[3:])


def test_a_worker_that_ignores_sigterm_is_killed_at_its_grace_time_and_the_drain_goes_on(cluster):
    cluster.join("n1")
    cluster.submit("stubborn", 1, "stubborn", "ready", grace="1s")
    cluster.submit("crawl", 3, ready_after="100ms")
    cluster.join("n2")
    for job in "stubborn", "crawl":
        cluster.client.wait_ready(job, 60)
    asked_at = time.monotonic()
    cluster.client.drain("n1")
    cluster.client.wait_drained("n1", 60)
    assert cluster.wait_for_owners("stubborn", 1, not_on=["n1"])[0].time > asked_at + 1
    cluster.wait_for_owners("crawl", 3, not_on=["n1"])
    changes = [change for step in peerfold.replay(cluster.address) for change in step.changes]
    assert [str(each.slot) for each in changes if isinstance(each, Released) and each.forced] == ["stubborn/t/0"]
    assert cluster.client.status()["jobs"]["stubborn"]["forced"] == [{"task": "t", "slot": 0}]


def test_a_rebalance_moves_just_enough_and_a_held_node_gets_its_slots_and_devices_back(cluster):
    cluster.start("n1", "--resource", "gpu=8", peers=8)
    cluster.submit("crawl", 4, "ready")
    gang = {"resources": {"gpu": 4}}
    cluster.submit("x", 1, "ready", task=gang)
    before = cluster.wait_for_owners("crawl", 4)
    cluster.join("n2", peers=8)
    assert re.search(r"start +crawl/t +2-3 +n2", cluster.peerfold("rebalance", "crawl", "--dry-run").stdout)
    assert cluster.owners("crawl") == before
    cluster.client.rebalance("crawl")
    wait_until(lambda: len(cluster.starts("crawl")) == 6, "two shards have moved")

    cluster.submit("x", 1, "ready", task=gang, priority=5)
    cluster.peerfold("hold", "n1", "--for", "2m")
    cluster.nodes["n1"].send_signal(signal.SIGTERM)
    assert cluster.nodes["n1"].wait(60) == 0
    cluster.start("n1", "--resource", "gpu=8", peers=8)
    cluster.submit("y", 1, task=gang)
    wait_until(lambda: len(cluster.starts()) == 11, "all run again")
    assert {slot: owner.node for slot, owner in cluster.owners("crawl").items()} == {0: "n1", 1: "n1", 2: "n2", 3: "n2"}
    assert [start.gpus for start in cluster.starts("x") + cluster.starts("y")] == ["0,1,2,3", "0,1,2,3", "4,5,6,7"]


def test_a_node_that_lacks_the_executable_is_avoided(cluster):
    (cluster.folder / "bin").mkdir()
    (cluster.folder / "bin/only-here").symlink_to(sys.executable)
    cluster.join("bad")
    cluster.env["PATH"] = str(cluster.folder / "bin")
    cluster.join("good")
    job = cluster.job("crawl", 4, "ready", restart_delay="50ms")
    job["tasks"][0]["command"][0] = "only-here"
    cluster.client.submit(job)
    cluster.wait_for_owners("crawl", 4, not_on=["bad"])
    cluster.client.wait_ready("crawl", 60)
    assert "avoids bad" in cluster.peerfold("explain", "crawl").stdout
    assert "cannot start: [Errno 2] No such file" in cluster.peerfold("logs", "crawl/t/0", "--previous").stdout


def test_a_job_that_is_too_large_says_so_times_out_and_starts_when_a_peer_comes(cluster):
    cluster.join("n1")
    waited = cluster.peerfold("submit", crawl(cluster, "v1", 5), "--wait", "--timeout", "100ms", status=3)
    for said in waited.stdout, waited.stderr, cluster.peerfold("explain", "crawl").stdout:
        assert "needs 5 peers; 4 available of 4" in said
    cluster.join("n2", peers=1)
    assert all(is_alive(owner.pid) for owner in cluster.wait_for_owners("crawl", 5).values())


@pytest.mark.parametrize(
    ("arguments", "status", "problem"),
    [
        (["scale", "crawl/t/0", "3"], 2, "not of the form JOB/TASK"),
        (["logs", "crawl/t/x"], 2, "not of the form JOB/TASK/SLOT"),
        (["hold", "n1", "--for", "5"], 2, "is no duration"),
        (["drain", "n1", "--dry-run"], 1, "there is no node n1"),
        (["logs", "crawl/t/0"], 1, "there is no job crawl"),
        (["run", "--env", "PEERFOLD_SLOT=1", "--", "true"], 1, "begin with PEERFOLD_"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_mistake_is_named(tmp_path, arguments, status, problem):
    init(open_log(tmp_path / "log.db"))
    assert problem in cli(*arguments, env={"PEERFOLD_LOG": str(tmp_path / "log.db")}, status=status).stderr


def test_run_shows_no_output_of_an_earlier_job_of_its_name_and_ends_its_job_when_it_is_terminated(cluster):
    cluster.join("n1")
    assert cluster.peerfold("run", "--id", "once", "--", "echo", "first").stdout == "first\n"
    assert cluster.peerfold("run", "--id", "once", "--", "true").stdout == ""
    command = [*PEERFOLD, "run", "--log", cluster.address, "--id", "once", "--", "sh", "-c", "echo up; exec sleep 99"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"up\n"
        running.terminate()
    assert cluster.client.status()["jobs"]["once"]["state"] == "killed"
