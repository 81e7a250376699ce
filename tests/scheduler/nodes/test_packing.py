"""Placing by resources."""

import pytest

from support.scenario import Scenario, task


def cluster_with_caps(*caps, zones=None):
    """Nodes n0, n1 and so on, each with room for so many one-core workers."""
    cluster = Scenario()
    for number, cap in enumerate(caps):
        cluster.join(f"n{number}", 64, resources={"cpu": cap}, zone=zones and zones[number])
    return cluster


def workers(count, name="t", **resources):
    return task(name, peers=count, resources=resources or {"cpu": 1})


def gpus(cluster, job, name="t"):
    return [(each["peer"].partition("/")[0], each["gpus"]) for each in cluster.job(job)["tasks"][name]]


@pytest.mark.parametrize(
    ("placement", "caps", "count", "expected"),
    [
        ("tightly-pack", (2, 5, 3), 6, {"n0": 2, "n1": 4}),
        ("distribute-evenly", (1, 5, 3), 6, {"n0": 1, "n1": 3, "n2": 2}),
        ("minimal-fragmentation", (9, 3, 4), 3, {"n1": 3}),
        ("minimal-fragmentation", (2, 7, 4, 9), 12, {"n3": 9, "n2": 3}),
        ("minimal-fragmentation", (3, 3, 20), 5, {"n0": 3, "n1": 2}),
    ],
)
def test_strategies(placement, caps, count, expected):
    cluster = cluster_with_caps(*caps)
    cluster.submit("job", workers(count), placement=placement)
    assert cluster.nodes("job") == expected


def test_the_driver_takes_the_first_node_that_leaves_room_for_the_executors():
    cluster = cluster_with_caps(4, 5)
    cluster.submit("job", workers(1, "driver"), workers(2, "executor", cpu=4), placement="tightly-pack")
    assert (cluster.nodes("job", "driver"), cluster.nodes("job", "executor")) == ({"n1": 1}, {"n0": 1, "n1": 1})


def test_a_job_is_placed_whole_or_not_at_all():
    cluster = cluster_with_caps(3, 3)
    cluster.submit("job", workers(1, "driver"), workers(6, "executor"), placement="tightly-pack")
    assert cluster.counts("job") == [0, 0]
    assert cluster.replica.to_dict()["efficiency"]["cpu"] == 0


@pytest.mark.parametrize(
    ("placement", "count", "expected"),
    [
        ("single-az-tightly-pack", 4, {"n1": 2, "n3": 2}),
        ("single-az-minimal-fragmentation", 5, {"n0": 5}),
        ("single-az-tightly-pack", 13, {}),
        ("az-aware-tightly-pack", 13, {"n0": 6, "n1": 2, "n2": 5}),
    ],
)
def test_zoned_strategies_take_the_zone_that_they_fill_best(placement, count, expected):
    cluster = cluster_with_caps(6, 2, 6, 2, zones="abab")
    cluster.submit("job", workers(count), placement=placement)
    assert cluster.nodes("job") == expected


def test_a_single_zone_job_grows_and_mends_in_its_zone_or_moves_whole():
    cluster = cluster_with_caps(2, 2, 9, zones="aab")
    cluster.submit("job", task(min_peers=3, resources={"cpu": 1}), placement="single-az-tightly-pack")
    assert cluster.nodes("job") == {"n0": 2, "n1": 2}
    cluster.leave("n1")
    assert cluster.nodes("job") == {"n2": 9}


def test_any_named_resource_limits_a_node():
    cluster = Scenario()
    cluster.join("n1", 8, resources={"licence": 2})
    cluster.join("n2", 8)
    cluster.submit("job", task(resources={"licence": 1}))
    assert cluster.nodes("job") == {"n1": 2}


def test_fractions_share_the_fullest_device_and_never_span_two():
    cluster = Scenario()
    cluster.join("g1", 8, resources={"gpu": 2})
    for job, fraction in ("a", 0.6), ("b", 0.7), ("c", 0.3), ("d", 0.6):
        cluster.submit(job, workers(1, gpu=fraction))
    assert [gpus(cluster, job) for job in "abc"] == [[("g1", [0])], [("g1", [1])], [("g1", [1])]]
    assert cluster.job("d")["reason"].endswith("1 node: 1 has no GPU with 0.6 free")


def test_a_worker_keeps_its_devices_while_others_come_and_go():
    cluster = Scenario()
    cluster.join("g1", 8, resources={"gpu": 8})
    cluster.submit("first", workers(1, gpu=2))
    cluster.submit("second", workers(1, gpu=4))
    cluster.do("kill", job="first")
    cluster.submit("third", workers(1, gpu=4))
    assert (gpus(cluster, "second"), gpus(cluster, "third")) == ([("g1", [2, 3, 4, 5])], [("g1", [0, 1, 6, 7])])


