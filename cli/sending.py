"""Sending an operator's command, and showing what it did or with `--dry-run` would do."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from .show.terminal import complain, print_json, say

if TYPE_CHECKING:
    from ..client.client import Client
    from ..client.submission import Submission

Table = dict[str, Any]


def connect(log: str, reason: str | None = None) -> Client:
    from ..client import client

    return client.connect(log, reason=reason)


def tell_of_code(submission: Submission, *, dry_run: bool) -> None:
    if what := submission.describe_code():
        complain(f"would send {what}" if dry_run else f"sending {what}")


class Wait(NamedTuple):
    """How to wait for a command's later result, and how to tell whether that is a success."""

    until: Callable[[], Table]
    succeeded: Callable[[Table], bool]


def has_state(state: str) -> Callable[[Table], bool]:
    return lambda found: found["state"] == state


def answer(found: Table, tell: Callable[[Table], None], as_json: bool, dry_run: bool, wait: Wait | None = None) -> None:
    """Print what a command returned, with `tell` or as JSON. After a wait, JSON has only the later result."""
    if dry_run:
        (print_json if as_json else print_plan)(found)
        return
    if wait and not as_json:
        tell(found)
    found = wait.until() if wait else found
    (print_json if as_json else tell)(found)
    if wait and not wait.succeeded(found):
        raise typer.Exit(1)


def print_plan(plan: Table) -> None:
    from ..replica.language.item_ranges import format_ranges, ranges_of
    from .show.grid import print_table
    from .show.job_tables import field_value

    if plan["fields"]:
        print_table(
            ["FIELD", "FROM", "TO"],
            ([each["field"], field_value(each["from"]), field_value(each["to"])] for each in plan["fields"]),
        )
        print()

    def group(worker: Table) -> tuple[str, ...]:
        return f"{worker['job']}/{worker['task']}", worker.get("node", "in place"), worker.get("cause", "")

    rows: list[tuple[str, ...]] = []
    for verb in "stop", "start", "restart":
        for (task, node, cause), workers in groupby(sorted(plan[verb], key=group), group):
            slots = format_ranges(ranges_of(worker["slot"] for worker in workers))
            rows.append((verb, task, slots, node, cause))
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
