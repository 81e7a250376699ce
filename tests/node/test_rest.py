"""Real nodes bring a cluster to rest."""

from itertools import takewhile

import peerfold

from support import unrest
from support.cluster import Cluster, wait_until


def test_one_node_ticks_until_the_work_is_done_without_waiting_for_a_heartbeat(tmp_path):
    with Cluster(tmp_path, tmp_path / "log.db", lease=3600) as cluster:
        cluster.join("n1", "n2")
        submitted = cluster.append(*unrest.JOINS, unrest.SUBMIT)
        wait_until(lambda: cluster.client.replica().at_rest, "the cluster is at rest")
        assert unrest.workers(cluster.client.replica()) == unrest.WORKERS
        cluster.stop("n1", "n2")

    later = list(peerfold.replay(cluster.address))[submitted + 1 :]
    ticks = list(takewhile(lambda step: step.command.name == "tick", later))
    assert len(ticks) > 1 and [step.replica.at_rest for step in ticks].index(True) == len(ticks) - 1
    assert [step.command.name for step in later[len(ticks) :]] == ["leave", "leave"]
