"""One hop between two workers on two real nodes, beside bare pyzmq."""

import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import hop
from harness import Row, median_ms, p99_ms

from support.cluster import Cluster

COUNT, REPEATS = 4_000_000, 5


def one_hop() -> Iterator[Row]:
    with TemporaryDirectory() as folder, Cluster(folder, Path(folder, "log.db"), lease=5) as cluster:
        shutil.copy(hop.__file__, folder)
        cluster.join("a", "b", peers=1)
        for message in hop.MESSAGES:
            pairs = [(_ours(cluster, "many", message, COUNT), _bare(cluster, message)) for _ in range(REPEATS)]
            ours, bare = (statistics.median(rates) / 1e6 for rates in zip(*pairs, strict=True))
            result = f"{ours:.2f} million a second, {ours / bare:.2f}x the bare {bare:.2f}"
            yield Row(f"One hop, each message a {message}", result, "0.5x", ours >= bare / 2)
        seconds = _ours(cluster, "lone", "", 500)
        result = f"{median_ms(seconds):.2f} ms, p99 {p99_ms(seconds):.2f} ms"
        yield Row("A lone message", result, "5 ms", p99_ms(seconds) < 5)


def _ours(cluster: Cluster, kind: str, message: str, count: int) -> Any:
    common = {"peers": 1, "params": {"message": message, "count": count, "result": "result.json"}}
    tasks = [
        {"name": "send", "function": f"hop:send_{kind}", **common},
        {"name": "receive", "function": f"hop:receive_{kind}", "after": ["send"], **common},
    ]
    cluster.client.submit({"id": "hop", "tasks": tasks, "max_restarts": 0})
    if (job := cluster.client.wait("hop", 120))["state"] != "completed":
        raise RuntimeError(job["reason"])
    return json.loads((cluster.folder / "result.json").read_text())


def _bare(cluster: Cluster, message: str) -> float:
    program, result = [sys.executable, hop.__file__], cluster.folder / "result.json"
    with subprocess.Popen([*program, "bare_receiver", result], stdout=subprocess.PIPE, text=True) as receiver:
        subprocess.run([*program, "bare_sender", receiver.stdout.readline().strip(), message, str(COUNT)], check=True)
    return json.loads(result.read_text())
