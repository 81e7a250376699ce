"""One owner per slot, with real processes, judged by what the workers record."""

import json
import signal
import subprocess
import time

import psutil
import pytest

from support.cluster import cli, is_alive, wait_until


def on(owners, *nodes):
    return {slot: owner for slot, owner in owners.items() if owner.node in nodes}


def test_shards_survive_a_killed_node_and_a_frozen_one(cluster_on_each_log):
    cluster = cluster_on_each_log
    cluster.join("n1", "n2", "n3", "n4")
    cluster.submit("crawl", 8)
    first = cluster.wait_for_owners("crawl", 8)
    assert len(on(first, "n1", "n2")) == 4

    cluster.pull_the_plug("n1")
    cluster.freeze("n2")
    second = cluster.wait_for_owners("crawl", 8, not_on=("n1", "n2"))
    assert on(first, "n3", "n4").items() <= second.items(), "untouched workers keep their processes"
    assert all(second[slot].token > owner.token for slot, owner in on(first, "n1", "n2").items())

    cluster.thaw("n2")
    cluster.wait_for_members("n2")
    cluster.wait_for_beats(2)
    assert cluster.owners("crawl") == second, "a node that comes back revives nothing"
    assert len(cluster.starts()) == 12
    cluster.client.wait_ready("crawl", 60)  # the last change that is to come
    status = json.loads(cli("status", "--json", "--log", cluster.address).stdout)
    assert json.loads(cli("replay", cluster.address, "--json").stdout)["digest"] == status["digest"]
    cli("verify", cluster.address)


def test_sigterm_hands_the_slots_over_without_an_eviction(cluster_on_each_log):
    cluster = cluster_on_each_log
    cluster.join("n1", "n2")
    cluster.submit("crawl", 4, "slow-to-stop")
    cluster.wait_for_owners("crawl", 4)
    cluster.nodes["n1"].terminate()
    assert cluster.nodes["n1"].wait(30) == 0
    assert "n1" not in cluster.client.status()["nodes"]
    cluster.wait_for_owners("crawl", 4, not_on=["n1"])
    assert cluster.evictions() == []


def test_a_second_node_of_the_same_name_waits_says_why_and_takes_over(cluster):
    cluster.join("n1")
    cluster.submit("crawl", 2)
    first, original = cluster.wait_for_owners("crawl", 2), cluster.nodes["n1"]
    cluster.start("n1")
    cluster.wait_to_say("n1", "waiting to join: a node named n1 has been a member since offset 1")
    cluster.wait_for_beats(6)
    assert cluster.owners("crawl") == first
    original.kill()
    wait_until(lambda: len(cluster.starts()) == 4, "the namesake runs both shards")


def test_a_slot_that_is_moved_again_and_again_while_it_stops_has_one_owner(cluster):
    """The first job holds two peers, so the second has the one peer that each newcomer leaves it."""
    cluster.join("n3", peers=2)
    cluster.submit("shard", 1, "stubborn", grace="3s")
    [first] = cluster.wait_for_owners("shard", 1).values()
    cluster.join("n5", peers=1)

    def push_off(node, peers):
        cluster.submit(f"on-{node}", peers, task={"node": node})
        return cluster.client.status()["jobs"]["shard"]["tasks"]["t"][0]["peer"].partition("/")[0]

    assert push_off("n3", 2) == "n5"
    cluster.client.kill("on-n3")
    assert push_off("n5", 1) == "n3"
    cluster.join("n7", peers=1)
    assert push_off("n3", 2) == "n7"
    [last] = cluster.wait_for_owners("shard", 1, not_on=("n3", "n5")).values()
    assert not is_alive(first.pid)
    assert [record.pid for record in cluster.starts("shard") if is_alive(record.pid)] == [last.pid]


def test_a_new_worker_waits_for_the_one_whose_peer_it_takes(cluster):
    cluster.join("n1", peers=1)
    cluster.submit("old", 1, "slow-to-stop")
    cluster.wait_for_owners("old", 1)
    cluster.submit("new", 1)
    killed_at = time.monotonic()
    cluster.client.kill("old")
    assert cluster.wait_for_owners("new", 1)[0].time > killed_at + 1


