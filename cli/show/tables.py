"""A replica's view as tables for people."""

from collections import Counter
from itertools import pairwise
from typing import Any

from ...client.notes import (
    crash_note,
    failure_lines,
    hold_note,
    items_note,
    job_note,
    natural,
    reason_note,
    schedule_note,
    start_note,
)
from ...replica.views.silence import is_silent
from ...scheduler.model.quantities import TIME_UNITS, counted, format_duration, format_quantity
from .grid import print_table
from .terminal import say

NextRuns = dict[str, int | None]
Crashing = dict[str, list[dict[str, Any]]]
"""By job, what `crashing_slots` has found."""

_ENDED_SHOWN, _CRASHED_SHOWN = 10, 20


def print_status(
    view: dict[str, Any], now: int | None = None, next_runs: NextRuns | None = None, crashing: Crashing | None = None
) -> None:
    """A node's silence is measured up to `now`, or by default up to the last entry."""
    say(f"offset {view['offset']}, digest {view['digest']}, {view['job_scheduler']} job scheduler")
    if not view["at_rest"]:
        say("the cluster is not at rest: work is left for the next entries, so workers may yet start and stop")
    if view["trouble"]:
        say(view["trouble"])
    print()
    nodes = _in_natural_order(view["nodes"])
    _print_nodes(nodes)
    print_silences(nodes, max(view["time"], now or 0))
    print()
    _print_jobs(view, next_runs or {}, crashing or {})


def _in_natural_order(by_name: dict[str, Any]) -> dict[str, Any]:
    return {name: by_name[name] for name in sorted(by_name, key=natural)}


def print_efficiency(view: dict[str, Any]) -> None:
    def percents(efficiency: dict[str, float], *, has_gpus: bool) -> list[str]:
        return [
            f"{efficiency[name]:.0%}" if has_gpus or name != "gpu" else "-" for name in ("cpu", "memory", "gpu", "max")
        ]

    nodes = _in_natural_order(view["nodes"])
    rows = [
        [
            name,
            node["state"],
            node["zone"] or "-",
            _peers(node),
            *percents(node["efficiency"], has_gpus="gpu" in node["resources"]),
            _used(node),
        ]
        for name, node in nodes.items()
    ]
    mean = percents(view["efficiency"], has_gpus=any("gpu" in node["resources"] for node in nodes.values()))
    print_table(
        ["NODE", "STATE", "ZONE", "PEERS", "CPU", "MEMORY", "GPU", "MAX", "REQUESTED"],
        [*rows, ["average", "", "", "", *mean, ""]],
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
            node["state"],
            _peers(node),
            node["zone"] or "-",
            _used(node),
            " ".join([*node["tags"], *([f"(embedded in {node['embedded']})"] if node["embedded"] else [])]),
        ]
        for name, node in nodes.items()
    ]
    print_table(["NODE", "STATE", "PEERS", "ZONE", "RESOURCES", "TAGS"], rows)
    for name, node in nodes.items():
        if note := node_note(node):
            say(f"{name}: {note}")


def node_note(node: dict[str, Any]) -> str:
    """Why it is in its state, and which of its GPUs are out of service."""
    gpus = ", ".join(f"GPU {number}" for number in node["cordoned_gpus"])
    return "; ".join(filter(None, [node["reason"], gpus and f"{gpus} cordoned"]))


def print_silences(nodes: dict[str, Any], now: int) -> None:
    """A node counts as ready until it is evicted, and if all have died, nobody evicts them."""
    for name, node in nodes.items():
        if node["lease"] and is_silent(silence := now - node["heard"], node["lease"]):
            say(f"{name}: no heartbeat for {roughly(silence)}, of a lease of {format_duration(node['lease'])}")


def roughly(milliseconds: int) -> str:
    """A duration in its two largest units."""
    for (large, size), (small, step) in pairwise(TIME_UNITS.items()):
        if milliseconds >= size:
            whole, rest = divmod(milliseconds, size)
            return f"{milliseconds / size:.1f}s" if small == "ms" else f"{whole}{large}{rest // step}{small}"
    return f"{milliseconds}ms"


def _used(node: dict[str, Any]) -> str:
    amounts = ((name, total - node["free"][name], total) for name, total in node["resources"].items())
    return (
        ", ".join(
            f"{name} {format_quantity(name, used)}/{format_quantity(name, total)}" for name, used, total in amounts
        )
        or "-"
    )


