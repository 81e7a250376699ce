"""Real nodes on three real brokers that fail."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

import peerfold
from peerfold.client import snapshots
from peerfold.log import kafka_network
from peerfold.log.address import open_log
from peerfold.log.protocol import Unavailable
from peerfold.replica.language.entry import pack

from support.cluster import Cluster, cli, is_alive, wait_until
from support.proxy import Proxy


@pytest.fixture
def proxy(three_brokers):
    with Proxy({ports["proxy"]: ports["behind_proxy"] for ports in three_brokers.ports.values()}) as started:
        yield started


def start_with_n3_behind_the_proxy(cluster, brokers):
    cluster.start("n3", address=f"kafka://{brokers.servers('proxy')}/{cluster.address.rpartition('/')[2]}")
    cluster.join("n1", "n2")
    cluster.wait_for_members("n3")
    cluster.submit("crawl", 6)
    owners = cluster.wait_for_owners("crawl", 6)
    return owners, {slot: owner for slot, owner in owners.items() if owner.node != "n3"}


def test_a_node_that_is_cut_off_loses_its_shards_and_comes_back_with_none(three_brokers, proxy, tmp_path):
    with Cluster(tmp_path, three_brokers.new_address(), lease=4) as cluster:
        settings = cli("doctor", "--log", cluster.address).stdout.splitlines()[1]
        assert settings.split()[:2] == ["settings", "ok"], "on three brokers, `init` makes three replicas"
        _, untouched = start_with_n3_behind_the_proxy(cluster, three_brokers)
        proxy.cut()
        moved = cluster.wait_for_owners("crawl", 6, not_on=["n3"])
        assert untouched.items() <= moved.items()
        proxy.restore()
        cluster.wait_to_say("n3", "node n3 was evicted")
        cluster.submit("after", 1, task={"node": "n3"})
        cluster.wait_for_owners("after", 1)
        assert cluster.owners("crawl") == moved


def test_a_node_that_can_append_but_not_read_stops_its_work_and_blocks_no_move(three_brokers, proxy, tmp_path):
    with Cluster(tmp_path, three_brokers.new_address(), lease=4) as cluster:
        _, untouched = start_with_n3_behind_the_proxy(cluster, three_brokers)
        proxy.stall_reads()
        cluster.submit("pushes", 4, task={"node": "n3"})
        assert untouched.items() <= cluster.wait_for_owners("crawl", 6, not_on=["n3"], timeout=40).items()
        proxy.restore()
        cluster.wait_for_owners("pushes", 4)


def test_a_node_whose_warden_is_killed_runs_its_shards_again(three_brokers, tmp_path):
    with Cluster(tmp_path, three_brokers.new_address(), lease=4) as cluster:
        cluster.join("n1", "n2")
        cluster.submit("crawl", 2, "daemon")
        first = cluster.wait_for_owners("crawl", 2)
        cluster.helper(first[0].node, "warden").kill()
        wait_until(lambda: len(cluster.starts()) == 3, "the shard has started again")
        second = cluster.wait_for_owners("crawl", 2)
        assert (second[0].node, second[1], cluster.evictions()) == (first[0].node, first[1], [])


def test_killing_the_leader_under_load_loses_nothing_acknowledged_and_no_worker(three_brokers, tmp_path):
    with Cluster(tmp_path, three_brokers.new_address(), lease=20) as cluster:
        cluster.join("n1", "n2")
        cluster.submit("crawl", 4)
        owners = cluster.wait_for_owners("crawl", 4)
        acknowledged, done = {}, threading.Event()

        def load():
            with closing(open_log(cluster.address)) as log:
                for number in range(100_000):
                    if done.wait(0.005):
                        return
                    with suppress(Unavailable):
                        acknowledged[log.append([pack({"command": "tick", "id": f"load-{number}"})])] = f"load-{number}"

        loader = threading.Thread(target=load)
        loader.start()
        try:
            wait_until(lambda: len(acknowledged) > 100, "the load is on")
            three_brokers.kill(leader := three_brokers.leader(cluster.address))
            before = len(acknowledged)
            wait_until(lambda: len(acknowledged) > before + 100, "a new leader takes the load")
        finally:
            done.set()
            loader.join()
        cluster.submit("after", 2)
        cluster.wait_for_owners("after", 2)
        assert acknowledged.items() <= {step.entry.offset: step.id for step in peerfold.replay(cluster.address)}.items()
        assert (cluster.owners("crawl"), cluster.evictions()) == (owners, [])
    three_brokers.start(leader)


def test_a_silent_broker_that_is_still_a_member_holds_up_no_client(three_brokers, monkeypatch):
    """Only clients find it silent, so the cluster never drops it. Each new client is made to begin with it."""
    with ExitStack() as stack:
        proxies = {
            broker: stack.enter_context(Proxy({ports["proxy"]: ports["behind_proxy"]}))
            for broker, ports in three_brokers.ports.items()
        }
        old = stack.enter_context(closing(open_log(address := three_brokers.new_address("proxy"))))
        old.create()
        silent = min(set(proxies) - {three_brokers.leader(address), three_brokers.leader(f"{address}.snapshots")})

        def silent_first(brokers):
            return sorted(brokers, key=lambda broker: broker.port != three_brokers.ports[silent]["proxy"])

        monkeypatch.setattr(kafka_network, "_last_good_first", silent_first)
        old.read(old.append([b"while all answer"]), 5)
        proxies[silent].cut()
        for log in old, stack.enter_context(closing(open_log(address))):
            assert log.inspect() == []
            assert log.read(offset := log.append([b"entry"]), 3)[0].data == b"entry"
            assert (log.bounds().stop, list(snapshots.stored(log))) == (offset + 1, [])
        another = stack.enter_context(closing(open_log(three_brokers.new_address("proxy"))))
        another.create()
        assert another.inspect() == []


def test_a_frozen_leader_costs_no_worker_and_is_left_once_it_is_replaced(three_brokers, tmp_path, monkeypatch):
    with Cluster(tmp_path, three_brokers.new_address(), lease=16) as cluster:
        cluster.join("n1", "n2", "n3")
        cluster.submit("crawl", 6)
        owners = cluster.wait_for_owners("crawl", 6)
        monkeypatch.setattr("peerfold.log.kafka_clients.TIMEOUT_MS", 60_000)  # so that no timeout helps this client
        with closing(open_log(cluster.address)) as log:
            log.read(log.append([b"before"]), 5)
            with three_brokers.frozen(three_brokers.leader(cluster.address)), ThreadPoolExecutor() as pool:
                lease_end = time.monotonic() + cluster.lease
                bounds, offset = pool.submit(log.bounds), log.append([b"meanwhile"])
                assert log.read(offset, 30)[0].data == b"meanwhile"
                assert bounds.result()
                assert time.monotonic() < lease_end
                assert "crawl" in cluster.peerfold("status").stdout
                wait_until(lambda: time.monotonic() > lease_end, "the leases from before have run out")
                assert (cluster.owners("crawl"), cluster.evictions()) == (owners, [])


def test_after_a_total_outage_nobody_is_evicted_and_workers_resume_where_they_were(three_brokers, tmp_path):
    with Cluster(tmp_path, three_brokers.new_address(), lease=6) as cluster:
        cluster.join("n1", "n2", "n3")
        cluster.submit("crawl", 6)
        cluster.submit("keeps", 3, on_disconnect="keep")
        first, kept = cluster.wait_for_owners("crawl", 6), cluster.wait_for_owners("keeps", 3)
        three_brokers.kill(*three_brokers.ids)
        down_at = time.monotonic()
        wait_until(lambda: not any(is_alive(owner.pid) for owner in first.values()), "the leases have lapsed")
        wait_until(lambda: time.monotonic() > down_at + 2 * cluster.lease, "two leases have passed")
        three_brokers.start(*three_brokers.ids)
        second = cluster.wait_for_owners("crawl", 6, timeout=120)
        cluster.wait_for_beats(6)
        assert {slot: owner.node for slot, owner in second.items()} == {
            slot: owner.node for slot, owner in first.items()
        }
        assert (cluster.owners("keeps"), cluster.evictions()) == (kept, [])
