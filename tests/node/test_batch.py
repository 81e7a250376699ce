"""Arrays and schedules on real nodes, judged by what the workers record."""

import json
import shlex
import shutil
import sys
import time
import tomllib
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from peerfold import replay
from peerfold.replica.language.commands import Join

from support.cluster import WITNESS, is_alive, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/sweep"


def witnessed(cluster, *command):
    return [sys.executable, "-I", "-S", str(WITNESS.with_name("item_witness.py")), str(cluster.folder), *command]


def lines_of(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def runs_by_item(cluster):
    """Raises if an item ever had two live workers, or a token that did not rise."""
    runs = {}
    for run in (SimpleNamespace(**json.loads(line)) for line in lines_of(cluster.folder / "items.jsonl")):
        earlier = runs.setdefault(run.item, [])
        assert not run.overlap, f"two live workers: {run}"
        assert not earlier or run.token > earlier[-1].token, f"a token did not rise: {run}"
        earlier.append(run)
    return runs


def test_items_are_retried_after_their_back_off_and_only_failures_are_logged(cluster):
    script = """
        echo "item $PEERFOLD_ITEM begins"
        case $PEERFOLD_ITEM in
            2) printf 'no such input' >&2; exit 3;;
            4) mkdir tried 2> /dev/null && exit 1;;
        esac
        echo done
    """
    cluster.join("n1", peers=3)
    task = {"name": "t", "command": witnessed(cluster, "sh", "-c", script), "items": 6}
    cluster.client.submit({"id": "job", "max_restarts": 1, "restart_delay": "500ms", "tasks": [task]})
    job, runs = cluster.client.wait("job", 60), runs_by_item(cluster)

    assert (job["state"], job["items"]["t"]["failed_items"], job["items"]["t"]["succeeded"]) == ("failed", "2", 5)
    assert {item: len(each) for item, each in runs.items()} == {0: 1, 1: 1, 2: 2, 3: 1, 4: 2, 5: 1}
    assert all(runs[item][1].time - runs[item][0].time >= 0.5 for item in (2, 4))

    told = [
        line.partition(" item ")[2].split(" in job/t/") for line in cluster.said("n1").splitlines() if "job/t/" in line
    ]
    endings = sorted((item, rest.partition(" ")[2]) for item, rest in told)
    assert endings == [("2", "exited with status 3"), ("2", "exited with status 3"), ("4", "exited with status 1")]

    failure = "item 2 begins\nno such input\npeerfold: exited with status 3\n"
    assert cluster.peerfold("logs", "job", "--item", 2).stdout == 2 * failure
    assert "name only the job" in cluster.peerfold("logs", "job/t/0", "--item", 2, status=2).stderr
    assert cluster.peerfold("logs", "job/t/0").stdout.startswith("[item 0] item 0 begins\n[item 0] done\n")


@pytest.mark.slow
def test_no_item_of_the_sweep_is_lost_or_has_two_workers_when_a_node_dies(cluster):
    shutil.copytree(EXAMPLE, cluster.folder, dirs_exist_ok=True)
    # Items that n1 starts once the trap is set never end, so its death is sure to cut two short.
    (python := cluster.folder / "python").write_text(
        f"""#!/bin/sh
        [ -e "trap-$PEERFOLD_NODE" ] && exec {shlex.join(witnessed(cluster, "sleep", "600"))}
        exec {shlex.join(witnessed(cluster, sys.executable))} "$@"
        """
    )
    python.chmod(0o700)
    job = tomllib.loads((EXAMPLE / "sweep.toml").read_text())
    job["tasks"][0]["python"] = str(python)

    def trapped():
        on_n1 = [runs[-1] for runs in runs_by_item(cluster).values() if runs[-1].node == "n1"]
        return [run for run in on_n1 if run.time > trap_is_set and is_alive(run.pid)]

    cluster.join("n1", "n2", peers=2)
    cluster.client.submit(job)
    wait_until(lambda: len(runs_by_item(cluster)) > 4, "the first items have succeeded")
    (cluster.folder / "trap-n1").touch()
    trap_is_set = time.monotonic()
    cut_short = wait_until(lambda: len(found := trapped()) == 2 and found, "both of n1's workers are trapped")
    cluster.pull_the_plug("n1")

    assert cluster.client.wait("sweep", 120)["state"] == "completed"
    runs = runs_by_item(cluster)
    assert sorted(int(path.stem) for path in cluster.folder.glob("results/*.json")) == sorted(runs) == [*range(24)]
    assert all([each.node for each in runs[run.item]] == ["n1", "n2"] for run in cut_short)
    assert cluster.evictions() == ["n1"]


@pytest.mark.slow
def test_each_due_time_starts_one_run_across_a_death_and_an_outage_makes_up_only_the_latest(cluster):
    period = 3

    def due_times():
        names = lines_of(cluster.folder / "runs")
        return [int(datetime.fromisoformat(name.partition("@")[2]).timestamp()) for name in names]

    cluster.join("n1", "n2")
    # On n2, so that no run dies with n1 and is started again.
    task = {"name": "t", "command": ["sh", "-c", 'echo "$PEERFOLD_JOB" >> runs'], "peers": 1, "node": "n2"}
    cluster.client.submit({"id": "tick", "schedule": f"*/{period} * * * * *", "on_overlap": "allow", "tasks": [task]})
    wait_until(due_times, "the first run has started")
    cluster.pull_the_plug("n1")
    wait_until(lambda: len(due_times()) >= 3 and cluster.evictions() == ["n1"], "two more have, and n1 is evicted")
    cluster.stop("n2")
    before = due_times()
    assert {later - earlier for earlier, later in pairwise(before)} == {period}

    last_due = cluster.client.replica().operations.schedules["tick"].last_due // 1000
    wait_until(lambda: time.time() > last_due + 2 * period, "two due times have passed with no node")
    cluster.join("n2")
    joined = next(step.entry.time for step in reversed([*replay(cluster.address)]) if isinstance(step.command, Join))
    made_up = wait_until(lambda: [due for due in due_times() if due > last_due], "a run has been made up")[0]
    assert made_up == joined // 1000 // period * period > last_due + period
    assert len(set(due_times())) == len(due_times())
