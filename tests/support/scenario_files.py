"""Running a scenario file: commands, each followed by who moved and why. docs/architecture.md has the format."""

import re
from itertools import groupby

import yaml

from peerfold.replica.language.units import parse_duration
from peerfold.replica.views.events import describe_step

from .scenario import Scenario, tasks

_SUBJECTS = {"node": ("join", "leave", "cordon", "uncordon", "drain", "hold"), "id": ("submit",)}
_VERBS = {"deallocated": "stop ", "allocated": "start"}


class BadScenario(Exception):
    pass


def transcript(text, name):
    """The text with every line but its commands and comments worked out afresh."""
    lines, cluster = [], Scenario()
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith("##"):
            cluster = Scenario()
        if not line or line.startswith(("#", ">")):
            lines.append(line)
        elif not line.startswith(" "):
            raise BadScenario(f"{name}:{number}: a command begins with >, a comment with #, and an outcome with spaces")
        if line.startswith(">"):
            try:
                lines += [f"  {each}" for each in _run(cluster, line[1:].split())]
            except Exception as error:
                raise BadScenario(f"{name}:{number}: {line}: {error}") from error
    return "".join(f"{line}\n" for line in lines)


def _run(cluster, words):
    before = cluster.replica.to_dict()["jobs"]
    match words:
        case ["wait", duration]:
            cluster.time += parse_duration(duration)
            step = cluster.attempt("tick")
        case [command, *rest]:
            step = cluster.attempt(command, **_fields(command, rest))
        case _:
            raise ValueError("a command is missing")
    if step.rejected:
        return [f"rejected: {step.rejected}"]
    after, changes = cluster.replica.to_dict()["jobs"], describe_step(step)["changes"]
    lines = [*_moves(changes), *_new_reasons(before, after)]
    return [*lines, f"workers: {_workers(cluster.replica.schedule)}"] if lines else []


def _fields(command, words):
    """A task or a queue begins a table of its own, which takes the `key=value` words that follow it."""
    fields = table = {}
    for position, word in enumerate(words):
        if "=" in word:
            _set(table, *word.split("=", 1))
        elif re.fullmatch(r"(\d+%)?\[.*\][a-z+]*", word):
            listed = fields.setdefault("tasks", [])
            listed.append(table := tasks(word)[0] | {"name": f"t{len(listed)}"})
        elif command == "configure":
            fields.setdefault("queues", []).append(table := {"name": word})
        elif position == 0:
            fields[next((key for key, commands in _SUBJECTS.items() if command in commands), "job")] = word
        else:
            raise ValueError(f"{word!r} is neither a task, as in [1,-], nor a key=value")
    return {"job": fields} if command == "submit" else fields


def _set(table, dotted_key, value):
    *outer, key = dotted_key.split(".")
    for each in outer:
        table = table.setdefault(each, {})
    table[key] = yaml.safe_load(value)


def _moves(changes):
    """A line for each task and reason, with its slots by node. Stops come first, as they make the room."""
    grouped = {}
    for change in changes:
        if change["kind"] in _VERBS:
            task, _, slot = change["slot"].rpartition("/")
            why = change["text"].partition(": ")[2]
            grouped.setdefault((change["kind"], task, why), {}).setdefault(change["node"], []).append(int(slot))
    for (kind, task, why), by_node in sorted(grouped.items(), key=lambda item: item[0][0] == "allocated"):
        places = ", ".join(f"{_ranges(slots)} on {node}" for node, slots in sorted(by_node.items()))
        yield f"{_VERBS[kind]} {task} {places}: {why}"


def _ranges(slots):
    runs = [[slot for _, slot in run] for _, run in groupby(enumerate(sorted(slots)), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _new_reasons(before, after):
    """Of the jobs that have just begun to wait, and of those that the cluster has ended."""
    for name, job in after.items():
        is_new_state = name not in before or before[name]["state"] != job["state"]
        if is_new_state and job["state"] != "running" and job["reason"]:
            yield f"{name} is {job['state']}: {job['reason']}"


def _workers(schedule):
    """In order of submission, and by task."""
    jobs = sorted(schedule.jobs.values(), key=lambda job: job.number)
    return ", ".join(f"{job.demand.job} {'+'.join(map(str, job.counts))}" for job in jobs) or "none"