def test_a_colocated_set_deals_out_whole_gpus_or_shares_one():
    cluster = Scenario()
    cluster.join("g1", 8, resources={"gpu": 4})
    cluster.submit("whole", workers(1, "a", gpu=2), workers(1, "b", gpu=1), task_scheduler="colocated")
    cluster.submit("parts", workers(1, "a", gpu=0.5), workers(1, "b", gpu=0.25), task_scheduler="colocated")
    assert [gpus(cluster, job, name)[0][1] for job in ("whole", "parts") for name in "ab"] == [[0, 1], [2], [3], [3]]


def test_least_stranding_keeps_the_cpu_that_a_gpu_needs():
    cluster = Scenario()
    cluster.join("tight", 8, resources={"cpu": 8, "gpu": 2})
    cluster.join("roomy", 8, resources={"cpu": 32, "gpu": 1})
    cluster.submit("seen", task(peers=99, resources={"cpu": 4, "gpu": 1}))
    cluster.submit("cpu-only", workers(1, cpu=6), placement="least-stranding")
    assert cluster.nodes("cpu-only") == {"roomy": 1}


def test_least_stranding_passes_over_the_fullest_device_to_leave_a_usable_rest():
    cluster = Scenario()
    cluster.join("g1", 8, resources={"gpu": 2})
    cluster.submit("seen", task(peers=99, resources={"gpu": 0.5}))
    cluster.submit("half", workers(1, gpu=0.5))
    cluster.submit("small", workers(1, gpu=0.3), placement="least-stranding")
    assert gpus(cluster, "small") == [("g1", [1])], "0.5 and 0.7 are left, where 0.2 would have been useless"


def test_efficiency_per_node_and_averaged():
    cluster = Scenario()
    cluster.join("g1", 8, resources={"cpu": 4, "memory": "8Gi", "gpu": 2})
    cluster.join("c1", 8, resources={"cpu": 10, "memory": "10Gi"})
    cluster.submit("a", task(peers=1, resources={"cpu": 1, "memory": "4Gi", "gpu": 1.0}))
    cluster.submit("b", task(peers=1, node="c1", resources={"cpu": 9, "memory": "1Gi"}))
    view = cluster.replica.to_dict()
    assert view["nodes"]["c1"]["efficiency"] == {"cpu": 0.9, "memory": 0.1, "gpu": 0, "max": 0.9}
    assert view["efficiency"] == {"cpu": 0.575, "memory": 0.3, "gpu": 0.5, "max": 0.7}


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"peers": 1, "resources": {"memory": "32Gi"}},
         "no room now: needs 1 worker with 32Gi memory, room for 0; "
         "5 nodes: 3 lack tag a100, 2 have under 32Gi memory free"),
        ({"peers": 1, "resources": {"memory": "1Ti"}},
         "fits no node: needs 1 worker with 1Ti memory; 5 nodes: 3 lack tag a100, 2 have under 1Ti memory"),
        ({"peers": 9, "resources": {"memory": "16Gi"}},
         "too large for the cluster: needs 9 workers with 16Gi memory each, room for 2; "
         "5 nodes: 3 lack tag a100, 2 have room for 2 (limited by memory)"),
        ({"peers": 1, "node": "n9"}, "fits no node: needs 1 worker on node n9; there is no node n9"),
    ],
)  # fmt: skip
def test_a_reason_counts_the_nodes_that_each_cause_rules_out(asked, reason):
    cluster = Scenario()
    for number in range(5):
        cluster.join(f"n{number}", 8, *["a100"] * (number < 2), resources={"memory": "64Gi"})
    cluster.submit("running", task(peers=2, tags=["a100"], resources={"memory": "48Gi"}))
    cluster.submit("waiting", task(tags=["a100"], **asked))
    assert cluster.job("waiting")["reason"] == reason


@pytest.mark.parametrize("placement", ["spread", "tightly-pack", "least-stranding"])
def test_an_earlier_task_leaves_the_room_that_a_later_one_alone_can_use(placement):
    cluster = Scenario()
    cluster.join("with-gpu", 8, resources={"cpu": 8, "gpu": 1})
    cluster.join("plain", 8, resources={"cpu": 16})
    cluster.submit("job", workers(2, "prepare", cpu=8), workers(1, "train", cpu=8, gpu=1), placement=placement)
    assert (cluster.nodes("job", "prepare"), cluster.nodes("job", "train")) == ({"plain": 2}, {"with-gpu": 1})
