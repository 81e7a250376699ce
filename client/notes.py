"""Words on how a job is doing, for the command line and the dashboard. Each is made from a part of its view."""

import re
from collections.abc import Iterator
from typing import Any

from ..replica.language.item_ranges import format_ranges, ranges_of
from ..scheduler.model.quantities import counted, to_the_second

Table = dict[str, Any]

_CAUSES_SHOWN, _RANGES_SHOWN, _NODES_SHOWN = 10, 20, 3
_PAST_ITS_LIMIT = re.compile(r", past its limit of (\d+) restarts$")


def natural(name: str) -> list[str | int]:
    """A key for sorting names, by which n2 comes before n10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", name.lower()))]


def reason_note(reason: str | None) -> str:
    """Why a job waits or has ended. The replica stores why one failed, so those words can be improved only here."""

    def reworded(found: re.Match[str]) -> str:
        restarts = int(found[1])
        return f", and had used up its {counted(restarts, 'restart')}" if restarts else ""

    return _PAST_ITS_LIMIT.sub(reworded, reason or "")


def crash_note(name: str, crashing: list[Table]) -> str:
    """How many of a job's slots are crashing, and where to read why. `crashing` is from `crashing_slots`."""
    if not crashing:
        return ""
    worst = max(crashing, key=lambda each: each["in_a_row"])
    slot = f"{worst['task']}/{worst['slot']}"
    advice = f"see `peerfold logs {name}/{slot}`, with --previous once it has restarted"
    loop = f"; {slot} has crashed {worst['in_a_row']} times in a row" if worst["in_a_row"] > 1 else ""
    return f"{counted(len(crashing), 'slot')} crashed: {advice}{loop}"


def job_note(job: Table) -> str:
    """What a running job is busy with, or lacks."""
    notes = [
        job["unplaced"] and f"{counted(len(job['unplaced']), 'shard')} unplaced",
        job["nodes_without_worker"] and f"no room on {counted(job['nodes_without_worker'], 'node')}",
        job["reverted"] and f"its last update was reverted, as {job['reverted']}",
        job["rollout"] and _rollout_note(job),
        job["rebalancing"] and "rebalancing",
        *(f"avoids {node}" for node in job["avoids"]),
    ]
    return "; ".join(filter(None, notes))


def _rollout_note(job: Table) -> str:
    rollout = job["rollout"]
    progress = f"{counted(rollout['behind'], 'slot')} still to restart, {job['unavailable']} not ready"
    if rollout["halted"]:
        return f"rollout halted, as {rollout['halted']}: {progress}; submit a fix, or use rollback or restart"
    if nodes := job["unprepared"]:
        others = f" and {counted(len(nodes) - 1, 'more node')}" if nodes[1:] else ""
        return f"its new code is being prepared on {nodes[0]}{others}: {progress}"
    if job["awaits_promotion"]:
        return f"its canaries run the new revision: {progress}; use promote or rollback"
    hindrance = "; unplaced shards count against max_unavailable" if job["unplaced"] and rollout["behind"] else ""
    return f"rolling out{' to its canaries' * bool(job['canaries'])}: {progress}{hindrance}"


def items_note(job: Table) -> str:
    """As in `120 of 500 items succeeded, 20 running, 358 waiting, 2 failed`. Empty for a job with no array."""
    notes: list[str] = []
    for task, items in job["items"].items() if job["state"] != "scheduled" else ():
        if job["state"] in ("running", "waiting"):
            others = {"running": items["running"], "waiting": items["waiting"], "failed": items["failed"]}
        else:
            others = {"unfinished": items["running"] + items["waiting"], "failed": items["failed"]}
        counts = [f"{items['succeeded']} of {counted(items['total'], 'item')} succeeded"]
        counts += [f"{count} {state}" for state, count in others.items() if count]
        crashed = f" ({items['retrying']} crashed with restarts left)" if items["retrying"] else ""
        notes.append(_of_task(job, task) + ", ".join(counts) + crashed)
    return "; ".join(notes)


def failure_lines(job: Table) -> Iterator[str]:
    """One for each way in which items have failed, the most common first."""
    for task, items in job["items"].items():
        by_cause: dict[str, list[Table]] = {}
        for failure in items["failures"]:
            by_cause.setdefault(failure["ending"], []).append(failure)
        causes = sorted(by_cause.items(), key=lambda cause: -len(cause[1]))[:_CAUSES_SHOWN]
        for ending, failures in causes:
            numbers = _first_ranges(format_ranges(ranges_of(each["item"] for each in failures)))
            nodes = _first_nodes(sorted({each["node"] for each in failures if each["node"]}))
            yield f"{_of_task(job, task)}item{'s' * (len(failures) > 1)} {numbers} {ending}{nodes}"
        if sum(len(failures) for _, failures in causes) < items["failed"]:
            yield f"{_of_task(job, task)}in all, items {_first_ranges(items['failed_items'])} have failed"


def _of_task(job: Table, task: str) -> str:
    return f"{task}: " if len(job["items"]) > 1 else ""


def _first_ranges(written: str) -> str:
    ranges = written.split(",")
    return ",".join(ranges[:_RANGES_SHOWN]) + " and more" * (len(ranges) > _RANGES_SHOWN)


def _first_nodes(nodes: list[str]) -> str:
    more = f" and {len(nodes) - _NODES_SHOWN} more" if len(nodes) > _NODES_SHOWN else ""
    return f", on {', '.join(nodes[:_NODES_SHOWN])}{more}" if nodes else ""


def start_note(job: Table) -> str:
    start = job["estimated_start"]
    return "" if start is None else f"estimated start {to_the_second(start)}"


def schedule_note(job: Table, next_run: int | None) -> str:
    if (schedule := job["schedule"]) is None:
        return ""
    upcoming = "" if next_run is None else f"; next run due at {to_the_second(next_run)}"
    last = f"last run {schedule['last_run']}" if schedule["last_run"] else "no run yet"
    return f"'{schedule['cron']}' in {schedule['time_zone']}{upcoming}; {last}"


def hold_note(hold: Table) -> str:
    if hold["start"] is None:
        return f"{hold['job']} holds {counted(len(hold['nodes']), 'node')}, with no promised start"
    return f"{hold['job']} is promised a start by {to_the_second(hold['start'])}"


def details(job: Table) -> Iterator[str]:
    """What the summary of one job leaves out."""
    if job["hold"]:
        yield hold_note(job["hold"])
    yield from failure_lines(job)
