"""Nodes of release 1.0.0, taken from git, in one cluster with today's."""

import subprocess
from pathlib import Path

import pytest

import peerfold
from peerfold.reactions.snapshots import SNAPSHOT_INTERVAL
from peerfold.replica.language.commands import Heartbeat

from support.backups import back_up, restore
from support.cluster import PEERFOLD, cli, wait_until

RELEASE = "4db41af509f4c6a50a0b64362b311393c6b4bea6"


@pytest.fixture
def released(tmp_path):
    """Its `peerfold` command."""
    archive = ["git", "-C", Path(__file__).parents[2], "archive", "--prefix=release/peerfold/", RELEASE]
    if (tree := subprocess.run(archive, capture_output=True)).returncode:
        pytest.skip("this checkout lacks the commit of the release")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=tree.stdout, check=True)
    program = ["env", f"PYTHONPATH={tmp_path / 'release'}", *PEERFOLD]
    assert "recover" not in cli("--help", program=program).stdout
    return program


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
