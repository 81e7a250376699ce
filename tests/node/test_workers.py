"""What a worker is given, and what follows from how it ends."""

import json
import os
import signal
import sys
from itertools import pairwise

import pytest

from peerfold.log.address import open_log
from peerfold.replica.language.entry import pack

from support.cluster import cli, is_alive, wait_until

APP = """
import ctypes, json, multiprocessing, os, pathlib, sys, time

def serve(ctx):
    seen = {name: getattr(ctx, name) for name in ("job", "task", "slot", "token", "node", "params")}
    pathlib.Path("seen.json").write_text(json.dumps(seen | {"heavy": sorted({"numpy", "kafka"} & set(sys.modules))}))
    pathlib.Path("pid").write_text(str(os.getpid()))
    ctx.ready()
    while not ctx.stopping:
        ctx.stopping.wait(1)
    pathlib.Path("stopped").touch()

def hog(ctx):
    ctx.ready()
    ctypes.PyDLL(None).sleep(60)  # keeps the GIL

def fork_and_fail(ctx):
    multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True).start()
    time.sleep(0.2)
    sys.exit(7)

async def finish(ctx):
    pathlib.Path(f"finished-{ctx.slot}").touch()
"""


def submit_function(cluster, name, max_restarts=0, **task):
    (cluster.folder / "app.py").write_text(APP)
    job = {"id": "app", "max_restarts": max_restarts, "tasks": [{"name": "t", "function": name, "peers": 1, **task}]}
    cluster.client.submit(job)


def wait_for_ready(cluster):
    [claim] = wait_until(
        lambda: [claim for claim in cluster.client.status()["claims"] if claim["ready"]], "it is ready"
    )
    return claim


def test_a_function_gets_its_context_and_hears_that_it_should_stop(cluster):
    cluster.join("n1")
    submit_function(cluster, "app:serve", params={"rate": 0.5, "hosts": ["é"]})
    token = wait_for_ready(cluster)["token"]
    assert json.loads((cluster.folder / "seen.json").read_text()) == {
        "job": "app", "task": "t", "slot": 0, "token": token, "node": "n1",
        "params": {"rate": 0.5, "hosts": ["é"]}, "heavy": [],
    }  # fmt: skip
    cluster.client.kill("app")
    wait_until((cluster.folder / "stopped").exists, "the function has returned")


def test_a_function_that_someone_else_stops_has_not_finished(cluster):
    cluster.join("n1")
    submit_function(cluster, "app:serve")
    wait_for_ready(cluster)
    os.kill(int((cluster.folder / "pid").read_text()), signal.SIGTERM)
    assert cluster.client.wait("app", 60)["reason"].startswith("app/t/0 exited with status 143")


def test_a_functions_forked_children_do_not_keep_it_from_exiting(cluster):
    cluster.join("n1")
    submit_function(cluster, "app:fork_and_fail")
    assert cluster.client.wait("app", 60)["reason"].startswith("app/t/0 exited with status 7")


@pytest.mark.slow
def test_hundreds_of_workers_stop_at_once_without_harm_to_others(cluster):
    cluster.join("n1", peers=401)
    cluster.submit("bystander", 1)
    owners = cluster.wait_for_owners("bystander", 1)
    command = ["sh", "-c", 'touch "up-$PEERFOLD_SLOT"; exec sleep 600']
    cluster.client.submit({"id": "crowd", "tasks": [{"name": "t", "command": command, "peers": 400}]})
    wait_until(lambda: len(list(cluster.folder.glob("up-*"))) == 400, "all are up")
    cluster.client.kill("crowd")
    wait_until(lambda: len(cluster.client.replica().claims) == 1, "all have stopped")
    assert cluster.owners("bystander") == owners


def test_a_job_completes_when_all_its_workers_have_exited_0(cluster):
    cluster.join("n1", "n2")
    submit_function(cluster, "app:finish", peers=5)
    assert cluster.client.wait("app", 60)["state"] == "completed"
    assert len(list(cluster.folder.glob("finished-*"))) == 5


def test_a_function_that_keeps_the_gil_costs_no_lease(cluster):
    cluster.join("n1", "n2")
    submit_function(cluster, "app:hog")
    claim = wait_for_ready(cluster)
    cluster.wait_for_beats(8)
    assert cluster.client.status()["claims"] == [claim]
    assert cluster.evictions() == []


