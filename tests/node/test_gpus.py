"""Resources and declared GPUs on real nodes."""

import json
import os
import sys
import time
from unittest.mock import patch

import pytest

from peerfold.node import hardware

from support.cluster import cli, is_alive, wait_until

pytestmark = pytest.mark.slow


def test_workers_see_their_devices_and_one_is_handed_on_only_after_its_holder_has_exited(cluster):
    cluster.env["CUDA_VISIBLE_DEVICES"] = "4,5,6"
    cluster.start("g1", peers=8)
    cluster.submit("pair", 1, "slow-to-stop", task={"resources": {"gpu": 2}})
    cluster.submit("halves", 2, task={"resources": {"gpu": 0.5}})
    cluster.submit("none", 1)
    seen = {
        job: [owner.gpus for owner in cluster.wait_for_owners(job, count).values()]
        for job, count in [("pair", 1), ("halves", 2), ("none", 1)]
    }
    assert seen == {"pair": ["4,5"], "halves": ["6", "6"], "none": [""]}

    cluster.submit("filler", 1, task={"resources": {"gpu": 1}})
    cluster.submit("next", 1, task={"resources": {"gpu": 1}})
    killed_at = time.monotonic()
    cluster.client.kill("pair")
    successor = cluster.wait_for_owners("next", 1)[0]
    assert (successor.gpus, successor.time > killed_at + 1) == ("5", True), "its peer was free all along, its GPU not"


def test_workers_of_a_fixed_size_learn_it_and_the_address_of_slot_0(cluster):
    cluster.start("n1", "--address", "first.example", peers=1)
    cluster.wait_for_members("n1")
    cluster.join("n2")
    script = "import os; print('env', *(os.environ.get('PEERFOLD_' + k) for k in ('TASK', 'SLOT', 'SIZE', 'LEADER')))"
    command = [sys.executable, "-c", script]
    tasks = [{"name": "gang", "command": command, "peers": 2}, {"name": "loose", "command": command, "max_peers": 2}]
    cluster.client.submit({"id": "job", "placement": "tightly-pack", "tasks": tasks})
    cluster.client.wait("job", 60)
    assert "env gang 1 2 first.example\n" in cluster.said("n2")
    assert "env loose 0 None None\n" in cluster.said("n2")


@pytest.mark.parametrize("fault", ["crash", "node"])
def test_a_job_can_restart_whole_and_then_no_old_worker_meets_a_new_one(cluster, fault):
    cluster.join("n1", "n2", "n3")
    cluster.submit("gang", 3, "slow-to-stop", restart="job", restart_delay="1ms", max_restarts=1)
    first, failed_at = cluster.wait_for_owners("gang", 3), time.monotonic()
    if fault == "crash":
        os.kill(first[1].pid, 9)
    else:
        cluster.nodes[first[1].node].terminate()
    wait_until(lambda: len(cluster.starts()) > 3, "a slot starts again")
    assert not any(is_alive(owner.pid) for owner in first.values())
    assert min(owner.time for owner in cluster.wait_for_owners("gang", 3).values()) > failed_at + 1
    assert len(cluster.starts()) == 6


def test_a_node_offers_what_it_finds_unless_told_otherwise(cluster):
    cluster.start("n1", "--resource", "memory=3Gi", "--resource", "licence=2", "--zone", "a", "--tag", "ssd")
    cluster.submit("job", 1, task={"resources": {"memory": "1536Mi"}})
    cluster.wait_for_owners("job", 1)
    node = json.loads(cli("nodes", "--json", "--log", cluster.address).stdout)["nodes"]["n1"]
    assert (node["zone"], node["tags"], node["resources"]["memory"], node["resources"]["licence"]) == (
        "a",
        ["ssd"],
        3072,
        2000,
    )
    assert 0 < node["resources"]["cpu"] <= os.cpu_count() * 1000
    row, average = (line.split() for line in cli("nodes", "--log", cluster.address).stdout.splitlines()[1:])
    assert (row[:6], average[:3]) == (["n1", "ready", "a", "1/4", "0%", "50%"], ["average", "0%", "50%"])


@pytest.mark.parametrize(
    ("option", "problem"), [("gpu", "NAME=VALUE"), ("gpu=1.5", "whole number of GPUs"), ("memory=64", "under 1Mi")]
)
def test_a_bad_resource_is_a_mistake_of_usage(tmp_path, option, problem):
    assert problem in cli("node", "--log", tmp_path / "log.db", "--resource", option, status=2).stderr


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/container\n",
            "sys/fs/cgroup/pod/cpu.max": "50000 100000\n",
            "sys/fs/cgroup/pod/memory.max": "max\n",
            "sys/fs/cgroup/pod/container/cpu.max": "max 100000\n",
            "sys/fs/cgroup/pod/container/memory.max": "268435456\n",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "268435456\n",
        },
    ],
    ids=["cgroups 2", "cgroups 1"],
)
def test_a_containers_limits_and_its_gpus_are_found(tmp_path, monkeypatch, files):
    lister = "#!/bin/sh\necho 'GPU 0: A (UUID: GPU-a)'; echo '  MIG 1g.5gb Device 0'; echo 'GPU 1: A (UUID: GPU-b)'\n"
    for name, text in {**files, "bin/nvidia-smi": lister}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert hardware.detect(tmp_path) == {"cpu": "500m", "memory": "256Mi", "gpu": "2"}


def test_a_node_whose_nvidia_smi_fails_repeats_what_that_said(cluster):
    (tool := cluster.folder / "nvidia-smi").write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n")
    tool.chmod(0o755)
    with patch.dict(os.environ, PATH=f"{cluster.folder}:{os.environ['PATH']}"):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        cluster.join("n1")
    assert "nvidia-smi failed: it exited with status 18: Driver/library version mismatch" in cluster.said("n1")
