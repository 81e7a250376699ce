"""The packing experiment of Weng et al. (USENIX ATC 2023) on Alibaba's 2023 GPU trace, through the reducer.

The trace is in github.com/alibaba/clusterdata, under cluster-trace-gpu-v2023/csv.
"""

import csv
import random
import statistics
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import Fold, Row, median_ms, task

from peerfold.scheduler.model.task import Placement

SEEDS = range(42, 52)
OFFERED = 1.3
TARGET = 95.4
"""The paper's own result, in percent. Best fit has 93.1 there."""


class Pod(NamedTuple):
    cpu: int
    memory: int
    gpu: int


class Run(NamedTuple):
    allocated: float
    submits: list[float]
    """Seconds each."""
    unhelpful: tuple[float, float]
    """The median ms of entries that can't help a waiting job: with those waiting, and without."""
    waiting: int


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def arrivals(folder: Path, seed: int, capacity: int) -> list[Pod]:
    """The trace's pods shuffled, then random copies of them, until they ask for 130% of the GPUs."""
    rows, draw = _rows(folder / "openb_pod_list_default.csv"), random.Random(seed)
    trace = [
        Pod(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"]) * int(row["gpu_milli"])) for row in rows
    ]
    pods = draw.sample(trace, len(trace))
    asked = sum(pod.gpu for pod in pods)
    while asked < OFFERED * capacity:
        pods.append(draw.choice(trace))
        asked += pods[-1].gpu
    return pods


def experiment(folder: Path, placement: Placement, seed: int) -> Run:
    """Pods never leave, so one that doesn't fit waits for ever, which is as good as being skipped."""
    fold = Fold()
    nodes = [row for row in _rows(folder / "openb_node_list_all_node.csv") if int(row["gpu"])]
    for node in nodes:
        offer = {"cpu": f"{node['cpu_milli']}m", "memory": f"{node['memory_mib']}Mi", "gpu": int(node["gpu"])}
        fold.do("join", node=node["sn"], peers=256, resources=offer)
    capacity, submits = 1000 * sum(int(node["gpu"]) for node in nodes), []
    for number, pod in enumerate(arrivals(folder, seed, capacity)):
        request = {"cpu": f"{pod.cpu}m", "memory": f"{pod.memory}Mi", "gpu": f"{pod.gpu}m"}
        job = {"id": f"pod-{number}", "placement": placement.value, "tasks": [task(peers=1, resources=request)]}
        submits.append(fold.do("submit", job=job))
    allocated = 100 * (1 - int(fold.replica.schedule.fleet.free["gpu"].sum()) / capacity)
    waiting = [job for job, scheduled in fold.replica.schedule.jobs.items() if scheduled.rank is None]
    unburdened = Fold(fold.replica)
    for job in waiting:
        unburdened.do("kill", job=job)
    times = [(_unhelpful(fold), _unhelpful(unburdened)) for _ in range(50)]
    beside, alone = (median_ms([each for turn in side for each in turn]) for side in zip(*times, strict=True))
    return Run(allocated, submits, (beside, alone), len(waiting))


def _unhelpful(fold: Fold) -> list[float]:
    """A small node without GPUs comes, runs a job, and goes."""
    job = {"id": "small", "tasks": [task(peers=1, node="small", resources={"cpu": "100m"})]}
    return [
        fold.do("join", node="small", peers=4, resources={"cpu": "500m"}),
        fold.do("submit", job=job),
        fold.do("kill", job="small"),
        fold.do("leave", node="small"),
    ]


def packing(folder: Path) -> Iterator[Row]:
    with ProcessPoolExecutor() as pool:
        for placement in reversed(Placement):
            runs = list(pool.map(partial(experiment, folder, placement), SEEDS))
            shares = [run.allocated for run in runs]
            mean, median = statistics.mean(shares), median_ms([each for run in runs for each in run.submits])
            result = f"{mean:.2f}% ({min(shares):.2f} to {max(shares):.2f}); {median:.2f} ms an entry"
            if placement is not Placement.LEAST_STRANDING:
                yield Row(f"GPUs allocated, {placement}", result, "2 ms", median <= 2)
                continue
            yield Row(f"GPUs allocated, {placement}", result, f"over {TARGET}%, 2 ms", mean > TARGET and median <= 2)
            beside, alone = (statistics.median(side) for side in zip(*(run.unhelpful for run in runs), strict=True))
            waiting = statistics.median(run.waiting for run in runs)
            result = f"{beside:.2f} ms, and {alone:.2f} ms with none waiting"
            yield Row(f"  an entry that can't help the {waiting:,.0f} waiting jobs", result)