def test_a_crashing_worker_backs_off_and_fails_its_job_past_the_limit(cluster):
    cluster.join("n1")
    cluster.submit("flaky", 1, "crash", "daemon", max_restarts=3, restart_delay="200ms")
    job = cluster.client.wait("flaky", 60)
    assert (job["state"], job["reason"]) == ("failed", "flaky/t/0 exited with status 3, past its limit of 3 restarts")
    gaps = [later.time - earlier.time for earlier, later in pairwise(cluster.starts())]
    assert all(gap >= delay for gap, delay in zip(gaps, [0.2, 0.4, 0.8], strict=True))


def test_what_cannot_start_is_explained(cluster):
    cluster.join("n1")
    cluster.client.submit(
        {"id": "typo", "max_restarts": 0, "tasks": [{"name": "t", "command": ["no-such-program"], "peers": 1}]}
    )
    submit_function(cluster, "ap:serve")
    assert [cluster.client.wait(job, 60)["state"] for job in ("typo", "app")] == ["failed", "failed"]
    assert "typo/t/0 cannot start: [Errno 2] No such file or directory: 'no-such-program'" in cluster.said("n1")
    assert "cannot run ap:serve: node n1 finds no module ap" in cluster.said("n1")
    assert "Traceback" not in cluster.said("n1")


def test_a_tree_that_ignores_sigterm_is_killed_after_its_grace(cluster):
    cluster.join("n1")
    cluster.submit("stubborn", 1, "stubborn", "child", "daemon", grace="500ms")
    [owner] = cluster.wait_for_owners("stubborn", 1).values()
    cluster.client.kill("stubborn")
    wait_until(lambda: not cluster.client.replica().claims, "the claim is released")
    assert not any(map(is_alive, [owner.pid, *owner.children]))


def test_a_child_keeps_its_grace_when_its_shell_dies_first(cluster):
    script = (
        "import pathlib, signal, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), pathlib.Path('tidied').touch(), exit()))\n"
        "pathlib.Path('up').touch(); time.sleep(600)"
    )
    cluster.join("n1")
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, script]
    cluster.client.submit({"id": "wrapped", "tasks": [{"name": "t", "command": command, "peers": 1}]})
    wait_until((cluster.folder / "up").exists, "the child is up")
    cluster.client.kill("wrapped")
    wait_until(lambda: not cluster.client.replica().claims, "the claim is released")
    assert (cluster.folder / "tidied").exists()


def test_arguments_are_never_shell_text_and_output_goes_to_a_private_file(cluster):
    cluster.start("n1", "--data-dir", "data")
    cluster.client.submit(
        {"id": "echo", "tasks": [{"name": "t", "command": ["echo", "$(touch owned); *"], "peers": 1}]}
    )
    cluster.client.wait("echo", 60)
    cluster.pull_the_plug("n1")  # a live node renames and deletes files while they are listed
    data = cluster.folder / "data"
    assert (data / "workers/echo/t/0.log").read_text() == "$(touch owned); *\n"
    assert [path for path in [data, *data.rglob("*")] if path.stat().st_mode & 0o077] == []


def test_bad_entries_are_rejected_alike_and_disturb_no_worker(cluster):
    cluster.join("n1", "n2")
    cluster.submit("crawl", 4)
    owners = cluster.wait_for_owners("crawl", 4)
    huge = {"id": "huge", "tasks": [{"name": "t", "command": ["true"], "peers": 10**9}]}
    bad = [
        pack({"command": "join", "node": "bad", "peers": -1}),
        b"\xc1 not msgpack",
        pack({"command": "submit", "job": huge}),
    ]
    open_log(cluster.address).append(bad)
    cluster.join("n3")
    cluster.submit("next", 1)
    cluster.wait_for_owners("next", 1)
    cluster.wait_for_beats(2)
    assert cluster.owners("crawl") == owners
    reasons = [line.partition("rejected: ")[2] for line in cli("verify", cluster.address).stderr.splitlines()]
    assert reasons == [
        "peers: must be at least 1",
        "the entry is not msgpack",
        "job.tasks[0].peers: must be at most 10,000,000",
    ]


def test_any_number_of_shell_scripts_can_say_that_they_are_ready(cluster):
    cluster.join("n1", peers=8)
    script = ["sh", "-c", "echo >&$PEERFOLD_READY_FD && exec sleep 600"]
    tasks = [{"name": "t", "command": script, "peers": 8}]
    cluster.client.submit({"id": "job", "ready_after": "off", "max_restarts": 0, "tasks": tasks})
    assert cluster.client.wait_ready("job", 60)["state"] == "running"
