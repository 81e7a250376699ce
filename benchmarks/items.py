"""An array of trivial items on one real node, beside HyperQueue and `xargs -P`."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from harness import Row
from loopback import UNSHARE

from support.cluster import Cluster

ITEMS, AT_A_TIME, ROUNDS = 2000, 8, 3
COMMAND = ["sh", "-c", "true"]
HYPERQUEUE = "0.27.0"
ENVIRONMENT = Path(__file__).parents[1] / ".cache" / f"hyperqueue-{HYPERQUEUE}"


class Ours(NamedTuple):
    rate: float
    entries: float
    cpu_ms: float
    """Both are for each item. The time is that of the node, its warden, the items and the client that waits."""


def ours() -> Ours:
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, f"{folder}/log.db", lease=5) as cluster:

        def run(name: str, items: int) -> None:
            cluster.client.submit({"id": name, "tasks": [{"name": "t", "command": COMMAND, "items": items}]})
            if (job := cluster.client.wait(name, 600))["state"] != "completed":
                raise RuntimeError(job["reason"])

        def counters() -> tuple[float, int, float]:
            node = psutil.Process(cluster.nodes["n1"].pid)
            cpu = time.process_time() + sum(sum(each.cpu_times()[:4]) for each in [node, *node.children()])
            return time.monotonic(), cluster.client.replica().offset, cpu

        cluster.join("n1", peers=AT_A_TIME)
        run("warm-up", AT_A_TIME)
        before = counters()
        run("array", ITEMS)
        seconds, entries, cpu = (later - earlier for earlier, later in zip(before, counters(), strict=True))
    return Ours(ITEMS / seconds, entries / ITEMS, 1000 * cpu / ITEMS)


def install_hyperqueue() -> None:
    if not (done := ENVIRONMENT / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([ENVIRONMENT / "bin/pip", "install", "--quiet", f"hyperqueue=={HYPERQUEUE}"], check=True)
        done.touch()


def hyperqueue() -> tuple[float, float]:
    """Its rate with its default files of output, and with none."""
    program = [ENVIRONMENT / "bin/python", Path(__file__).with_name("hyperqueue_items.py").absolute()]
    with tempfile.TemporaryDirectory() as folder:
        command = [*UNSHARE, *program, str(ITEMS), str(AT_A_TIME), *COMMAND]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, start_new_session=True)
    if done.returncode:
        raise RuntimeError(f"HyperQueue did not run in namespaces of its own: {done.stderr[-500:]}")
    with_files, without = map(float, done.stdout.split()[-2:])  # after the table that its server prints
    return ITEMS / with_files, ITEMS / without


def xargs() -> float:
    started, command = time.monotonic(), ["xargs", "-P", str(AT_A_TIME), "-n", "1", *COMMAND]
    subprocess.run(command, input=b"item\n" * ITEMS, check=True, start_new_session=True)
    return ITEMS / (time.monotonic() - started)


def trivial_items() -> Iterator[Row]:
    install_hyperqueue()
    rounds = [(*ours(), *hyperqueue(), xargs()) for _ in range(ROUNDS)]
    rate, entries, cpu_ms, with_files, without_files, bare = map(statistics.median, zip(*rounds, strict=True))
    measure = f"{ITEMS:,} items of `{' '.join(COMMAND)}`, {AT_A_TIME} at a time"
    yield Row(measure, f"{rate:.0f} a second: {rate / with_files:.2f}x HyperQueue's", "0.5x", rate >= with_files / 2)
    yield Row("  For each item", f"{entries:.2f} entries, {cpu_ms:.1f} ms of CPU time", "under 1 entry", entries < 1)
    for name, theirs in ("HyperQueue", with_files), ("HyperQueue without output", without_files), ("xargs -P", bare):
        yield Row(f"  {name}", f"{theirs:,.0f} a second; peerfold has {rate / theirs:.2f}x")
