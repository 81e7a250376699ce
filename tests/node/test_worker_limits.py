"""Memory limits and stop signals, with real workers."""

import os
from pathlib import Path

import pytest

from peerfold.node.control_groups import ControlGroups, own_groups

from support.cluster import wait_until
from support.services import python, wait_for_slot

HOG = """
import os, time

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)

shared = b"x" * (40 << 20)
for _ in range(3):
    if not os.fork():
        os.setsid()
        wait_for("grow")
        own = b"y" * (40 << 20)
        time.sleep(600)
print("small in", open("/proc/self/cgroup").read().split(), flush=True)
time.sleep(600)
"""
"""Four processes that share 40 MiB. On a word, three of them take 40 MiB each."""


def own_group():
    """Of this process, if it can make groups with a memory limit beneath that without moving anything."""
    folders = [mount / group for mount, group in own_groups(Path("/"), "memory")]
    usable = (each for each in folders if (each / "memory.limit_in_bytes").exists() and os.access(each, os.W_OK))
    return next(usable, None)


BY_GROUPS = pytest.param(
    "control groups", marks=[pytest.mark.optional, pytest.mark.skipif(not own_group(), reason="it may make no group")]
)


@pytest.mark.parametrize("way", ["measuring", BY_GROUPS])
def test_a_worker_whose_processes_together_pass_its_memory_limit_is_ended(cluster, way):
    node = cluster.start("n1", "--no-control-groups" if way == "measuring" else "--control-groups")
    task = {"name": "t", "command": python(HOG), "peers": 1, "memory_limit": "100Mi"}
    cluster.client.submit({"id": "hog", "restart_delay": "1h", "ready_after": "1s", "tasks": [task]})
    cluster.wait_to_say("n1", "small in")
    assert f"memory limits are enforced by {way}" in cluster.said("n1")
    assert wait_for_slot(cluster, "hog", lambda slot: slot["ready"] or slot["crashes"], "it has run")["ready"]
    groups = list(own_group().glob(f"peerfold-{node.pid}-*")) if own_group() else []
    assert len(groups) == (way == "control groups") and all(each.name in cluster.said("n1") for each in groups)

    (cluster.folder / "grow").touch()
    ended = wait_for_slot(cluster, "hog", lambda slot: slot["crashes"], "it is ended")
    assert ended["ending"] == "passed its memory_limit of 100Mi"
    assert "peerfold: killed, since it passed its memory_limit" in cluster.peerfold("logs", "hog/t/0").stdout
    assert cluster.helper("n1", "warden").children() == [] and not any(map(Path.exists, groups))


def test_a_worker_that_drops_its_label_is_still_measured(cluster):
    cluster.start("n1", "--no-control-groups")
    command = ["bash", "-c", 'ulimit -S -x hard; exec "$@"', "-", *python(HOG)]
    task = {"name": "t", "command": command, "peers": 1, "memory_limit": "30Mi"}
    cluster.client.submit({"id": "hog", "restart_delay": "1h", "tasks": [task]})
    assert wait_for_slot(cluster, "hog", lambda slot: slot["ending"], "it is ended")["ending"].endswith("of 30Mi")


@pytest.mark.optional
@pytest.mark.skipif(not own_group(), reason="it may make no group")
def test_a_node_that_is_killed_leaves_no_control_group(cluster):
    node = cluster.start("n1")
    task = {"name": "t", "command": python(HOG), "peers": 1, "memory_limit": "1Gi"}
    cluster.client.submit({"id": "hog", "tasks": [task]})
    cluster.wait_to_say("n1", "small in")
    [group] = own_group().glob(f"peerfold-{node.pid}-*")
    node.kill()
    wait_until(lambda: not group.exists(), "the group is gone")


def version_2(root, *processes, controllers="cpu memory"):
    """The files of a delegated group, as far as ordinary ones can stand in for the kernel's."""
    (root / "proc/self").mkdir(parents=True)
    (root / "proc/self/cgroup").write_text("0::/system.slice/node.service\n")
    (own := root / "sys/fs/cgroup/system.slice/node.service").mkdir(parents=True)
    (own / "cgroup.controllers").write_text(controllers)
    (own / "cgroup.procs").write_text("".join(f"{pid}\n" for pid in processes))
    return own


