"""Output that goes to the store beside the log, and reading it from anywhere."""

import re
import subprocess
import sys
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

import peerfold
from peerfold.client.connection import Connection
from peerfold.client.output import reading, request
from peerfold.client.output.request import Request
from peerfold.client.output.shared import Reader, Run, as_blob
from peerfold.log.address import open_log
from peerfold.log.memory import MemoryLog
from peerfold.log.protocol import Blob, OutcomeUnknown, Section, Stored, Unavailable
from peerfold.node import shipper
from peerfold.node.shipper import Backlog, Shipper
from peerfold.replica.slot import Slot

from support.cluster import PEERFOLD, wait_until
from support.in_process import typed
from support.scenario import task


def run_of(number, token=1, item=None, node="n1"):
    return Run(slot=Slot("job", "t", number), token=token, node=node, item=item)


def texts(log):
    reader, found = Reader(log, log.store(Section.OUTPUT), "job"), {}
    reader.find(list)
    for run, data in reader.read():
        found[run] = found.get(run, b"") + data
    return found


def ship(sender, *backlogs):
    for backlog in backlogs:
        sender.finish(backlog)
    threading.Thread(target=sender.run, daemon=True).start()
    assert all(backlog.is_sent.wait(60) for backlog in backlogs)


def test_a_flood_keeps_its_last_lines_says_how_much_is_missing_and_crowds_out_no_other(monkeypatch):
    monkeypatch.setattr(shipper, "NODE_BACKLOG_BYTES", 300 << 10)
    log = MemoryLog()
    sender, (loud, louder, quiet) = Shipper(log), (Backlog(run_of(number)) for number in range(3))
    sender.write(quiet, b"hello\n")
    for number in range(4096):
        for backlog in loud, louder:
            sender.write(backlog, b"%1023d\n" % number)
    assert len(loud.data) + len(louder.data) <= 300 << 10
    ship(sender, loud, louder, quiet)
    found = texts(log)
    mark, *lines = found[loud.run].decode().splitlines()
    assert list(map(int, lines)) == list(range(4096 - len(lines), 4096)) and len(lines) > 50
    assert mark == f"peerfold: {-(-(4096 - len(lines)) * 10 // 1024) / 10:g} MiB of output dropped here"
    assert found[quiet.run] == b"hello\n"


def test_workers_that_end_together_have_only_so_much_left_to_send_and_that_is_their_last_words():
    sender, backlogs = Shipper(MemoryLog()), [Backlog(run_of(number)) for number in range(8)]
    for backlog in backlogs:
        sender.write(backlog, b"noise\n" * 100_000 + b"Traceback\n")
        sender.finish(backlog)
    assert sum(len(backlog.data) for backlog in backlogs) <= shipper.NODE_BYTES_A_SECOND
    assert all(backlog.data.endswith(b"noise\n" * 10_000 + b"Traceback\n") for backlog in backlogs)


def test_a_follower_reads_what_other_jobs_have_stored_only_once_and_none_from_before_its_job():
    others = [Stored(position, time=position, name="", size=0, read=bytes, group="other") for position in range(9)]
    listed = []

    def newest_first(group, after):
        return (listed.append(each.position) or each for each in others[::-1] if each.position > after)

    reader = Reader(MemoryLog(), SimpleNamespace(newest_first=newest_first), "job")
    assert not reader.find(list, since=7) and not reader.find(list)
    assert listed == [8, 7, 6]