def _print_jobs(view: dict[str, Any], next_runs: NextRuns, crashing: Crashing) -> None:
    jobs = _in_natural_order(view["jobs"])
    if not jobs:
        say("no jobs")
        return
    claims = Counter(claim["job"] for claim in view["claims"])
    ready = Counter(claim["job"] for claim in view["claims"] if claim["ready"])
    live = [name for name, job in jobs.items() if job["state"] in ("running", "waiting", "scheduled")]
    ended = sorted(jobs.keys() - live, key=lambda name: (-jobs[name]["version"], name))
    rows = [
        [
            name,
            (job := jobs[name])["state"],
            job["queue"],
            job["revision"],
            " ".join(f"{task}={len(workers)}" for task, workers in job["tasks"].items() if workers) or "-",
            claims[name],
            ready[name],
            sum(each["crashes"] for each in job["exits"]),
            _joined(
                reason_note(job["reason"]) or job_note(job),
                _batch_note(job, next_runs.get(name)),
                crash_note(name, crashing.get(name, [])),
            ),
        ]
        for name in [*live, *ended[:_ENDED_SHOWN]]
    ]
    print_table(["JOB", "STATE", "QUEUE", "REVISION", "SLOTS", "CLAIMED", "READY", "RESTARTS", "REASON"], rows)
    if len(ended) > _ENDED_SHOWN:
        say(f"and {len(ended) - _ENDED_SHOWN} more that have ended; --json has them")
    if view["hold"]:
        say(hold_note(view["hold"]))
    _print_failed_items({name: jobs[name] for name in live})
    _print_crashes({name: jobs[name] for name in live})


def _joined(*notes: str | None) -> str:
    return "; ".join(filter(None, notes))


def _batch_note(job: dict[str, Any], next_run: int | None) -> str:
    """An array that has run to its end gets no count of items here, since its reason has one."""
    has_more_to_say = any(items["running"] or items["waiting"] for items in job["items"].values())
    return _joined(start_note(job), schedule_note(job, next_run), items_note(job) if has_more_to_say else None)


def _print_failed_items(jobs: dict[str, Any]) -> None:
    lines = [f"{name}: {line}" for name, job in jobs.items() for line in failure_lines(job)]
    for line in lines[:_CRASHED_SHOWN]:
        say(line)
    if len(lines) > _CRASHED_SHOWN:
        say("more items have failed; `peerfold status JOB` has them")


def job_summary(job: dict[str, Any]) -> str:
    """One line about a job, given as the client returns it."""
    about = reason_note(job["reason"]) or (_running_note(job) if job["state"] == "running" else None)
    return f"{job['id']} {job['state']}: {_joined(about, _batch_note(job, job['next_run']))}"


def _running_note(job: dict[str, Any]) -> str:
    """An array's slots are left out, since its items tell how it is doing."""
    tasks = {task: workers for task, workers in job["tasks"].items() if task not in job["items"]}
    placed = {(task, each["slot"]) for task, workers in tasks.items() for each in workers}
    finished = {(each["task"], each["slot"]) for each in job["exits"] if each["status"] == 0}
    slots = counted(len(placed | finished) + len(job["unplaced"]), "slot")
    states = [
        f"{count} {state}" for count, state in ((len(finished), "finished"), (job["unavailable"], "not ready")) if count
    ]
    unrest = None if job["at_rest"] else "the cluster is not at rest, so that may yet change"
    readiness = ", ".join([slots, *(states or ["all ready"])]) if tasks else None
    return _joined(readiness, unrest, job_note(job), crash_note(job["id"], job["crashing"]))


def _last_crash(exits: dict[str, Any]) -> str:
    """The replica keeps only the node of a slot's last run. That is surely the crash's only during the back-off."""
    return f"{exits['ending']}, on {exits['node']}" if exits["back_off"] and exits["node"] else exits["ending"]


def _print_crashes(jobs: dict[str, Any]) -> None:
    crashed = [(name, each) for name, job in jobs.items() for each in job["exits"] if each["crashes"]]
    crashed.sort(key=lambda pair: (pair[1]["back_off"] is None, -pair[1]["crashes"]))
    rows = [
        [
            f"{name}/{each['task']}/{each['slot']}",
            each["crashes"],
            format_duration(each["back_off"]) if each["back_off"] else "-",
            _last_crash(each),
        ]
        for name, each in crashed[:_CRASHED_SHOWN]
    ]
    if rows:
        print()
        print_table(["SLOT", "RESTARTS", "BACK-OFF", "LAST EXIT"], rows)
    if len(crashed) > _CRASHED_SHOWN:
        say(f"and {len(crashed) - _CRASHED_SHOWN} more that have crashed; --json has them")