def test_a_job_killed_and_submitted_again_gets_new_workers_once_the_old_are_dead(cluster):
    cluster.join("n1", "n2")
    cluster.submit("crawl", 3, "slow-to-stop")
    first = cluster.wait_for_owners("crawl", 3)
    cluster.client.kill("crawl")
    cluster.submit("crawl", 3)
    wait_until(lambda: len(cluster.starts()) == 6, "each shard has started again")
    assert not any(is_alive(owner.pid) for owner in first.values())


def test_a_frozen_machine_is_stopped_by_the_token_and_by_the_kernel(cluster):
    cluster.join("n1", "n2")
    cluster.submit("crawl", 2)
    [(slot, frozen)] = on(cluster.wait_for_owners("crawl", 2), "n1").items()
    for process in [cluster.nodes["n1"], cluster.helper("n1", "warden"), psutil.Process(frozen.pid)]:
        process.send_signal(signal.SIGSTOP)
    successor = cluster.wait_for_owners("crawl", 2, not_on=["n1"])[slot]
    assert not is_alive(frozen.pid), "the warden's timer has killed it, and its workers with it"
    assert successor.token > frozen.token, "so a store that keeps the highest token would refuse a late write"
    cluster.thaw("n1")
    cluster.wait_for_members("n1")
    cluster.submit("after", 1, task={"node": "n1"})
    cluster.wait_for_owners("after", 1)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_node_replaces_its_warden_and_cleans_up_after_it(cluster, fault):
    cluster.join("n1")
    cluster.submit("crawl", 2, "child", "daemon", max_restarts=0)
    first = cluster.wait_for_owners("crawl", 2)
    cluster.helper("n1", "warden").send_signal(fault)
    wait_until(lambda: len(cluster.starts()) == 4, "both shards have started again")
    assert not any(is_alive(pid) for owner in first.values() for pid in [owner.pid, *owner.children])
    assert cluster.client.status()["jobs"]["crawl"]["state"] == "running", "it was no crash of theirs"
    assert cluster.evictions() == []


def test_workers_and_their_children_die_with_a_node_and_warden_killed_together(cluster):
    cluster.join("n1")
    cluster.submit("crawl", 1, "child", "stubborn")
    [owner] = cluster.wait_for_owners("crawl", 1).values()
    cluster.pull_the_plug("n1")
    wait_until(lambda: not any(map(is_alive, [owner.pid, *owner.children])), "the worker and its child are dead")


def test_whole_trees_die_across_a_nodes_restart_and_no_bystander_does(cluster):
    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            cluster.start("n1", "--data-dir", "data")
            cluster.submit("crawl", 3, "daemon", "stubborn", grace="200ms")
            cluster.wait_for_owners("crawl", 3)
            cluster.nodes["n1"].kill()
            # peerfold saves no process ids, so a stale one has nothing to mislead.
            (folder := cluster.folder / "data/workers/crawl/t").mkdir(parents=True, exist_ok=True)
            (folder / "0.pid").write_text(str(bystander.pid))
            cluster.start("n1", "--data-dir", "data")
            wait_until(lambda: len(cluster.starts()) == 6, "the shards run again")
            cluster.client.kill("crawl")
            wait_until(lambda: not cluster.client.replica().claims, "the log says that all have stopped")
            assert not any(is_alive(pid) for record in cluster.starts() for pid in [record.pid, *record.children])
            assert bystander.poll() is None
        finally:
            bystander.kill()


@pytest.mark.parametrize("names", [("n1", "n2"), ("m1", "m2")], ids=["same names", "new names"])
def test_a_cluster_whose_nodes_all_died_needs_none_of_them_to_start_again(cluster, names):
    cluster.join("n1", "n2")
    cluster.submit("history", 1)
    cluster.submit("crawl", 4)
    cluster.wait_for_owners("history", 1)
    cluster.client.kill("history")
    first = cluster.wait_for_owners("crawl", 4)
    for name in cluster.nodes:
        cluster.pull_the_plug(name)
    for name in names:
        cluster.start(name)
    wait_until(lambda: len(cluster.starts("crawl")) == 8, "all four shards have started again")
    assert not any(is_alive(owner.pid) for owner in first.values())
    assert len(cluster.starts("history")) == 1, "replaying starts nothing that has ended"
