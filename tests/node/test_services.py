"""Ports, placeholders and health checks, with real nodes and real servers."""

import json
import socket
import subprocess
from ast import literal_eval
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import peerfold
from peerfold.node.ports import PortPool

from support.cluster import PEERFOLD, Cluster, wait_until
from support.services import needs, python, server, url_of, wait_for_slot
from support.serving import fetch

QUICK = {"interval": "100ms", "timeout": "5s"}
EXAMPLES = Path(__file__).parents[2] / "examples"


def answer_of(endpoint):
    return literal_eval(fetch(url_of(endpoint))[1])


def ready(cluster, job):
    assert not cluster.client.wait_ready(job, 60)["unavailable"]
    return cluster.client.endpoints(job)["endpoints"]


def test_workers_get_ports_of_their_own_that_clients_can_find_and_follow(cluster):
    cluster.join("n1", "n2")
    web = server("web", "${{slot}}/${{size}}", "${{other}} ${HOME}", peers=4, env={"NOTE": "${{port.admin-ui}}"})
    cluster.client.submit({"id": "site", "tasks": [web | {"ports": ["http", "admin-ui"]}]})
    endpoints = ready(cluster, "site")
    assert len({number for each in endpoints for number in each["ports"].values()}) == 8
    for slot, each in enumerate(endpoints):
        _, pid, *told = answer_of(each)
        assert told == [f"{slot}/4", "${{other}} ${HOME}", str(each["ports"]["admin-ui"])]
        variables = psutil.Process(pid).environ()
        assert (variables["PEERFOLD_PORT_ADMIN_UI"], variables["PEERFOLD_ADDRESS"]) == (told[2], "127.0.0.1")
        assert (int(variables["PEERFOLD_TOKEN"]), variables["PEERFOLD_NODE"]) == (each["token"], each["node"])

    command = [*PEERFOLD, "endpoints", "site/web", "--log", cluster.address, "--json", "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as following:
        try:
            told = (json.loads(line)["endpoints"] for line in following.stdout)
            assert next(told) == endpoints
            cluster.client.restart("site", "web", 2)
            after = next(each for each in told if each[2]["ready"] and each[2]["token"] != endpoints[2]["token"])
        finally:
            following.kill()
    assert answer_of(after.pop(2))[2] == "2/4" and after == endpoints[:2] + endpoints[3:]


def test_a_worker_that_names_another_waits_for_it_and_restarts_when_it_has_moved(cluster):
    for node in "n1", "n2":
        cluster.start(node, "--lease", "2m")
    cluster.wait_for_members("n1", "n2")
    app = server("app", "${{db.address}}:${{db.port.http}}", node="n2")
    cluster.freeze("n1")
    cluster.client.submit({"id": "shop", "tasks": [app, server("db", node="n1")]})
    waiting = wait_for_slot(cluster, "shop", lambda slot: slot["token"], "the app is claimed")
    assert "starts with token" not in cluster.said("n2")
    assert "waits for db/0" in cluster.peerfold("status", "shop").stdout
    cluster.thaw("n1")
    first, db = ready(cluster, "shop")
    assert first["token"] == waiting["token"] and answer_of(first)[2] == f"127.0.0.1:{db['ports']['http']}"

    psutil.Process(answer_of(db)[1]).kill()
    second = wait_for_slot(cluster, "shop", lambda slot: slot["ready"] and slot["token"] > first["token"], "it is back")
    assert answer_of(second)[2] == f"127.0.0.1:{ready(cluster, 'shop')[1]['ports']['http']}"
    assert second["crashes"] == 0
    assert "it names ${{db.port.http}}, which has changed" in cluster.peerfold("why", "shop/app/0").stdout


def test_a_worker_is_ready_only_once_its_check_passes_and_is_replaced_when_it_keeps_failing(cluster):
    def asked():
        return len((cluster.folder / "requests").read_text().split()) if (cluster.folder / "requests").exists() else 0

    cluster.join("n1")
    (status := cluster.folder / "status").write_text("503")
    job = {"id": "site", "ready_after": "1ms", "tasks": [server(check={"http": "/health", **QUICK})]}
    cluster.client.submit(job | {"restart_delay": "10ms"})
    wait_until(lambda: asked() > 6, "it has been asked more often than it may fail")
    [warming] = cluster.client.slots("site")["slots"]
    assert (warming["state"], warming["crashes"]) == ("starting", 0)

    status.write_text("302")
    assert ready(cluster, "site")[0]["token"] == warming["token"]
    offset, probes = cluster.client.replica().offset, asked()
    wait_until(lambda: asked() > probes + 10, "ten more probes have passed")
    assert {step.command.name for step in peerfold.replay(cluster.address) if step.entry.offset > offset} <= {
        "heartbeat"
    }
    assert set((cluster.folder / "requests").read_text().split()) == {"/health"}

    status.write_text("500")
    failed = wait_for_slot(cluster, "site", lambda slot: slot["crashes"] > 1, "it and its successor have failed")
    assert failed["ending"] == "failed its check 3 times in a row: GET /health answered 500" and not failed["ready"]
    assert "is no longer ready" in cluster.peerfold("why", "site/web/0").stdout
    assert failed["ending"] in cluster.peerfold("status", "site").stdout


FEEDER = """
import os, time

def run(ctx):
    while not os.path.exists(f"hang-{ctx.token}"):
        ctx.feed_watchdog()
        time.sleep(0.001)
    ctx.stopping.wait()
"""


@pytest.mark.slow
def test_a_watchdog_a_command_and_a_port_that_never_opens(cluster):
    (cluster.folder / "feeder.py").write_text(FEEDER)
    cluster.join("n1")
    slow = python("import os, time; os.path.exists('stuck-${{slot}}') and time.sleep(600)")
    tasks = {
        "fed": {"function": "feeder:run", "check": {"watchdog": True, "interval": "300ms", "failures": 8}},
        "asked": {"command": ["sleep", "600"], "check": {"command": slow, **QUICK, "timeout": "3s", "failures": 1}},
        "deaf": {"command": ["sleep", "600"], "ports": ["p"], "check": {"tcp": True, **QUICK}},
    }
    for name, task in tasks.items():
        times = {"restart_delay": "1h", "ready_timeout": "500ms" if name == "deaf" else "10m"}
        cluster.client.submit({"id": name, **times, "tasks": [{"name": "t", "peers": 1, **task}]})
    (cluster.folder / f"hang-{ready(cluster, 'fed')[0]['token']}").touch()
    ready(cluster, "asked")
    (cluster.folder / "stuck-0").touch()
    endings = [wait_for_slot(cluster, name, lambda slot: slot["crashes"], f"{name} fails")["ending"] for name in tasks]
    assert endings[:2] == [
        "failed its check 8 times in a row: its watchdog was not fed for 300ms",
        "failed its check: its command did not end in 3s",
    ]
    assert endings[2].endswith("failed: Connection refused")
    # The function has returned, and yet its slot has not finished.
    assert cluster.client.slots("fed")["state"] == "running"
    wait_until(lambda: not cluster.helper("n1", "warden").children(), "the command that hung is dead too")


def test_a_node_with_no_free_port_says_so(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        cluster.start("n1", "--port-range", f"{port}-{port}")
        cluster.client.submit({"id": "site", "restart_delay": "100ms", "tasks": [server()]})
        cluster.wait_to_say("n1", "cannot start: the node has too few free ports in its --port-range")
    assert ready(cluster, "site")[0]["ports"] == {"http": port}


def test_two_nodes_on_one_machine_never_promise_the_same_port():
    first, second = PortPool(range(19_990, 19_994)), PortPool(range(19_990, 19_994))
    mine = first.reserve(["a", "b", "c"])
    assert second.reserve(["a", "b"]) == ()
    theirs = second.reserve(["a"])
    assert {number for _, number in (*mine, *theirs)} == set(range(19_990, 19_994))
    first.free(mine)
    second.free(theirs + (more := second.reserve(["x", "y", "z"])))
    assert len(more) == 3


def test_a_port_on_which_a_closed_connection_lingers_is_still_to_be_had():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        port = listener.getsockname()[1]
        pool = PortPool(range(port, port + 1))
        assert pool.reserve(["a"]) == ()
        listener.accept()[0].close()
    pool.free(ports := pool.reserve(["a"]))
    assert ports == (("a", port),)


@pytest.mark.slow
def test_under_rules_1_a_placeholder_is_text_and_an_upgrade_restarts_nobody(tmp_path):
    with Cluster(tmp_path, tmp_path / "log.db", rules=1) as cluster:
        cluster.join("n1")
        program = python(
            "import sys, time; print(sys.argv[1:], flush=True); time.sleep(600)", "${{slot}}", "${{t.address}}"
        )
        cluster.client.submit(
            {"id": "old", "ready_after": "1ms", "tasks": [{"name": "t", "command": program, "peers": 2}]}
        )
        before = ready(cluster, "old")
        cluster.wait_to_say("n1", "['${{slot}}', '${{t.address}}']")
        cluster.client.upgrade()
        cluster.client.restart("old", "t", 1)
        cluster.wait_to_say("n1", f"['1', '{socket.gethostname()}']")
        assert ready(cluster, "old")[0] == before[0]


def redis(endpoint, command):
    with closing(socket.create_connection((endpoint["address"], endpoint["ports"]["redis"]), 30)) as line:
        line.sendall(f"{command}\r\n".encode())
        return line.recv(65536).decode()


@pytest.mark.slow
@needs("redis-server", "redis-cli")
def test_an_unmodified_redis_runs_with_a_port_and_a_check_and_comes_back_after_it_exits(cluster):
    def is_replicating(endpoints):
        return f"master_port:{endpoints[0]['ports']['redis']}\r" in redis(endpoints[1], "INFO replication")

    cluster.join("n1")
    cluster.peerfold("submit", EXAMPLES / "redis/redis.toml", "--wait-ready")
    first = ready(cluster, "cache")
    assert redis(first[0], "SET colour blue") == "+OK\r\n" and is_replicating(first)
    wait_until(lambda: "blue" in redis(first[1], "GET colour"), "the replica has the value")

    redis(first[0], "SHUTDOWN NOSAVE")
    wait_for_slot(cluster, "cache", lambda slot: slot["token"] != first[1]["token"], "the replica follows", index=1)
    assert redis((second := ready(cluster, "cache"))[0], "PING") == "+PONG\r\n" and is_replicating(second)
    assert cluster.client.slots("cache")["slots"][0]["ending"] == "exited with status 0"
