"""A node at the edges of its machine: few descriptors or many, orphans, long names, and folders that vanish."""

import os
import re
import shutil
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest

from support.cluster import PEERFOLD, Cluster, is_alive, wait_until
from support.scenario import task
from support.serving import fetch

pytestmark = pytest.mark.slow

SLEEP = ["sleep", "600"]


def limited(files):
    return ["sh", "-c", f'ulimit -n {files}; exec "$@"', "sh", *PEERFOLD]


def running(cluster, name):
    return [each for each in cluster.helper(name, "warden").children() if is_alive(each.pid)]


def test_a_node_that_is_short_of_descriptors_says_so_and_runs_what_it_can(cluster):
    cluster.join("n1", peers=280, program=limited(256))
    limit = "the limit of 256 open files allows this node 77 workers"
    assert f"it has 280 peers, but {limit}" in cluster.said("n1")
    cluster.client.submit({"id": "many", "restart_delay": "1h", "tasks": [task(command=SLEEP, peers=280)]})
    wait_until(lambda: len(cluster.client.replica().jobs["many"].exits) == 280 - 77, "the others have failed")
    wait_until(lambda: len(running(cluster, "n1")) == 77, "those that fit run")
    assert f"cannot start: {limit}" in cluster.peerfold("logs", "many/t/279").stdout
    cluster.stop("n1")


def test_metrics_are_served_beside_over_a_thousand_workers(tmp_path):
    with Cluster(tmp_path, tmp_path / "log.db", lease=30) as cluster:
        cluster.start("n1", "--metrics", "0", "--address", "n1.example.test", peers=1050)
        cluster.client.submit({"id": "many", "tasks": [task(command=SLEEP, peers=1050)]})
        cluster.wait_to_say("n1", "many/t/1049 starts")
        wait_until(lambda: psutil.Process(cluster.nodes["n1"].pid).num_fds() > 1050, "each has its pipe")
        url = re.search(r"http://127\.0\.0\.1:\d+/", cluster.said("n1"))[0]
        with ExitStack() as idle:  # these take the few low descriptors that are free
            for _ in range(20):
                idle.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
            assert fetch(f"{url}healthz")[0] == 200
        assert "peerfold_nodes 1.0" in fetch(f"{url}metrics", Host="n1.example.test:9100")[1]


ORPHANS = """
(
    until [ "$(cat /proc/$$/comm)" = sleep ]; do :; done  # the shell would reap them
    for i in $(seq 300); do (true &); done
    (setsid env -i sleep 600 & echo $! > daemon-$PEERFOLD_JOB)
    exec sleep 600
) &
exec sleep 600
"""


def test_orphans_are_reaped_and_die_with_their_own_worker_and_no_other(cluster):
    def daemon_of(job):
        cluster.client.submit({"id": job, "tasks": [task(command=["sh", "-c", ORPHANS], peers=1)]})
        path = cluster.folder / f"daemon-{job}"
        return int(wait_until(lambda: path.exists() and path.read_text(), f"{job} has left its orphans"))

    cluster.join("n1")
    first, second = daemon_of("first"), daemon_of("second")
    warden = cluster.helper("n1", "warden")
    wait_until(lambda: len(warden.children(recursive=True)) == 6, "each is down to itself, a child and a daemon")
    cluster.client.kill("first")
    wait_until(lambda: len(cluster.client.replica().claims) == 1, "the first has been released")
    assert (is_alive(first), is_alive(second)) == (False, True)


@pytest.mark.parametrize("removed", ["data/workers/chatty", "data"])
def test_output_resumes_when_its_folder_has_been_removed(cluster, removed):
    cluster.start("n1", "--data-dir", "data")
    script = "until [ -e go ]; do sleep 0.05; done; echo after; exec sleep 600"
    cluster.client.submit({"id": "chatty", "tasks": [task(command=["sh", "-c", f"echo before; {script}"], peers=1)]})
    output = cluster.folder / "data/workers/chatty/t/0.log"
    wait_until(lambda: output.exists() and output.read_text(), "it has printed")
    (cluster.folder / removed).rename(cluster.folder / "trash")
    (cluster.folder / "go").touch()
    wait_until(lambda: output.exists() and output.read_text(), "it has printed again")
    assert cluster.peerfold("logs", "chatty/t/0").stdout == "after\n"


def test_the_longest_names_have_output(cluster):
    node, name, twin = "\U0001f600" * 128, "é" * 128, "é" * 127 + "è"
    cluster.start("n1", "--name", node)
    for job in name, twin:
        cluster.client.submit({"id": job, "tasks": [task(name, command=["echo", job[-1]], peers=1)]})
        cluster.client.wait(job, 60)
    assert [cluster.peerfold("logs", f"{job}/{name}/0").stdout for job in (name, twin)] == ["é\n", "è\n"]


@pytest.mark.optional
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="becoming another user needs root")
@pytest.mark.parametrize("capabilities", ["-sys_resource", "-sys_resource,-kill"], ids=["killable", "unkillable"])
def test_a_daemon_of_another_user_neither_dies_with_another_worker_nor_holds_that_up(cluster, capabilities):
    cluster.join("n1", program=["setpriv", f"--bounding-set={capabilities}", *PEERFOLD])
    script = "(setsid setpriv --reuid 65534 --regid 65534 --clear-groups sleep 600 & echo $! > daemon); exec sleep 600"
    cluster.client.submit({"id": "owner", "tasks": [task(command=["sh", "-c", script], peers=1)]})
    path = cluster.folder / "daemon"
    daemon = psutil.Process(int(wait_until(lambda: path.exists() and path.read_text(), "the daemon has started")))
    wait_until(lambda: daemon.uids().real == 65534, "it has become another user's")
    cluster.client.submit({"id": "brief", "tasks": [task(peers=1)]})
    assert (cluster.client.wait("brief", 60)["state"], is_alive(daemon.pid)) == ("completed", True)
