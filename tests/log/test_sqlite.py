"""SQLite under real faults."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import peerfold
from peerfold.log.address import open_log
from peerfold.log.protocol import LogError

from support.cluster import cli, is_alive, wait_until

HALF_A_WRITE = """
import pathlib, sys
from peerfold.log.sqlite_file import Writer
with Writer(pathlib.Path(sys.argv[1]))._transaction() as connection:
    connection.execute("PRAGMA cache_size = 1")  # so that the pages reach the file
    connection.executemany("INSERT INTO entries VALUES (NULL, 0, ?)", [[bytes(100_000)]] * 20)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def mid_write(cluster):
    """Starts a process that stays in the middle of a write."""
    started = []

    def start():
        command = [sys.executable, "-P", "-c", HALF_A_WRITE, cluster.address]
        started.append(process := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        process.stdout.readline()
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def test_a_process_killed_in_mid_write_leaves_nothing_behind(cluster, mid_write):
    cluster.join("n1")
    mid_write().kill()
    cluster.submit("crawl", 2)
    cluster.wait_for_owners("crawl", 2)
    assert cli("verify", cluster.address).stderr == ""
    with closing(sqlite3.connect(cluster.address)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_process_frozen_in_mid_write_is_named_and_costs_no_eviction(cluster, mid_write):
    cluster.join("n1", "n2")
    cluster.submit("crawl", 2)
    first = cluster.wait_for_owners("crawl", 2)
    (frozen := mid_write()).send_signal(signal.SIGSTOP)
    for node in "n1", "n2":
        cluster.wait_to_say(node, f"by process {frozen.pid} ({psutil.Process(frozen.pid).name()}, stopped)")
    assert not any(is_alive(owner.pid) for owner in first.values())
    frozen.kill()
    cluster.wait_for_owners("crawl", 2)
    assert cluster.evictions() == []


def test_a_node_frozen_while_it_writes_blocks_nobody(tmp_path):
    """The writer does nothing but write, so wherever it is frozen it would hold the lock but for its scribe."""
    with closing(open_log(path := tmp_path / "log.db")) as log:
        log.create()
        script = f"from peerfold.log.address import *\nlog = open_log({str(path)!r}, unfreezable=True)\n"
        with subprocess.Popen(
            [sys.executable, "-P", "-c", script + "for _ in range(9999): log.append([b'x'] * 500)"]
        ) as writer:
            try:
                for _ in range(5):
                    end = log.bounds().stop
                    wait_until(lambda end=end: log.bounds().stop > end + 1000, "it writes")
                    writer.send_signal(signal.SIGSTOP)
                    assert log.read(log.append([b"mine"]), 0)[0].data == b"mine"
                    writer.send_signal(signal.SIGCONT)
            finally:
                writer.kill()


ON_A_SMALL_DISK = """
import errno, pathlib, sys
from support.cluster import Cluster, cli, is_alive, wait_until

folder = pathlib.Path(sys.argv[1])
with Cluster(folder, folder / "disk" / "log.db") as cluster:
    cluster.join("n1", "n2")
    cluster.submit("crawl", 2)
    first = cluster.wait_for_owners("crawl", 2)
    try:
        (folder / "disk" / "filler").write_bytes(bytes(8 << 20))
    except OSError as error:
        assert error.errno == errno.ENOSPC
    cluster.wait_to_say("n1", "disk is full")
    wait_until(lambda: not any(is_alive(owner.pid) for owner in first.values()), "the leases have lapsed")
    assert cluster.client.status()["jobs"]["crawl"]["state"] == "running", "the log can still be read"
    (folder / "disk" / "filler").unlink()
    second = cluster.wait_for_owners("crawl", 2)
    assert [second[slot].node for slot in first] == [owner.node for owner in first.values()]
    assert cluster.evictions() == []
    cli("verify", cluster.address)
"""


@pytest.mark.slow
def test_a_full_disk_stops_the_workers_and_they_resume_when_there_is_room(tmp_path):
    """On a real file system of 4 MB, mounted in a namespace of the test's own."""
    (tmp_path / "disk").mkdir()
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    on_the_disk = [*unshare, "sh", "-c", 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"', tmp_path / "disk"]
    if not shutil.which("unshare") or subprocess.run([*on_the_disk, "true"], check=False).returncode:
        pytest.skip("a full disk needs a mount namespace, which this machine refuses")
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([*on_the_disk, sys.executable, "-P", "-c", ON_A_SMALL_DISK, tmp_path], env=env, check=True)


def test_files_are_private_to_their_owner(cluster):
    cluster.join("n1")
    cluster.pull_the_plug("n1")  # a live node renames and deletes files while they are listed
    modes = {path.name: path.stat().st_mode & 0o777 for path in cluster.folder.glob("log.db*")}
    assert len(modes) >= 4
    assert set(modes.values()) == {0o600}


@pytest.mark.parametrize("content", [b"not a database " * 100, None], ids=["text", "another database"])
def test_another_file_is_not_taken_for_a_log_or_touched(tmp_path, content):
    path = tmp_path / "precious.db"
    if content:
        path.write_bytes(content)
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE precious (x)")
    before = path.read_bytes()
    assert "is not a" in cli("init", "--log", path, status=1).stderr
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("address", "problem"),
    [
        ("redis://127.0.0.1/0", "no kind of log"),
        ("kafka://127.0.0.1/log", "not of the form"),
        ("a.jsonl", "read-only"),
        ("localhost:9092", "looks like a broker"),
    ],
)
def test_a_bad_address_is_explained(address, problem):
    with pytest.raises(LogError, match=problem):
        open_log(address)


@pytest.mark.parametrize("touch_the_file", ["init", "submit it by mistake"])
def test_a_process_that_is_connected_keeps_its_locks_and_so_its_entries(cluster, touch_the_file):
    """Without them, the next process to close the log takes itself for the last, and deletes the WAL."""
    cluster.submit("first", 1)
    if touch_the_file == "init":
        assert peerfold.init(cluster.address) is False
    else:
        with pytest.raises(peerfold.InvalidFile, match="name must end in"):
            cluster.client.submit(cluster.address)
    cluster.peerfold("status")
    cluster.submit("second", 1)
    cluster.peerfold("kill", "first")
    for view in cluster.client.status(), json.loads(cluster.peerfold("status", "--json").stdout):
        assert {name: job["state"] for name, job in view["jobs"].items()} == {"first": "killed", "second": "waiting"}


def test_a_reader_notices_a_backup_that_was_restored_in_place_and_has_grown_again(tmp_path):
    with (
        closing(open_log(path := tmp_path / "log.db")) as log,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        log.create()
        with closing(sqlite3.connect(path)) as file:
            file.backup(backup)
            log.append([b"lost"] * 3)
            assert len(log.read(0, 0)) == 3
            backup.backup(file)
        log.append([b"new"] * 5)
        with pytest.raises(LogError, match="the entry at offset 2 has changed"):
            log.read(3, 0)
