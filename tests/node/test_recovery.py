"""A log that is restored from a backup: nodes refuse it, and `recover` is the way on."""

import os
import pty
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from unittest.mock import patch

import pytest

import peerfold
from peerfold.client import snapshots
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log

from support.backups import back_up, delete_log, restore
from support.cluster import BUGGY_RELEASE, PEERFOLD, cli, wait_until
from support.scenario import task

TICK = {"command": "tick"}


def run_past_a_backup(cluster, *options):
    """Returns the backup, and the highest token, which was handed out after it."""
    cluster.start("n1", *options)
    cluster.submit("crawl", 2)
    cluster.wait_for_owners("crawl", 2)
    backup = back_up(cluster)
    cluster.append(*[TICK] * 500)
    cluster.client.restart("crawl", "t", 0)
    wait_until(lambda: len(cluster.starts()) == 3, "the shard has a later token")
    return backup, cluster.starts()[-1].token


def refusal(cluster, *options):
    assert cluster.start("n1", *options).wait(60) == 1
    return cluster.said("n1").splitlines()[-1]


def check_goes_on(cluster, highest, *options):
    """`starts` raises if a slot's token has not risen."""
    cluster.start("n1", *options)
    assert min(owner.token for owner in cluster.wait_for_owners("crawl", 2).values()) > highest


@pytest.mark.parametrize("address", ["sqlite", pytest.param("kafka", marks=pytest.mark.slow)], indirect=True)
@pytest.mark.slow
def test_a_node_refuses_a_restored_log_until_it_is_recovered(cluster_on_each_log):
    cluster = cluster_on_each_log
    backup, highest = run_past_a_backup(cluster)
    cluster.pull_the_plug("n1")
    restore(cluster, backup)
    complaint = refusal(cluster)
    assert "node n1 had seen it up to offset" in complaint and "`peerfold recover`" in complaint
    assert "`peerfold recover`" in cluster.peerfold("doctor", status=1).stdout
    assert "read the bookmarks of n1" in cluster.peerfold("recover", "--reason", "disk failure").stdout
    check_goes_on(cluster, highest)
    events = cluster.peerfold("events").stdout
    assert "recovered from a backup" in events and "disk failure" in events and "tick" not in events
    cli("verify", cluster.address)


@pytest.mark.slow
def test_snapshots_and_archives_that_are_newer_than_the_log_are_dealt_with(cluster):
    backup, highest = run_past_a_backup(cluster, "--data-dir", "data")
    cluster.submit("lost", 1)
    cluster.stop("n1")
    with closing(open_log(cluster.address)) as log:
        trim(log, archive := cluster.folder / "archive")
        [(offset, newer)] = snapshots.stored(log)
    restore(cluster, backup)
    with closing(open_log(cluster.address)) as log:
        snapshots.put(log, offset, newer)
    assert "`peerfold recover`" in cluster.peerfold("status", status=1).stderr

    assert "lacks the last submission of lost" in cluster.peerfold("recover", "--archive", archive).stdout
    assert len(list(archive.glob("lost-after-*/*"))) == 3, "the lost segment is kept"
    check_goes_on(cluster, highest, "--data-dir", "data")
    assert cluster.peerfold("status", "--at", offset).stdout.startswith(f"offset {offset},")
    cluster.peerfold("trim", "--archive", archive)
    cli("verify", cluster.address, "--archive", archive)


@pytest.mark.slow
def test_recover_asks_when_a_members_bookmark_is_not_at_hand(cluster):
    cluster.start("n2", "--data-dir", "elsewhere", "--tag", "far", peers=1)
    cluster.wait_for_members("n2")
    cluster.client.cordon("n2")
    backup, highest = run_past_a_backup(cluster)
    for name in "n1", "n2":
        cluster.pull_the_plug(name)
    (cluster.folder / "elsewhere").rename(cluster.folder / "copy")
    restore(cluster, backup)
    end = cluster.client.replica().offset

    assert "without the bookmark of n2" in cluster.peerfold("recover", status=1).stderr
    assert "a token may be higher than 50" in cluster.peerfold("recover", "--highest-token", 50, status=1).stderr
    assert "at most 100,000,000" in cluster.peerfold("recover", "--highest-token", 10**12, status=1).stderr
    assert int(re.search(r"at least (\d+)", cluster.peerfold("recover", "--dry-run").stdout)[1]) >= highest
    assert cluster.client.replica().offset == end

    assert "n1, n2" in cluster.peerfold("recover", "--data-dir", "copy").stdout
    restore(cluster, backup)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"2000\n")
    subprocess.run([*PEERFOLD, "recover", "--log", cluster.address], stdin=terminal, check=True, timeout=60)
    check_goes_on(cluster, max(highest, 2000))


