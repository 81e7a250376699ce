"""One node leaves: peerfold beside Kafka's uniform group assignor and Helix's AutoRebalanceStrategy."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import Fold, Row, median_ms, settle, task

from support.broker import jars

RIVALS = Path(__file__).with_name("rivals")
NAMES = {"kafka": "Kafka's uniform assignor", "helix": "Helix's AutoRebalanceStrategy"}


def ours(nodes: int) -> tuple[float, int]:
    """One task has 10 slots on each node of 12 peers. Each run folds another node's leave into the same replica."""
    fold = Fold()
    for number in range(nodes):
        fold.do("join", node=f"n{number}", peers=12)
    fold.do("submit", job={"id": "shards", "tasks": [task(peers=10 * nodes)]})
    settle()
    seconds = [Fold(fold.replica).do("leave", node=f"n{number}") for number in range(0, nodes, nodes // 500)]
    fold.do("leave", node="n0")
    return median_ms(seconds), fold.started()


def rivals() -> Iterator[Row]:
    class_path = jars(RIVALS / "pom.xml", "rivals")
    for nodes in 1_000, 10_000:
        java = ["java", "-cp", class_path, RIVALS / "Rivals.java", str(nodes)]
        lines = subprocess.run(java, check=True, capture_output=True, text=True).stdout.splitlines()
        theirs = {name: (float(ms), int(moved)) for name, ms, moved in (line.split() for line in lines[-2:])}
        (ms, moved), (best, _) = ours(nodes), min(theirs.values())
        met = best / ms >= 3 and moved <= min(count for _, count in theirs.values())
        result = f"{ms:.2f} ms, {moved} slots moved: {best / ms:.1f}x the faster rival's speed"
        yield Row(f"One of {nodes:,} nodes leaves", result, "3x, no more moved", met)
        for name, (ms, moved) in theirs.items():
            yield Row(f"  {NAMES[name]}", f"{ms:.2f} ms, {moved} slots moved")
