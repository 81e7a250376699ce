"""Queues and reservations as tables for people."""

from typing import Any

from ...scheduler.model.machine import PEERS
from ...scheduler.model.quantities import format_amounts, format_duration, format_time
from ...scheduler.model.queues import PriorityScope
from .grid import print_table
from .terminal import say

_SPANS_SHOWN = 12


def _amounts(amounts: dict[str, int]) -> str:
    return format_amounts(sorted(amounts.items())) or "-"


def print_queues(view: dict[str, Any]) -> None:
    rows = [
        [
            name,
            *(_amounts(queue[key]) for key in ("guaranteed", "max", "usage")),
            f"{queue['priority_factor']:g}",
            "-" if queue["priority"] is None else f"{queue['priority']:.2f}",
            queue["running"],
            queue["waiting"],
        ]
        for name, queue in view["queues"].items()
    ]
    print_table(["QUEUE", "GUARANTEED", "MAX", "USAGE", "FACTOR", "PRIORITY", "RUNNING", "WAITING"], rows)
    _print_limits(view["queues"])
    _print_priorities(view["settings"])
    jobs: dict[str, Any] = view["jobs"]
    if waiting := sorted(
        (job["queue"], name, job["reason"]) for name, job in jobs.items() if job["state"] == "waiting"
    ):
        print()
        print_table(["QUEUE", "WAITING JOB", "REASON"], waiting)


def _print_limits(queues: dict[str, Any]) -> None:
    rows = [
        [name, _amounts(queue["max_per_user"]), format_duration(limit) if (limit := queue["max_time_limit"]) else "-"]
        for name, queue in queues.items()
        if queue["max_per_user"] or queue["max_time_limit"]
    ]
    if rows:
        print()
        print_table(["QUEUE", "MAX PER USER", "MAX TIME LIMIT"], rows)


def _print_priorities(settings: dict[str, Any]) -> None:
    if settings.get("priority_scope") == PriorityScope.QUEUE:
        say("the priorities of jobs count only inside their queue")
    if preempting := [queue["name"] for queue in settings.get("queues", ()) if queue.get("preempt_within")]:
        say(f"a job of higher priority preempts others of its queue in {', '.join(preempting)}")


def print_reservations(reservations: dict[str, Any]) -> None:
    if not reservations:
        say("no reservations")
        return
    rows: list[list[str]] = []
    for name, each in sorted(reservations.items(), key=lambda item: item[1]["plan"][0][0]):
        heading = [name, each["state"], format_duration(each["period"]) if each["period"] else "-"]
        for (start, end, amounts), peers in list(zip(each["plan"], each["peers"], strict=True))[:_SPANS_SHOWN]:
            rows.append([*heading, format_time(start), format_time(end), _amounts({**amounts, PEERS: peers})])
        if len(each["plan"]) > _SPANS_SHOWN:
            rows.append([*heading, "...", format_time(each["plan"][-1][1]), "more; --json has them"])
    print_table(["RESERVATION", "STATE", "EVERY", "FROM", "UNTIL", "HOLDS"], rows)