@pytest.mark.slow
def test_a_log_that_has_grown_past_a_bookmark_by_itself_is_refused_and_not_recovered_under_a_running_node(cluster):
    backup, highest = run_past_a_backup(cluster)
    cluster.stop("n1")
    restore(cluster, backup)
    cluster.append({"command": "kill", "job": "crawl"}, *[TICK] * 600)
    assert "it has another entry there" in refusal(cluster)
    with patch.dict(cluster.env, XDG_STATE_HOME=str(cluster.folder / "another-machine")):
        cluster.join("newcomer")
    assert "node newcomer is running" in cluster.peerfold("recover", status=1).stderr
    cluster.freeze("newcomer")
    cluster.peerfold("recover")
    cluster.thaw("newcomer")
    assert cluster.nodes["newcomer"].wait(60) == 1
    assert "has been recovered while this node ran" in cluster.said("newcomer")
    cluster.submit("crawl", 2)
    check_goes_on(cluster, highest)


@pytest.mark.slow
def test_a_new_log_at_the_same_address_is_a_new_cluster_and_a_damaged_bookmark_is_named(cluster):
    cluster.join("n1")
    cluster.append(*[TICK] * 100)
    cluster.stop("n1")
    delete_log(cluster)
    with closing(open_log(cluster.address)) as log:
        log.create()
    assert "has no first entry; `peerfold init` writes it" in refusal(cluster)
    assert "has no entry" in cluster.peerfold("recover", status=1).stderr
    peerfold.init(cluster.address)
    cluster.join("n1")
    cluster.stop("n1")
    [damaged, _] = cluster.folder.glob("state/**/bookmarks/*.json")
    damaged.write_text('{"node": ')
    assert f"{damaged} is damaged" in refusal(cluster)
    assert "is damaged" in cluster.peerfold("recover", "--highest-token", 200, "--data-dir", damaged.parents[1]).stderr


@pytest.mark.slow
def test_a_backup_at_another_address_is_refused_and_trying_it_out_does_not_stop_the_original(cluster):
    backup, highest = run_past_a_backup(cluster)
    cluster.stop("n1")
    original, cluster.address = cluster.address, str(shutil.copy(backup, cluster.folder / "moved.db"))
    assert "`peerfold recover`" in refusal(cluster)
    cluster.peerfold("recover")
    check_goes_on(cluster, highest)
    cluster.stop("n1")
    cluster.address = original
    cluster.start("n1")
    wait_until(lambda: cluster.said("n1").count("joined at") == 3, "the node has joined the original again")


def roll_back_but_keep_the_snapshots(cluster, end):
    """As when only the log's own topic is restored."""
    *_, last = peerfold.replay(cluster.address)
    with closing(open_log(cluster.address)) as log:
        snapshots.save(log, last.replica, last.entry)
    with closing(sqlite3.connect(cluster.address, isolation_level=None)) as connection:
        connection.execute("DELETE FROM entries WHERE position > ?", [end])


@pytest.mark.slow
def test_a_bug_that_meets_every_entry_does_not_bar_the_way_out(cluster):
    job = {"id": "timed", "time_limit": "1ms", "tasks": [task(peers=1)]}
    end = cluster.append({"command": "join", "node": "n1", "peers": 1}, {"command": "submit", "job": job})
    cluster.append(*[TICK] * 10)
    roll_back_but_keep_the_snapshots(cluster, end)
    cluster.peerfold("recover", "--highest-token", 20, program=BUGGY_RELEASE)
    cluster.peerfold("kill", "timed", program=BUGGY_RELEASE)


@pytest.mark.slow
def test_a_trimmed_log_whose_only_snapshot_is_newer_needs_its_archive(cluster):
    cluster.append(*[TICK] * 10)
    cluster.peerfold("trim", "--archive", "archive")
    cluster.append(*[TICK] * 10)
    with closing(open_log(cluster.address)) as log:
        *_, last = peerfold.replay(cluster.address, archive=cluster.folder / "archive")
        with closing(sqlite3.connect(cluster.address)) as connection:
            connection.executescript("DELETE FROM snapshots; DELETE FROM entries WHERE position > 15")
        snapshots.save(log, last.replica, last.entry)
    assert "give its --archive" in cluster.peerfold("recover", "--highest-token", 20, status=1).stderr
    cluster.peerfold("recover", "--highest-token", 20, "--archive", "archive")
    cli("verify", cluster.address, "--archive", cluster.folder / "archive")
