"""Snapshots, archives and trimming, on SQLite and on Kafka."""

import json
import secrets
import sqlite3
from contextlib import closing

import pytest

import peerfold
from peerfold.client import snapshots
from peerfold.client.creation import init
from peerfold.client.follower import Follower
from peerfold.client.history.replay import read_range
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log
from peerfold.log.protocol import Diverged, LogError
from peerfold.reactions.snapshots import SNAPSHOT_INTERVAL
from peerfold.replica.language.entry import pack
from peerfold.replica.snapshot.encoding import encode_snapshot

from support.backups import delete_log
from support.cluster import cli
from support.workload import varied_log

COMMANDS = list(map(pack, varied_log(seed=1, length=90)))


@pytest.fixture
def log(address):
    with closing(open_log(address)) as opened:
        init(opened)
        opened.append(COMMANDS[:60])
        yield opened


@pytest.fixture
def sqlite_log(tmp_path):
    with closing(open_log(tmp_path / "log.db")) as opened:
        init(opened)
        opened.append(COMMANDS[:60])
        yield opened


def last_step(log, **options):
    *_, step = peerfold.replay(log.address, **options)
    return step


def save(log):
    step = last_step(log)
    snapshots.save(log, step.replica, step.entry)


def test_a_damaged_snapshot_is_passed_over_with_a_warning(log, caplog):
    save(log)
    [(_, sealed)] = snapshots.stored(log)
    log.append(COMMANDS[60:])
    snapshots.put(log, 70, sealed[:-9] + bytes(9))
    snapshots.put(log, 80, sealed[: len(sealed) // 2])
    follower = Follower(log)
    assert follower.replica.offset == 60
    assert [each for each in caplog.messages if "passing" in each] == [
        f"passing over the snapshot at offset {offset}: its checksum is wrong" for offset in (80, 70)
    ]
    assert encode_snapshot(follower.catch_up()) == encode_snapshot(last_step(log).replica)


def test_archive_and_log_replay_as_one_through_repeated_trims(log, tmp_path):
    archive, slow = tmp_path / "archive", Follower(log)
    assert trim(log, archive) == range(61)
    log.append(COMMANDS[60:80])
    assert cli("trim", "--log", log.address, "--archive", archive).stdout.startswith("archived offsets 61 to 80")
    assert not trim(log, archive)
    log.append(COMMANDS[80:])
    assert log.bounds() == range(80, 91)
    steps = list(peerfold.replay(log.address, archive=archive))
    assert [step.entry.data for step in steps[1:]] == COMMANDS
    assert encode_snapshot(slow.catch_up()) == encode_snapshot(steps[-1].replica), "it was trimmed past, and reloads"
    assert "--archive" in cli("replay", log.address, status=1).stderr
    assert json.loads(cli("replay", archive, "--json").stdout)["offset"] == 80
    assert [path for path in [archive, *archive.iterdir()] if path.stat().st_mode & 0o077] == []


def test_a_head_that_is_gone_with_no_snapshot_is_refused(log):
    log.trim(30)
    complaint = cli("node", "--log", log.address, status=1).stderr
    assert "its entries begin at 30, and no snapshot covers those before" in complaint
    assert "Restore" in complaint


def test_nothing_is_trimmed_behind_a_snapshot_that_the_entries_do_not_lead_to(sqlite_log, tmp_path):
    *_, other = peerfold.replay([{"command": "tick"}] * 61)
    snapshots.save(sqlite_log, other.replica, last_step(sqlite_log).entry)
    with pytest.raises(LogError, match="nothing was trimmed: replaying the archive does not lead"):
        trim(sqlite_log, tmp_path / "archive")
    assert (sqlite_log.bounds(), list((tmp_path / "archive").iterdir())) == (range(61), [])


def test_nothing_is_trimmed_while_a_digest_differs(sqlite_log, tmp_path):
    beat = {"command": "heartbeat", "node": "odd", "process": "p", "beat": 1, "offset": 61, "digest": "another"}
    sqlite_log.append([pack({"command": "join", "node": "odd", "peers": 1, "process": "p"}), pack(beat)])
    with pytest.raises(LogError, match="odd reached another digest"):
        trim(sqlite_log, tmp_path / "archive")


def test_a_wrong_or_damaged_archive_is_named_and_stops_a_trim(sqlite_log, tmp_path):
    trim(sqlite_log, archive := tmp_path / "archive")
    sqlite_log.append(COMMANDS[60:])
    with pytest.raises(LogError, match="use the same archive as before"):
        trim(sqlite_log, tmp_path / "another")
    with closing(open_log(tmp_path / "other.db")) as other, pytest.raises(LogError, match="is of another log"):
        init(other)
        trim(other, archive)
    [segment] = archive.glob("*.gz")
    segment.write_bytes(segment.read_bytes()[:-20])
    with pytest.raises(LogError, match=f"{segment.name} is damaged"):
        last_step(sqlite_log, archive=archive)
    assert sqlite_log.bounds() == range(60, 91)


@pytest.mark.parametrize("regrown", [5, 30])
def test_a_log_restored_from_before_its_archives_end_is_neither_trimmed_nor_replayed(sqlite_log, tmp_path, regrown):
    with (
        closing(sqlite3.connect(sqlite_log.address)) as live,
        closing(sqlite3.connect(tmp_path / "backup.db")) as backup,
    ):
        live.backup(backup)
    sqlite_log.append(COMMANDS[60:80])
    trim(sqlite_log, tmp_path / "archive")
    with closing(open_log(tmp_path / "backup.db")) as restored:
        restored.append([pack({"command": "tick"})] * regrown)
        with pytest.raises(Diverged):
            trim(restored, tmp_path / "archive")
        with pytest.raises(Diverged):
            last_step(restored, archive=tmp_path / "archive")
        assert restored.bounds().start == 0


def test_a_folder_that_is_no_archive_is_not_an_empty_log(tmp_path):
    assert "holds no archive" in cli("verify", tmp_path, status=1).stderr


@pytest.mark.parametrize("regrown", [False, True])
def test_a_log_that_lost_its_tail_is_not_continued_from_a_snapshot(sqlite_log, regrown):
    save(sqlite_log)
    with closing(sqlite3.connect(sqlite_log.address, isolation_level=None)) as connection:
        connection.execute("DELETE FROM entries WHERE position > 50")
    sqlite_log.append(COMMANDS[60:] if regrown else COMMANDS[:1])
    with pytest.raises(Diverged):
        Follower(sqlite_log)


def test_nodes_write_snapshots_unasked_and_run_on_through_a_trim(cluster_on_each_log):
    cluster = cluster_on_each_log
    cluster.join("n1")
    cluster.submit("crawl", 2)
    owners = cluster.wait_for_owners("crawl", 2)
    with closing(open_log(cluster.address)) as log:
        log.append([pack({"command": "tick"})] * SNAPSHOT_INTERVAL)
        cluster.wait_to_say("n1", f"saved a snapshot at offset {SNAPSHOT_INTERVAL}")
        assert Follower(log).replica.offset == SNAPSHOT_INTERVAL
        trim(log, cluster.folder / "archive")
    cluster.join("n2")
    cluster.wait_for_beats(2)
    assert cluster.owners("crawl") == owners
    cli("verify", cluster.address, "--archive", cluster.folder / "archive")


def test_a_log_that_is_created_anew_stops_the_node_and_its_workers(cluster_on_each_log):
    cluster = cluster_on_each_log
    cluster.join("n1")
    cluster.submit("crawl", 1)
    cluster.wait_for_owners("crawl", 1)
    cluster.freeze("n1")
    delete_log(cluster)
    with closing(open_log(cluster.address)) as log:
        init(log)
        log.append([pack({"command": "kill", "job": "crawl"})] * 200)  # so that the node's next offset exists here too
    cluster.thaw("n1")
    assert cluster.nodes["n1"].wait(60) == 1
    assert "is not the log that it was" in cluster.said("n1").splitlines()[-1]
    assert "has stopped" not in cluster.said("n1"), "it has acted on no entry of the new log"
    assert cluster.owners("crawl") == {}


def test_a_truncated_log_stops_the_node(cluster):
    cluster.join("n1")
    with closing(open_log(cluster.address)) as log:
        log.append([pack({"command": "tick"})] * 500)
    cluster.wait_for_beats(2)
    with closing(sqlite3.connect(cluster.address, isolation_level=None)) as connection:
        connection.execute("DELETE FROM entries WHERE position > 1")
    assert cluster.nodes["n1"].wait(60) == 1
    assert "It has been truncated" in cluster.said("n1").splitlines()[-1]


@pytest.mark.slow
def test_the_snapshots_of_an_idle_cluster_with_large_jobs_do_not_outgrow_its_log(cluster):
    cluster.join("n1")
    for number in range(12):
        cluster.submit(f"job{number}", 99, task={"env": {"BLOB": secrets.token_hex(30_000)}})
    beat = {"command": "heartbeat", "node": "gone", "process": "p" * 16, "beat": 1, "offset": 0, "digest": "d" * 32}
    end = cluster.append(*[beat] * (8 * SNAPSHOT_INTERVAL))
    cluster.wait_to_say("n1", f"saved a snapshot at offset {8 * SNAPSHOT_INTERVAL}")
    with closing(open_log(cluster.address)) as log:
        saved = [len(data) for _, data in snapshots.stored(log)]
        assert saved[0] > 400_000 and sum(saved) < sum(len(each.data) for each in read_range(log, range(end))) / 2
