"""What users, queues or jobs have used: as a table for people, and as CSV."""

from typing import Any

from ...scheduler.model.machine import PEERS
from ...scheduler.model.quantities import MEMORY, format_time
from .grid import print_table
from .spreadsheet import print_csv
from .tables import roughly
from .terminal import say

Table = dict[str, Any]

_HEADINGS = {"user": ["user"], "queue": ["queue"], "job": ["job", "offset", "user", "queue"]}
_WAITS = "total_wait", "mean_wait", "longest_wait"
_UNITS = {PEERS: "peer", MEMORY: "memory_gib"}


def print_usage(found: Table) -> None:
    """It leaves out the resources that nobody has used."""
    if not found["rows"]:
        say("no job ran or waited in that period")
        return
    names = _HEADINGS[found["by"]]
    resources = [resource for resource, hours in found["total"]["hours"].items() if hours or resource == PEERS]
    waits = ["total_wait"] if found["by"] == "job" else ["mean_wait", "longest_wait"]

    def figures(row: Table) -> list[object]:
        hours = (_rounded(row["hours"][resource]) for resource in resources)
        return [row["jobs"], *hours, *(roughly(row[wait]) for wait in waits), row["preemptions"]]

    headings = [*names, "jobs", *map(_hours_heading, resources), *waits, "preemptions"]
    rows = [[*(row[name] for name in names), *figures(row)] for row in found["rows"]]
    # No name has a space, so this can't be taken for one.
    total = ["in all", *[""] * (len(names) - 1), *figures(found["total"])]
    say(f"from {format_time(found['since'])} to {format_time(found['until'])}")
    print_table([heading.replace("_", " ").upper() for heading in headings], [*rows, total])


def print_usage_csv(found: Table) -> None:
    """With no total, which would be counted twice in a sum of the column."""
    names, resources = _HEADINGS[found["by"]], list(found["total"]["hours"])

    def cells(row: Table) -> list[object]:
        hours, waits = (row["hours"][each] for each in resources), (row[wait] / 1000 for wait in _WAITS)
        return [*(row[name] for name in names), row["jobs"], *hours, *waits, row["preemptions"]]

    headings = [*names, "jobs", *map(_hours_heading, resources), *(f"{each}_seconds" for each in _WAITS), "preemptions"]
    print_csv(headings, map(cells, found["rows"]))


def _hours_heading(resource: str) -> str:
    return f"{_UNITS.get(resource, resource)}_hours"


def _rounded(hours: float) -> str:
    return "<0.01" if 0 < hours < 0.01 else f"{hours:,.2f}"
