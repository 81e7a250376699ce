"""Streams on real nodes."""

import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

import peerfold
from peerfold.replica.changes import Checkpointed

from support import stages
from support.cluster import cli, wait_until
from support.stages import records

ROOT = Path(__file__).parents[2]


def submit(cluster, *chain, **fields):
    """Each link of the chain is a function's name and its task's fields."""
    shutil.copy(stages.__file__, cluster.folder)
    tasks = [
        {"name": name, "function": f"stages:{name}", "after": [chain[index - 1][0]][:index], **more}
        for index, (name, more) in enumerate(chain)
    ]
    cluster.client.submit({"id": "job", "tasks": tasks, **fields})


def allow(cluster, count):
    (cluster.folder / "next").write_text(str(count))
    (cluster.folder / "next").replace(cluster.folder / "allowed")


def collected(cluster):
    return [number for each in records(cluster.folder, "collected") for number in each["numbers"]]


def test_the_word_count_over_three_nodes_equals_that_of_one_process(cluster):
    shutil.copytree(ROOT / "examples/word_count", cluster.folder, dirs_exist_ok=True)
    text = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    (cluster.folder / "input.txt").write_text(text)
    # Two listen at addresses of their own, and so with CURVE; the third on loopback.
    cluster.start("n1", "--address", "127.0.0.2", peers=3)
    cluster.start("n2", "--address", "127.0.0.3", peers=3)
    cluster.start("n3", peers=3)
    cluster.wait_for_members("n1", "n2", "n3")
    done = cli("submit", "job.toml", "--wait", "--timeout", "100s", "--log", cluster.address, cwd=cluster.folder)
    assert done.stdout.endswith("words completed: its inputs ended, and the end has passed every task\n")
    printed = cli("word_count.py", "counts.db", cwd=cluster.folder, program=[sys.executable]).stdout
    counted = {word: int(times) for times, word in map(str.split, printed.splitlines())}
    assert counted == Counter(re.findall(r"\w+", text.lower()))
    listens = [step.command for step in peerfold.replay(cluster.address) if step.command.name == "listen"]
    expected = {("n1", "127.0.0.2", True), ("n2", "127.0.0.3", True), ("n3", "127.0.0.1", False)}
    assert {(each.node, each.host, each.curve) for each in listens} == expected


@pytest.mark.slow
def test_every_value_arrives_while_a_senders_a_receivers_and_the_coordinators_node_are_killed(cluster):
    total = 200_000
    cluster.join(*(f"n{number}" for number in range(1, 5)), peers=2)
    allow(cluster, total // 4)
    source, sink = {"peers": 2, "params": {"total": total}}, {"peers": 2, "group_by": "number"}
    submit(cluster, ("numbers", source), ("relay", {"peers": 2}), ("collect", sink), checkpoint_interval="200ms")

    def node_of(role):
        job = cluster.client.status()["jobs"]["job"]
        leader = job["coordinator"].partition("/")[0]
        nodes = [worker["peer"].partition("/")[0] for worker in job["tasks"].get(role, ())]
        return next((node for node in nodes if node != leader), leader)

    for turn, role in enumerate(["numbers", "collect", "coordinator"], 1):
        wait_until(lambda: len(set(collected(cluster))) >= (turn - 0.8) * total / 4, "values flow")  # noqa: B023
        cluster.pull_the_plug(node_of(role))
        cluster.start(f"spare{turn}", peers=2)
        wait_until(lambda: len(cluster.evictions()) == turn, "the node is evicted")  # noqa: B023
        allow(cluster, (turn + 1) * total // 4)
    assert cluster.client.wait("job", 120)["state"] == "completed"

    assert set(collected(cluster)) == set(range(total))
    assert [each["stale"] for each in records(cluster.folder, "collected") if each["stale"]] == []
    calls = records(cluster.folder, "calls")
    resumed = [call for call in calls if call.get("position")]
    assert len(resumed) >= 4 and len(collected(cluster)) < 1.5 * total, "it went back to checkpoints, not to the start"
    assert max(Counter(call["pid"] for call in calls if call["task"] == "numbers").values()) > 1, "called again"
    pids = {(call["task"], call["slot"], call["node"]): call["pid"] for call in calls}
    assert all(pids[call["task"], call["slot"], call["node"]] == call["pid"] for call in calls), "none was restarted"
    changes = [change for step in peerfold.replay(cluster.address, check=True) for change in step.changes]
    assert 3 < sum(isinstance(change, Checkpointed) for change in changes) < total / 200


def test_memory_stays_flat_behind_a_stalled_receiver(cluster):
    def sent():
        return records(cluster.folder, "flooded")[-1]["number"]

    def is_blocked():
        before = sent()
        cluster.wait_for_beats(2)
        return sent() == before

    cluster.join("n1")
    submit(cluster, ("flood", {"peers": 1}), ("stall", {"peers": 1}))
    [receiver] = wait_until(lambda: records(cluster.folder, "stalled"), "the receiver has stalled")
    wait_until(is_blocked, "the sender is held up", timeout=20)
    workers = [psutil.Process(each["pid"]) for each in (receiver, records(cluster.folder, "flooded")[0])]
    sizes, held_at = [worker.memory_info().rss for worker in workers], sent()
    cluster.wait_for_beats(4)
    assert held_at == sent() < 2000, "under 2 MB are on their way"
    assert [worker.memory_info().rss for worker in workers] == pytest.approx(sizes, abs=256 * 1024)
    (cluster.folder / "go").touch()
    wait_until(lambda: sent() > 200_000, "200 MB have passed")
    assert [worker.memory_info().rss for worker in workers] == pytest.approx(sizes, abs=16 * 1024 * 1024)


def test_an_input_that_resumes_without_a_fixed_size_fails_its_job_and_says_why(cluster):
    cluster.join("n1")
    submit(cluster, ("resume_without_a_size", {"max_peers": 2}), ("relay", {"peers": 1}))
    job = cluster.client.wait("job", 60)
    assert job["state"] == "failed"
    assert job["reason"].endswith("gives positions to resume from, so it needs a fixed size; set its peers")


def test_a_worker_that_exits_in_mid_stream_has_crashed_whatever_its_status(cluster):
    cluster.join("n1")
    submit(cluster, ("leave_early", {"peers": 1}), ("relay", {"peers": 1}), max_restarts=0)
    assert cluster.client.wait("job", 60)["reason"].startswith("job/leave_early/0 exited before its stream had ended")
