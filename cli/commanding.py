"""Sending an operator's command, or with `--dry-run` showing what it would do."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING, Any

import typer

from .terminal import say

if TYPE_CHECKING:
    from ..client.client import Client


@contextmanager
def operating(log: str, reason: str | None) -> Generator[Client]:
    from ..client.client import connect

    with connect(log, reason=reason) as client:
        yield client


def stop_if_rehearsed(dry_run: bool, plan: dict[str, Any]) -> None:
    if dry_run:
        print_plan(plan)
        raise typer.Exit


def print_plan(plan: dict[str, Any]) -> None:
    from .tables import print_table

    rows: list[tuple[str, ...]] = []
    for verb in "stop", "start", "restart":

        def group(worker: dict[str, Any]) -> tuple[str, ...]:
            return f"{worker['job']}/{worker['task']}", worker.get("node", "in place"), worker.get("cause", "")

        for (task, node, cause), workers in groupby(sorted(plan[verb], key=group), group):
            rows.append((verb, task, ranges(worker["slot"] for worker in workers), node, cause))
    if rows:
        print_table(["WOULD", "TASK", "SLOTS", "NODE", "CAUSE"], rows)
    else:
        say("no worker would start or stop")
    for job, reason in plan["wait"].items():
        say(f"{job} would wait: {reason}")
    for node, reason in plan["drains"].items():
        say(f"the drain of {node} would wait: {reason}")
    for warning in plan["warnings"]:
        say(f"warning: {warning}")


def ranges(numbers: Iterable[int]) -> str:
    """As in `0-3,7`."""
    runs = (
        [number for _, number in run] for _, run in groupby(enumerate(sorted(set(numbers))), lambda at: at[1] - at[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
