"""examples/gpu_pool, on real nodes, judged by what its workers print."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from peerfold import replay

from support.cluster import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/gpu_pool"


@pytest.mark.slow
def test_a_reservation_takes_back_lent_capacity_on_time(cluster):
    peerfold = cluster.peerfold

    def events():
        found = re.findall(r"^([\d.]+) (\w+) (takes|leaves) (\S+)$", cluster.said("g1") + cluster.said("g2"), re.M)
        return sorted((float(time), *rest) for time, *rest in found)

    def holders():
        """Raises if a GPU was ever taken before it was left."""
        held = {}
        for _, job, verb, gpu in events():
            assert held.pop(gpu, None) == (job if verb == "leaves" else None)
            held |= {gpu: job} if verb == "takes" else {}
        return Counter(held.values())

    shutil.copytree(EXAMPLE, cluster.folder, dirs_exist_ok=True)
    for node in "g1", "g2":
        cluster.start(node, "--resource", "gpu=4")
    assert "root.platform" in peerfold("configure", "queues.toml").stdout
    cluster.wait_for_members("g1", "g2")
    for job in "pretrain", "sweep", "nightly":
        cluster.client.submit(cluster.folder / f"{job}.toml")
    lent = {"pretrain": 2, "sweep": 4, "nightly": 2}
    wait_until(lambda: holders() == lent, "two teams have borrowed the whole pool")

    [[start, _, _]] = json.loads(peerfold("reserve", "launch.toml", "--json").stdout)["plan"]
    assert cluster.client.submit(cluster.folder / "demo.toml")["state"] == "waiting"
    wait_until(lambda: holders() == {"pretrain": 2, "nightly": 2, "demo": 4}, "the reservation's job has its GPUs")
    assert min(time for time, _, verb, _ in events() if verb == "leaves") >= start / 1000
    assert cluster.client.replica().jobs["demo"].version == first_entry_from(cluster, start)

    assert re.search(r"root.research +sweep +last preempted by demo", peerfold("queues").stdout)
    assert re.search(r"launch +active .* 4 gpu, 4 peers", peerfold("reservations").stdout)
    cluster.client.kill("demo")
    wait_until(lambda: holders() == lent, "the victim is back")
    peerfold("unreserve", "launch")
    assert "there is no reservation launch" in peerfold("reserve", "launch.toml", "--update", status=1).stderr


def first_entry_from(cluster, time):

    return next(step.entry.offset for step in replay(cluster.address) if step.entry.time >= time)
