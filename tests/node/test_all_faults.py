"""One sharded job on a real broker, through every kind of fault in turn. It is upgraded after those of rules 1."""

import re
import shutil
import signal

import pytest

from peerfold.reactions.snapshots import SNAPSHOT_INTERVAL

from support.broker import Brokers, missing_tools
from support.cluster import BUGGY_RELEASE, Cluster, wait_until
from support.scenario import task
from support.serving import fetch
from support.slow_entries import keep_busy

SHARDS = 6


def append_a_drain_that_ends_a_job(cluster):
    """Moving `web` off its node leaves `batch` with only the slots that have finished."""

    def finish(node, slot):
        named = {"job": "batch", "task": "t", "slot": slot}
        token = cluster.append({"command": "claim", "node": node, "slots": [named]})
        cluster.append({"command": "release", "node": node, "slots": [named | {"token": token, "exit": 0}]})

    cluster.append(
        {"command": "join", "node": "a", "peers": 2, "tags": ["side"]},
        {"command": "submit", "job": {"id": "web", "tasks": [task(peers=1, tags=["side"])]}},
        {"command": "submit", "job": {"id": "batch", "tasks": [task(tags=["side"])]}},
        {"command": "join", "node": "b", "peers": 2, "tags": ["side"]},
    )
    finish("a", 0)
    finish("b", 1)
    cluster.append({"command": "drain", "node": "a"})
    assert cluster.client.status()["jobs"]["batch"]["state"] == "completed"
    cluster.append({"command": "kill", "job": "web"}, *({"command": "leave", "node": node} for node in "ab"))


@pytest.mark.slow
@pytest.mark.timeout(480)
@pytest.mark.skipif(missing_tools(), reason="a real Kafka broker needs Java 17+ and Maven")
def test_shards_have_one_owner_and_rising_tokens_through_it_all(tmp_path):
    (tmp_path / "kafka").mkdir()
    with Brokers(tmp_path / "kafka") as brokers, Cluster(tmp_path, brokers.new_address(), lease=6, rules=1) as cluster:
        partition = brokers.folder / f"data-1/{cluster.address.rpartition('/')[2]}-0"

        def start(*names):
            for name in names:
                cluster.start(name, "--metrics", "0", "--tag", "real", peers=SHARDS, program=BUGGY_RELEASE)

        start("n1", "n2")
        cluster.wait_for_members("n1", "n2")
        cluster.submit("crawl", SHARDS, task={"tags": ["real"]})
        owners = cluster.wait_for_owners("crawl", SHARDS)
        append_a_drain_that_ends_a_job(cluster)
        backup = shutil.copytree(partition, tmp_path / "backup")

        cluster.append({"command": "submit", "job": {"id": "poison", "tasks": [task()]}})
        cluster.wait_to_say("n1", "met a bug and was rejected")
        keep_busy(cluster, leases=1)
        cluster.peerfold("upgrade")
        cluster.append(*[{"command": "tick"}] * SNAPSHOT_INTERVAL)
        wait_until(lambda: "saved a snapshot" in cluster.said("n1") + cluster.said("n2"), "a snapshot is saved")
        assert cluster.owners("crawl") == owners

        start("n3")
        cluster.wait_to_say("n3", "joined at")
        cluster.nodes["n1"].kill()
        cluster.wait_for_owners("crawl", SHARDS, not_on=["n1"])
        cluster.pull_the_plug("n2")
        highest = max(each.token for each in cluster.wait_for_owners("crawl", SHARDS, not_on=["n1", "n2"]).values())

        url = re.search(r"http://127\.0\.0\.1:\d+/", cluster.said("n3"))[0]
        brokers.processes[1].send_signal(signal.SIGSTOP)
        wait_until(lambda: "peerfold_log_up 0.0" in fetch(f"{url}metrics", timeout=2)[1], "the outage shows")
        assert "the log does not answer" in fetch(f"{url}healthz", timeout=2)[1]

        # The broker's disk is lost. The backup has the log's topic as it was, and the snapshots are newer.
        cluster.reconnect()
        brokers.kill(1)
        shutil.rmtree(partition)
        shutil.copytree(backup, partition)
        brokers.start(1)
        assert cluster.nodes["n3"].wait(120) == 1
        start("n3")
        assert cluster.nodes["n3"].wait(60) == 1
        assert "node n3 had seen it up to offset" in cluster.said("n3")
        assert "`peerfold recover`" in cluster.peerfold("status", status=1).stderr

        cluster.peerfold("recover")
        start("n1", "n3")
        assert min(each.token for each in cluster.wait_for_owners("crawl", SHARDS).values()) > highest
        cluster.peerfold("upgrade")  # once more, since the backup is from before the first
        cluster.peerfold("verify")
