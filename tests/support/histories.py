"""Logs that are written out by hand, with the hour of each entry."""

import json
from datetime import UTC, datetime

from .scenario import task

HOUR, MIDNIGHT = 3_600_000, 1_700_006_400_000


def hour(hours):
    return datetime.fromtimestamp((MIDNIGHT + hours * HOUR) / 1000, UTC).isoformat()


def at(hours, command, **fields):
    return {"command": command, "time": MIDNIGHT + int(hours * HOUR), **fields}


def submit(hours, user, name, queue=None, *, job=None, **fields):
    """`fields` are those of its one task."""
    return at(hours, "submit", user=user, job={"id": name, "queue": queue, "tasks": [task(**fields)], **(job or {})})


def written(folder, commands):
    (path := folder / "history.jsonl").write_text("".join(json.dumps(each) + "\n" for each in commands))
    return path
