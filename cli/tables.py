"""A replica's view as tables for people."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..scheduler.quantities import format_quantity
from .terminal import plain, say

_STYLES = {
    "running": "green",
    "active": "green",
    "ok": "green",
    "waiting": "yellow",
    "warning": "yellow",
    "failed": "red",
}
_ENDED_SHOWN = 10


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell), _STYLES.get(str(cell), "")) for cell in row))
    # In a pipe, a row stays on one line for grep.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_status(view: dict[str, Any]) -> None:
    say(f"offset {view['offset']}, digest {view['digest']}, {view['job_scheduler']} job scheduler")
    if view["scheduling_failed"]:
        say("scheduling last failed on a bug; `peerfold verify` names the entry")
    print()
    _print_nodes(view["nodes"])
    print()
    _print_jobs(view)


def print_efficiency(view: dict[str, Any]) -> None:
    def percents(efficiency: dict[str, float], *, has_gpus: bool) -> list[str]:
        return [
            f"{efficiency[name]:.0%}" if has_gpus or name != "gpu" else "-" for name in ("cpu", "memory", "gpu", "max")
        ]

    nodes: dict[str, Any] = view["nodes"]
    rows = [
        [
            name,
            node["zone"] or "-",
            _peers(node),
            *percents(node["efficiency"], has_gpus="gpu" in node["resources"]),
            _used(node),
        ]
        for name, node in nodes.items()
    ]
    mean = percents(view["efficiency"], has_gpus=any("gpu" in node["resources"] for node in nodes.values()))
    print_table(
        ["NODE", "ZONE", "PEERS", "CPU", "MEMORY", "GPU", "MAX", "REQUESTED"], [*rows, ["average", "", "", *mean, ""]]
    )


def _peers(node: dict[str, Any]) -> str:
    return f"{node['peers'] - node['idle']}/{node['peers']}"


def _print_nodes(nodes: dict[str, Any]) -> None:
    if not nodes:
        say("no nodes")
        return
    rows = [
        [
            name,
            _peers(node),
            node["zone"] or "-",
            _used(node),
            " ".join(node["tags"]),
        ]
        for name, node in nodes.items()
    ]
    print_table(["NODE", "PEERS", "ZONE", "RESOURCES", "TAGS"], rows)


def _used(node: dict[str, Any]) -> str:
    amounts = ((name, total - node["free"][name], total) for name, total in node["resources"].items())
    return (
        ", ".join(
            f"{name} {format_quantity(name, used)}/{format_quantity(name, total)}" for name, used, total in amounts
        )
        or "-"
    )


def _print_jobs(view: dict[str, Any]) -> None:
    jobs: dict[str, Any] = view["jobs"]
    if not jobs:
        say("no jobs")
        return
    claims = Counter(claim["job"] for claim in view["claims"])
    ready = Counter(claim["job"] for claim in view["claims"] if claim["ready"])
    live = [name for name, job in jobs.items() if job["state"] in ("running", "waiting")]
    ended = sorted(jobs.keys() - live, key=lambda name: (-jobs[name]["version"], name))
    rows = [
        [
            name,
            (job := jobs[name])["state"],
            job["queue"],
            " ".join(f"{task}={len(workers)}" for task, workers in job["tasks"].items() if workers) or "-",
            claims[name],
            ready[name],
            sum(each["crashes"] for each in job["exits"]),
            job["reason"] or "",
        ]
        for name in [*live, *ended[:_ENDED_SHOWN]]
    ]
    print_table(["JOB", "STATE", "QUEUE", "SLOTS", "CLAIMED", "READY", "CRASHES", "REASON"], rows)
    if len(ended) > _ENDED_SHOWN:
        say(f"and {len(ended) - _ENDED_SHOWN} more that have ended; --json has them")