def test_many_writes_share_a_blob_and_a_worker_gets_only_so_much_a_round():
    log = MemoryLog()
    sender, backlog, began = Shipper(log), Backlog(run_of(0)), time.monotonic()
    for _ in range(3 * shipper.RUN_BYTES_A_ROUND // 64):
        sender.write(backlog, b"x" * 63 + b"\n")
    ship(sender)
    wait_until(lambda: len(texts(log).get(backlog.run, b"")) == 3 * shipper.RUN_BYTES_A_ROUND, "all has been sent")
    assert time.monotonic() - began >= 2 * shipper.ROUND_SECONDS
    assert len(list(log.store(Section.OUTPUT).newest_first(f"{log.identity()}/job"))) == 3


def test_a_follower_waits_out_an_outage_of_the_store_and_misses_nothing(monkeypatch):
    monkeypatch.setattr(request, "_RETRY_SECONDS", 0)
    peerfold.init(log := MemoryLog())
    client, store = peerfold.connect(log), log.store(Section.OUTPUT)
    client.submit({"id": "job", "output": "shared", "tasks": [task(peers=1)]})
    store.put([as_blob(log, run_of(0, token=9), 0, b"0")])
    chunks = reading.read(Connection(log), Request("job", "t", 0, follow=True))
    assert next(chunks) == b"0"
    store.put([as_blob(log, run_of(0, token=9), start, b"%d" % start) for start in (1, 2, 3)])
    client.kill("job")
    listing, failures = store.newest_first, {("list", 2), ("read", 2)}

    def fail_once(*failure):
        if failure in failures:
            failures.remove(failure)
            raise Unavailable("no answer")

    def failing(group, after):
        for each in listing(group, after):
            fail_once("list", each.position)
            yield each._replace(read=lambda each=each: fail_once("read", each.position) or each.read())

    store.newest_first = failing
    assert b"".join(chunks) == b"123" and not failures


def test_an_outage_loses_and_repeats_nothing_and_a_silent_item_costs_nothing(monkeypatch):
    monkeypatch.setattr(shipper, "_RETRY_SECONDS", 0)
    log = MemoryLog()
    store, sender = log.store(Section.OUTPUT), Shipper(log)
    backlog, silent, item = Backlog(run_of(0)), Backlog(run_of(1)), Backlog(run_of(2, item=7))

    def put_with_no_answer(blobs):
        del store.put
        store.put(blobs)
        raise OutcomeUnknown("no answer")

    store.put = put_with_no_answer
    sender.write(backlog, b"once\n")
    ship(sender, backlog, silent, item)
    assert texts(log) == {backlog.run: b"once\n", silent.run: b""}


@pytest.fixture
def stored(tmp_path):
    """Runs `logs` on a log whose store has three runs of job/t/0, with a gap in the first, and one of job/t/1."""
    peerfold.init(address := tmp_path / "log.db")
    with peerfold.connect(address) as client:
        client.configure({"output": "shared"})
        client.submit({"id": "job", "tasks": [task(peers=2)]})
        client.submit({"id": "inside", "tasks": [{"name": "t", "embedded": "program"}]})
    pieces = [
        (run_of(0, token=1), 0, b"of an earlier job of this name\n"),
        (run_of(0, token=10), 0, b"one, "),
        (run_of(1, token=10), 0, b"beside it\nunfinished"),
        (run_of(0, token=10), 5, b"two\nthr"),
        (run_of(0, token=10), 2060, b"last words"),
        (run_of(0, token=20, node="n2"), 0, b"second\n"),
        (run_of(0, token=30, node="n2"), 0, b"third\n"),
    ]
    with closing(open_log(address)) as log, closing(log.store(Section.OUTPUT)) as store:
        blobs = [as_blob(log, *piece) for piece in pieces]
        store.put([*blobs, Blob("junk", b"", blobs[0].group)])
    return lambda *arguments, **options: typed("logs", "--log", address, *arguments, **options)


def test_logs_gives_a_slots_latest_run_the_one_before_or_any_by_its_token(stored):
    assert stored("job/t/0").stdout == "third\n"
    assert stored("job/t/0", "--previous").stdout == "second\n"
    first = "one, two\nthr\npeerfold: 2 KiB of output dropped here\nlast words"
    assert stored("job/t/0", "--token", 10).stdout == stored("job/t/0", "--token", 10, "-f").stdout == first
    assert stored("job", "--token", 1).stdout == "[t/0] of an earlier job of this name\n"


def test_logs_of_a_job_has_each_line_with_its_slot(stored):
    assert (
        stored("job").stdout.splitlines()
        == stored("job/t").stdout.splitlines()
        == [
            "[t/1] beside it",
            "[t/0] one, two",
            "[t/0] thr",
            "[t/0] peerfold: 2 KiB of output dropped here",
            "[t/0] last words",
            "[t/0] peerfold: token 10 on n1 is followed by token 20 on n2",
            "[t/0] second",
            "[t/0] peerfold: token 20 on n2 is followed by token 30 on n2",
            "[t/0] third",
            "[t/1] unfinished",
        ]
    )


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["job/t/1", "--previous"], 1, "the store has no earlier run of job/t/1"),
        (["job/t/0", "--token", 11], 1, "no output of job/t/0 under token 11"),
        (["job/u"], 1, "job job has no task u"),
        (["inside/t/0"], 1, "inside/t/0 is embedded in a program"),
        (["job/t/2"], 1, "job/t has no slot 2: its slots are 0 to 1"),
        (["jbo"], 1, "there is no job jbo"),
        (["job", "--item", 1], 1, "job job has no items"),
        (["job", "--previous"], 2, "it takes one slot"),
    ],
)
def test_logs_says_why_it_has_nothing(stored, arguments, status, complaint):
    assert complaint in stored(*arguments, status=status).stderr


