"""The commands that show one job. Its nodes are only described, so nothing runs."""

import json
import re
from pathlib import Path

import pytest

from support.cluster import cli, wait_until
from support.scenario import task

SERVICES = Path(__file__).parents[2] / "docs/services.md"


def claimed(cluster, *slots, job="kv", name="shard"):
    reports = [
        {"job": job, "task": name, "slot": slot, "address": "127.0.0.1", "ports": {"http": 24001 + slot}}
        for slot in slots
    ]
    token = cluster.append({"command": "claim", "node": "n1", "slots": reports})
    return [{"job": job, "task": name, "slot": slot, "token": token} for slot in slots]


def test_status_and_endpoints_show_each_slot(cluster):
    cluster.append({"command": "join", "node": "n1", "peers": 5})
    cluster.client.submit({"id": "kv", "tasks": [task("shard", peers=7, min_available=1, ports=["http"])]})
    first, second, third, fourth = claimed(cluster, 0, 1, 2, 3)
    cluster.append(
        {"command": "ready", "node": "n1", "slots": [first, third, fourth]},
        {
            "command": "release",
            "node": "n1",
            "slots": [third | {"exit": -9, "why": "did \x1b[2J"}, fourth | {"exit": 0}],
        },
    )
    summary, _, *rows = cluster.peerfold("status", "kv").stdout.splitlines()
    assert summary.startswith("kv running: 7 slots, 1 finished, 5 not ready; 1 shard unplaced; 1 slot crashed")
    states = ["ready", "starting", "backing-off", "finished", "unclaimed", "unclaimed", "unplaced"]
    assert [row.split()[1] for row in rows] == states and rows[2].endswith("did \\x1b[2J")

    [shown] = re.findall(r'^{"endpoints": \[(.*)\]}$', SERVICES.read_text(), re.MULTILINE)
    endpoints = json.loads(cluster.peerfold("endpoints", "kv", "--json").stdout)["endpoints"]
    assert endpoints[0] == json.loads(shown) | {"token": first["token"]}
    assert endpoints[-1] == {
        "task": "shard",
        "slot": 6,
        "node": None,
        "token": None,
        "ready": False,
        "address": None,
        "ports": {},
    }
    assert "http=24002" in cluster.peerfold("endpoints", "kv/shard", "--at", second["token"]).stdout
    assert "did you mean 'shard'" in cluster.peerfold("endpoints", "kv/shrad", status=1).stderr
    assert "1 shard unplaced, and no room is idle" in cluster.peerfold("explain", "kv").stdout


@pytest.mark.parametrize("suffix", ["toml", "json"])
def test_what_inspect_prints_is_the_same_job_again(cluster, suffix):
    odd = {
        "text": 'a "b"\n\x1b[2J\x9b\u202e\u00e9',
        "numbers": [1, 2.5, 1e100],
        "flag": "no",
        "in": {"a b": [{"c": True}]},
    }
    web = task("web", params=odd, env={"V": "1.10"}, ports=["http"], check={"http": "/", "interval": "1500ms"})
    web |= {"resources": {"cpu": "250m", "memory": "1500Mi"}, "memory_limit": "2Gi", "peers": 3, "min_available": 2}
    revision = cluster.client.submit({"id": "kv", "canary": 1, "ready_after": "off", "tasks": [web]})["revision"]
    cluster.client.configure({"placement": "tightly-pack"})
    printed = cluster.peerfold("inspect", "kv", *["--json"] * (suffix == "json")).stdout
    assert printed.replace("\n", "").isprintable()
    (path := cluster.folder / f"again.{suffix}").write_text(printed)
    assert f"kv unchanged, at revision {revision}" in cluster.peerfold("submit", path).stdout


def test_a_job_that_toml_cannot_hold_is_to_be_had_as_json(cluster):
    cluster.client.submit({"id": "kv", "tasks": [task(params={"nothing": None})]})
    assert "add --json" in cluster.peerfold("inspect", "kv", status=1).stderr


@pytest.mark.slow
def test_plan_history_and_rollback_name_fields_and_revisions(cluster):
    cluster.append({"command": "join", "node": "n1", "peers": 8})
    first = cluster.client.submit({"id": "kv", "tasks": [task(peers=3, env={"V": "1"})]})["revision"]
    update = {"id": "kv", "canary": 1, "tasks": [task(peers=3, env={"V": "2", "P": "${{prot.http}}"})]}
    (path := cluster.folder / "next.json").write_text(json.dumps(update))
    planned = cluster.peerfold("plan", path)
    rows = {row[0]: row[1:] for row in map(re.compile(r"\s{2,}").split, planned.stdout.splitlines())}
    assert (rows["tasks.t.env.V"], rows["canary"]) == (['"1"', '"2"'], ["(not set)", "1"])
    assert "2 more slots would wait for `peerfold promote`" in planned.stdout
    assert "has ${{prot.http}}, which means nothing here" in planned.stderr

    cluster.peerfold("submit", path, "--reason", "a new release")
    cluster.peerfold("scale", "kv/t", 4)
    rows = cluster.peerfold("history", "kv").stdout.splitlines()[1:]
    assert len(rows) == 3 and rows[1].endswith("a new release") and "tasks.t.peers = 4" in rows[2]
    assert 'V = "1"' in (old := cluster.peerfold("inspect", "kv", "--revision", first).stdout)
    assert f"it keeps {first}, " in cluster.peerfold("inspect", "kv", "--revision", 99, status=1).stderr
    cluster.peerfold("rollback", "kv", "--to", first)
    assert cluster.peerfold("inspect", "kv").stdout == old


def test_status_counts_the_nodes_that_lack_a_per_node_worker(cluster):
    cluster.append({"command": "join", "node": "n1", "peers": 1})
    cluster.client.submit({"id": "db", "tasks": [task(peers=1, node="n1")]})
    cluster.append({"command": "join", "node": "n2", "peers": 1})
    cluster.client.submit({"id": "agent", "tasks": [task(per_node=True)]})
    assert "no room on 1 node" in cluster.peerfold("status", "agent").stdout


def test_waiting_for_an_update_ends_when_it_is_reverted_though_a_shard_is_unplaced(cluster):
    def spec(version):
        shards = task("shard", peers=2, min_available=1, ports=["http"], env={"V": version})
        return {"id": "kv", "auto_revert": True, "ready_timeout": "1ms", "tasks": [shards]}

    cluster.append({"command": "join", "node": "n1", "peers": 1})
    cluster.client.submit(spec("1"))
    cluster.append({"command": "ready", "node": "n1", "slots": claimed(cluster, 0)})
    cluster.client.submit(spec("2"))
    wait_until(lambda: cluster.append({"command": "tick"}) and cluster.client.slots("kv")["reverted"], "it is reverted")
    assert "was still unplaced" in cluster.client.wait_ready("kv", 10)["reverted"]


@pytest.mark.parametrize("ports", ["20000", "9-8", "0-10", "1-65536", "a-b"])
def test_a_range_of_ports_that_is_none_is_a_mistake_of_usage(ports):
    assert "FIRST-LAST" in cli("node", "--log", "unused.db", "--port-range", ports, status=2).stderr