def test_under_version_2_the_node_moves_beneath_its_own_group_and_reads_the_kernels_verdict(tmp_path):
    own = version_2(tmp_path, os.getpid())
    (stale := own / "peerfold-4194305-7").mkdir()
    group = ControlGroups(tmp_path).make(3, 64 << 20)
    assert (own / "peerfold.node/cgroup.procs").read_text() == str(os.getpid()) and not stale.exists()
    assert (own / "cgroup.subtree_control").read_text() == "+memory"
    folder = Path(group.procs_file).parent
    assert folder.parent == own and (folder / "memory.max").read_text() == str(64 << 20)
    for events, verdict in ("max 9\noom 0\noom_kill 1\n", False), ("max 9\noom 1\noom_kill 1\n", True):
        (folder / "memory.events").write_text(events)
        assert group.has_killed() is verdict


@pytest.mark.parametrize(
    ("others", "controllers", "why"),
    [([1], "memory", "shares .* with other processes"), ([], "cpu", "no memory controller")],
)
def test_a_group_that_is_not_the_nodes_alone_is_left_as_it_is(tmp_path, others, controllers, why):
    own = version_2(tmp_path, os.getpid(), *others, controllers=controllers)
    with pytest.raises(OSError, match=why):
        ControlGroups(tmp_path)
    assert sorted(path.name for path in own.iterdir()) == ["cgroup.controllers", "cgroup.procs"]


POOL = """
import multiprocessing, os, pathlib, time

def work(number):
    pathlib.Path(f"begun-{number}").touch()
    while not os.path.exists("told-to-stop"):
        time.sleep(0.02)
    return number

def run(ctx):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(work, [1, 2], chunksize=1)
        ctx.stopping.wait()
        pathlib.Path("told-to-stop").touch()
        print("the pool has finished", results.get())
"""


def test_a_process_pool_finishes_its_work_when_only_the_main_process_is_signalled(cluster):
    (cluster.folder / "pool.py").write_text(POOL)
    cluster.join("n1")
    stopping = {"stop_signal": "SIGUSR1", "stop_scope": "main", "grace": "2m"}
    cluster.client.submit({"id": "pool", **stopping, "tasks": [{"name": "t", "function": "pool:run", "peers": 1}]})
    wait_until(lambda: len(list(cluster.folder.glob("begun-*"))) == 2, "both have begun")
    cluster.client.kill("pool")
    cluster.wait_to_say("n1", "pool/t/0 has stopped")
    assert "the pool has finished [1, 2]" in cluster.said("n1")


LISTENERS = """
import os, pathlib, signal, time
who = "main" if os.fork() else "child"
signal.signal(signal.SIGQUIT, lambda *_: (pathlib.Path(f"quit-{who}").touch(), os._exit(0)))
pathlib.Path(f"up-{who}").write_text(str(os.getpid()))
time.sleep(600)
"""


@pytest.mark.parametrize(("scope", "signalled"), [("all", ["quit-child", "quit-main"]), ("main", ["quit-main"])])
def test_a_job_chooses_its_stop_signal_and_who_gets_it(cluster, scope, signalled):
    cluster.join("n1")
    stopping = {"stop_signal": "SIGQUIT", "stop_scope": scope, "grace": "10m"}
    cluster.client.submit({"id": "job", **stopping, "tasks": [{"name": "t", "command": python(LISTENERS), "peers": 1}]})
    wait_until(lambda: len(list(cluster.folder.glob("up-*"))) == 2, "both listen")
    cluster.client.kill("job")
    cluster.wait_to_say("n1", "job/t/0 has stopped")
    assert sorted(path.name for path in cluster.folder.glob("quit-*")) == signalled
    assert cluster.helper("n1", "warden").children() == []