@pytest.mark.slow
@pytest.mark.parametrize("output", ["shared", "local"])
def test_a_whole_job_is_followed_to_its_end_and_its_items_can_be_read(cluster, output):
    cluster.join("n1", "n2", peers=1)
    script = "echo begins $PEERFOLD_ITEM; until [ -e go ]; do sleep 0.05; done; echo ends $PEERFOLD_ITEM"
    cluster.client.submit({"id": "job", "output": output, "tasks": [task(items=3, command=["sh", "-c", script])]})
    command = [*PEERFOLD, "logs", "--log", cluster.address, "-f", "job"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        lines = [follower.stdout.readline(), follower.stdout.readline()]
        (cluster.folder / "go").touch()
        lines += follower.stdout.readlines()
    assert follower.returncode == 0
    said = [re.fullmatch(r"\[t/[01]\] \[item (\d)\] (\w+) \1\n", line).groups() for line in lines]
    assert sorted(said) == [(item, word) for item in "012" for word in ("begins", "ends")]
    assert typed("logs", "--log", cluster.address, "job", "--item", 2).stdout == "begins 2\nends 2\n"


@pytest.mark.slow
def test_a_flood_of_output_costs_no_lease_and_blocks_no_worker(cluster_on_each_log):
    cluster = cluster_on_each_log
    for name in "n1", "n2":
        cluster.start(name, "--no-echo")
    cluster.wait_for_members("n1", "n2")
    cluster.submit("calm", 2)
    owners, began = cluster.wait_for_owners("calm", 2), time.monotonic()
    script = (
        "import os, sys\n"
        "line, count = os.urandom(500).hex().encode() + b'\\n', 0\n"
        "while not os.path.exists('enough'):\n"
        "    count += sys.stdout.buffer.write(os.urandom(99).hex().encode() + line * 64)\n"
        "print('wrote', count)"
    )
    flood = task(peers=4, command=[sys.executable, "-c", script])
    cluster.client.submit({"id": "flood", "output": "shared", "tasks": [flood]})
    cluster.wait_for_beats(10)
    (cluster.folder / "enough").touch()
    assert cluster.client.wait("flood", 60)["state"] == "completed"
    seconds = time.monotonic() - began

    def read():
        return (text := typed("logs", "--log", cluster.address, "flood").stdout).count("] wrote ") == 4 and text

    shown = wait_until(read, "the last words have come")
    written = sum(map(int, re.findall(r"\] wrote (\d+)", shown)))
    assert len(shown) < 2 * (time.monotonic() - began + 1) * shipper.NODE_BYTES_A_SECOND
    assert written > 4 * seconds * shipper.NODE_BYTES_A_SECOND and "of output dropped here" in shown
    assert cluster.owners("calm") == owners and not cluster.evictions()
