"""Nodes of release 1.0.0, taken from git, in one cluster with today's."""

import json

import pytest

import peerfold
from peerfold.reactions.snapshots import SNAPSHOT_INTERVAL
from peerfold.replica.language.commands import Heartbeat
from peerfold.replica.rules import newest_rules

from support.backups import back_up, restore
from support.cluster import PEERFOLD, Cluster, cli, wait_until
from support.first_release import unpack_first_release


@pytest.fixture
def released(tmp_path):
    """Its `peerfold` command."""
    program = ["env", f"PYTHONPATH={unpack_first_release(tmp_path).parent}", *PEERFOLD]
    assert "recover" not in cli("--help", program=program).stdout
    return program


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, tmp_path / "log.db", rules=1) as started:
        yield started


def check_digests_agree(cluster, released, *nodes):
    """On the cluster at rest, by each node's next heartbeat and by both releases' replays."""
    cluster.client.wait_ready("crawl", 60)
    settled, digests = cluster.client.replica(), {}
    for step in cluster.client.watch():
        if isinstance(beat := step.command, Heartbeat) and beat.offset >= settled.offset:
            digests[beat.node] = beat.digest
        if len(digests) == len(nodes):
            break
    assert digests == dict.fromkeys(nodes, settled.digest)
    for program in released, PEERFOLD:
        assert settled.digest in cli("verify", cluster.address, program=program).stdout


@pytest.mark.slow
def test_old_and_new_nodes_agree_through_a_rollout_a_drain_a_crash_and_a_recovery(cluster, released):
    cluster.join("new1", "new2")
    cluster.submit("crawl", 3, "ready")
    cluster.wait_for_owners("crawl", 3)
    cluster.append(*[{"command": "tick"}] * SNAPSHOT_INTERVAL)
    wait_until(lambda: "saved a snapshot" in cluster.said("new1") + cluster.said("new2"), "a new node has saved one")
    cluster.join("old", program=released)
    backup = back_up(cluster)

    cluster.submit("crawl", 3, "ready", task={"env": {"VERSION": "2"}})
    cluster.client.drain("new1")
    cluster.client.wait_drained("new1", 60)
    cluster.nodes["new2"].kill()
    cluster.wait_for_owners("crawl", 3, not_on=["new1", "new2"])
    assert any(step.reports_crash for step in peerfold.replay(cluster.address))
    check_digests_agree(cluster, released, "new1", "old")

    cluster.stop("new1", "old")
    restore(cluster, backup)
    cluster.peerfold("recover", "--highest-token", 2 * SNAPSHOT_INTERVAL)
    cluster.start("old", program=released)
    cluster.start("new1")
    wait_until(lambda: len(cluster.evictions()) == 3, "the members in the backup have been evicted")
    cluster.wait_for_members("old", "new1")
    cluster.wait_for_owners("crawl", 3)
    check_digests_agree(cluster, released, "new1", "old")
    assert not any(word in cluster.said(name) for name in cluster.nodes for word in ("mismatch", "passing over"))


def wait_until_all_run(cluster, *jobs):
    """The live workers of each job, once they are just those that it is allocated."""
    for job in jobs:
        cluster.client.wait_ready(job, 60)
    slots = {job: len(cluster.client.status()["jobs"][job]["tasks"]["t"]) for job in jobs}
    return {job: cluster.wait_for_owners(job, count) for job, count in slots.items()}


@pytest.mark.slow
def test_a_running_cluster_moves_to_the_newest_rules_and_the_upgrade_restarts_no_worker(cluster, released):
    """By the steps of docs/upgrading.md."""
    cluster.join("n1", "n2", program=released)
    jobs = [cluster.job("crawl", 3, "ready"), cluster.job("elastic", None, "ready"), cluster.job("large", 99)]
    for job in jobs:
        (path := cluster.folder / "job.json").write_text(json.dumps(job))
        cluster.peerfold("submit", path, program=released)
    wait_until_all_run(cluster, "crawl", "elastic")

    for name in "n1", "n2":
        assert f"not supported by {name}" in cluster.peerfold("upgrade", status=1).stderr
        cluster.peerfold("hold", name)
        cluster.stop(name)
        cluster.join(name)
        workers = wait_until_all_run(cluster, "crawl", "elastic")
    starts = cluster.starts()
    assert (len(workers["crawl"]), len(workers["elastic"]), len(starts)) == (3, 5, 16)

    assert cluster.peerfold("upgrade", "--dry-run").stdout == "no worker would start or stop\n"
    assert cluster.client.status()["rules"] == 1
    assert cluster.peerfold("upgrade").stdout == f"the log is now at rules version {newest_rules()}\n"
    cluster.wait_for_beats(3)
    assert ({job: cluster.owners(job) for job in workers}, cluster.starts()) == (workers, starts)

    cluster.client.kill("crawl")
    cluster.wait_for_owners("elastic", 8)
    cli("verify", cluster.address)
    assert "install a newer one" in cluster.peerfold("status", program=released, status=1).stderr
    assert "mismatch" not in cluster.said("n1") + cluster.said("n2")


@pytest.mark.slow
def test_with_queues_the_dry_run_of_an_upgrade_names_just_the_workers_that_it_then_moves(cluster):
    def live():
        return {(job, slot, owner.node): owner.pid for job in jobs for slot, owner in cluster.owners(job).items()}

    def named(verb):
        return {(each["job"], each["slot"], each["node"]) for each in plan[verb]}

    # Under rules 2 a queue may lead by one worker, which here gives `b` its second.
    queues = [{"name": "root.a", "guaranteed": {"peers": 3}}, {"name": "root.b", "priority_factor": 3}]
    cluster.client.configure({"queues": queues})
    cluster.join("n1", peers=7)
    for job in (jobs := ("a", "b")):
        cluster.submit(job, None, "ready", queue=f"root.{job}")
    wait_until_all_run(cluster, *jobs)
    before, starts = live(), len(cluster.starts())

    plan = json.loads(cluster.peerfold("upgrade", "--dry-run", "--json").stdout)
    assert plan["stop"] and plan["start"] and not plan["restart"]
    cluster.client.upgrade()
    wait_until_all_run(cluster, *jobs)
    cluster.wait_for_beats(2)
    assert {worker for worker, pid in before.items() if live().get(worker) != pid} == named("stop")
    assert sorted((each.job, each.slot, each.node) for each in cluster.starts()[starts:]) == sorted(named("start"))
