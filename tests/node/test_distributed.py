"""Distributed tasks on real nodes, and the examples with real PyTorch and Dask, judged by what the workers record."""

import json
import re
import shutil
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import pytest

from support.cluster import cli, is_alive, wait_until
from support.services import python
from support.training import PATH, needs_training_software

EXAMPLES = Path(__file__).parents[2] / "examples"
RECORD = "import json, os; json.dump(dict(os.environ), open(f\"rank{os.environ['RANK']}.json\", 'w'))"
ON_ANOTHER_MACHINE = [
    sys.executable,
    "-P",
    "-c",
    "import runpy, socket; socket.gethostname = lambda: 'far'; runpy.run_module('peerfold', run_name='__main__')",
]


def start_example(cluster, name, *nodes, peers):
    """By the commands on its page."""
    shutil.copytree(EXAMPLES / name, cluster.folder, dirs_exist_ok=True)
    cluster.env |= {"PATH": PATH, "DASK_TEMPORARY_DIRECTORY": str(cluster.folder)}
    cluster.env["RES_OPTIONS"] = "attempts:0"  # PyTorch would ask DNS for the name of ::ffff:127.0.0.1
    cluster.join(*nodes, peers=peers)
    [script] = re.findall(r"```sh\n(.*?)```", (cluster.folder / "README.md").read_text(), re.DOTALL)
    cli(script, program=["bash", "-ec"], cwd=cluster.folder, env={"PATH": PATH, "PEERFOLD_LOG": cluster.address})


def workers(cluster, job, task):
    """The processes, by slot."""
    wardens = [cluster.helper(name, "warden") for name, node in cluster.nodes.items() if node.poll() is None]
    found = [(process.environ(), process) for warden in wardens for process in warden.children()]
    mine = [(env, process) for env, process in found if env.get("PEERFOLD_JOB") == job]
    return {int(env["PEERFOLD_SLOT"]): process for env, process in mine if env["PEERFOLD_TASK"] == task}


def listens_only_on_loopback(*processes):
    listening = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    return listening and all(ip_address(each.laddr.ip).is_loopback for each in listening)


def printed(cluster, job, pattern):
    """Also by workers whose node has died."""
    files = [path for path in (cluster.folder / "state").rglob("*") if job in path.parts and path.is_file()]
    found = []
    for path in files:
        with suppress(FileNotFoundError):  # a new worker's node has just renamed it, and the next call finds that
            found += re.findall(pattern, path.read_text())
    return sorted(found)


def test_ranks_that_exit_at_once_are_all_told_of_the_same_master_and_each_of_its_own_gpu(cluster):
    cluster.env |= {"CUDA_VISIBLE_DEVICES": "4,5", "RANK": "99"}
    cluster.join("n1", "n2")
    task = {"name": "t", "command": python(RECORD), "peers": 4, "distributed": True, "resources": {"gpu": 1}}
    cluster.client.submit({"id": "job", "tasks": [task]})
    assert cluster.client.wait("job", 60)["state"] == "completed"
    told = [json.loads((cluster.folder / f"rank{rank}.json").read_text()) for rank in range(4)]
    groups = {(env["WORLD_SIZE"], env["MASTER_ADDR"], env["MASTER_PORT"]) for env in told}
    assert groups == {("4", "127.0.0.1", told[0]["PEERFOLD_PORT_MASTER"])}
    gpus = [(env["PEERFOLD_NODE"], env["CUDA_VISIBLE_DEVICES"].split(",")[int(env["LOCAL_RANK"])]) for env in told]
    assert sorted(gpus) == [("n1", "4"), ("n1", "5"), ("n2", "4"), ("n2", "5")]


def test_a_rank_that_could_not_reach_rank_0_is_not_started_and_its_output_says_why(cluster):
    cluster.start("n1", peers=1)
    cluster.start("n2", peers=1, program=ON_ANOTHER_MACHINE)
    task = {"name": "t", "command": python(RECORD), "peers": 2, "distributed": True}
    cluster.client.submit({"id": "job", "max_restarts": 0, "tasks": [task]})
    assert cluster.client.wait("job", 60)["state"] == "failed"
    assert printed(cluster, "job", "rank 0 is on another machine, .* start every node with an --address")
    assert not (cluster.folder / "rank1.json").exists()


@pytest.mark.slow
@needs_training_software
def test_two_pytorch_jobs_train_at_once_and_one_resumes_after_its_node_dies(cluster):
    start_example(cluster, "pytorch", "n1", "n2", "n3", "n4", "n5", peers=1)
    frozen = {}

    def both_are_under_way():
        """Each is frozen at its first checkpoint, so that neither is done before the other has begun."""
        for job in {"twin", "fit"} - frozen.keys():
            if (cluster.folder / f"{job}.pt").exists():
                frozen[job] = workers(cluster, job, "train")
                frozen[job][0].suspend()
        return len(frozen) == 2

    wait_until(both_are_under_way, "both jobs have a checkpoint", 120)
    assert listens_only_on_loopback(*frozen["twin"].values(), *frozen["fit"].values())
    assert len({ranks[1].environ()["MASTER_PORT"] for ranks in frozen.values()}) == 2
    cluster.pull_the_plug(frozen["fit"][0].environ()["PEERFOLD_NODE"])
    frozen["twin"][0].resume()

    wait_until(lambda: len(printed(cluster, "fit", "starts at")) > 2, "a rank has started again", 120)
    assert not any(is_alive(process.pid) for process in frozen["fit"].values())
    assert [cluster.client.wait(job, 120)["state"] for job in frozen] == ["completed"] * 2
    starts = r"rank (\d) of 2 starts at step (\d+)"
    assert printed(cluster, "twin", starts) == [("0", "0"), ("1", "0")]
    [_, (_, step), *_] = resumed = printed(cluster, "fit", starts)
    assert resumed == [("0", "0"), ("0", step), ("1", "0"), ("1", step)] and 0 < int(step) < 150
    weights = [each for job in frozen for each in printed(cluster, job, r"ends with weights of (\S+)")]
    assert len(weights) == 4 and len(set(weights)) == 1


@pytest.mark.slow
@needs_training_software
def test_dask_workers_come_and_go_find_their_scheduler_and_end_with_the_driver(cluster):
    def counted_by(slot):
        return printed(cluster, "primes", rf"worker {slot} has counted from (\d+)")

    start_example(cluster, "dask", "n1", peers=3)
    wait_until(lambda: counted_by(0), "the first worker counts")
    # Frozen, the driver can't end the job, and the first worker leaves work for the second.
    driver, scheduler, first = (workers(cluster, "primes", task)[0] for task in ("driver", "scheduler", "worker"))
    driver.suspend()
    first.suspend()
    cluster.join("n2", peers=1)
    wait_until(lambda: counted_by(1), "a worker on the new node counts")
    second = workers(cluster, "primes", "worker")[1]
    assert listens_only_on_loopback(scheduler, first, second)

    first.resume()
    cluster.submit("urgent", 1)
    cluster.wait_for_owners("urgent", 1)
    assert [is_alive(first.pid), is_alive(second.pid)].count(True) == 1
    driver.resume()
    assert cluster.client.wait("primes", 60)["state"] == "completed"
    assert printed(cluster, "primes", r"there are (\d+) primes") == ["78498"]
    wait_until(lambda: not any(is_alive(each.pid) for each in (scheduler, first, second)), "the others have ended")
