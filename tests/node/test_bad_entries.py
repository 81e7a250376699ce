"""Entries that are slow to fold or meet a bug, on real nodes."""

import re

import pytest

from support.cluster import BUGGY_RELEASE, Cluster, cli, wait_until
from support.scenario import task
from support.serving import fetch
from support.slow_entries import keep_busy

pytestmark = pytest.mark.slow


@pytest.fixture
def under_rules_1(tmp_path):
    """On SQLite. `test_all_faults.py` has such entries on Kafka."""
    with Cluster(tmp_path, tmp_path / "log.db", rules=1) as started:
        yield started


def test_entries_that_take_longer_than_a_lease_to_fold_disturb_no_worker(under_rules_1):
    cluster = under_rules_1
    cluster.join("n1", "n2")
    cluster.submit("crawl", 4)
    owners = cluster.wait_for_owners("crawl", 4)
    keep_busy(cluster, leases=2)
    cluster.append({"command": "submit", "job": cluster.job("after", 2)})  # a client would fold them too
    cluster.wait_for_owners("after", 2)
    assert (cluster.owners("crawl"), len(cluster.starts("crawl"))) == (owners, 4)
    assert "evict" not in cli("export", cluster.address).stdout, "none has even tried"


def test_a_node_that_stays_behind_gives_up_its_slots_and_comes_back(under_rules_1):
    cluster = under_rules_1
    cluster.start("n1", "--max-lag", f"{cluster.lease}s")
    cluster.submit("crawl", 1)
    cluster.wait_for_owners("crawl", 1)
    keep_busy(cluster, leases=3)
    assert f"over {cluster.lease}s behind the log, so it gives up its slots" in cluster.said("n1")
    cluster.wait_to_say("n1", "crawl/t/0 was lost with the lease")
    wait_until(lambda: len(cluster.starts()) == 2, "it has caught up, and runs the shard again")


def test_a_bug_shows_everywhere_and_stops_no_worker(cluster):
    def buggy(*arguments, status=0):
        return cluster.peerfold(*arguments, program=BUGGY_RELEASE, status=status)

    for name in "n1", "n2":
        cluster.start(name, "--metrics", "0", peers=5, program=BUGGY_RELEASE)
    cluster.wait_for_members("n1", "n2")
    cluster.submit("crawl", 4)
    owners = cluster.wait_for_owners("crawl", 4)
    url = re.search(r"http://127\.0\.0\.1:\d+/", cluster.said("n1"))[0]

    offset = cluster.append({"command": "submit", "job": {"id": "poison", "tasks": [task()]}})
    for name in cluster.nodes:
        cluster.wait_to_say(name, f"the entry at offset {offset} met a bug and was rejected: KeyError: 'poison'")
    trouble = f"the entry at offset {offset} met a bug (KeyError), and was rejected"
    wait_until(lambda: "peerfold_bugs_total 1.0" in fetch(f"{url}metrics")[1], "the metric has counted it")
    status, causes = fetch(f"{url}healthz")
    assert status == 503 and trouble in causes
    assert trouble in buggy("status").stdout and trouble in buggy("doctor", status=1).stdout
    assert "admit_or_crash" in buggy("events", "--since", offset, "--until", offset).stdout

    timed = {"id": "timed", "time_limit": "1ms", "tasks": [task(peers=1, command=["sleep", "600"])]}
    cluster.append({"command": "submit", "job": timed})
    cluster.wait_to_say("n1", "met a bug: ZeroDivisionError")
    cluster.wait_for_beats(10)
    assert cluster.owners("crawl") == owners
    assert cluster.said("n1").count("ZeroDivisionError") < 5, "not for each of the heartbeats"
    cluster.stop("n2")
    cluster.wait_for_owners("crawl", 4, not_on=["n2"])
    buggy("kill", "crawl")
    wait_until(lambda: not cluster.owners("crawl"), "the job has been killed")
    assert "mismatch" not in cluster.said("n1") + cluster.said("n2")
