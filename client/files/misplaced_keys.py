"""What to tell someone whose file has a key that its table does not take."""

import re
from collections.abc import Iterable

from ...replica.language.schema import Fields, Invalid, Items, shown, unknown_key

_OTHER_WORDS = {
    "id": ["name", "job", "job_name"],
    "peers": ["replicas", "count", "instances", "shards", "workers", "ntasks", "parallelism"],
    "command": ["cmd", "args", "entrypoint", "script"],
    "env": ["environment", "export"],
    "cwd": ["workdir", "working_dir", "chdir"],
    "resources": ["cpu", "cpus", "gpu", "gpus", "gres", "mem", "memory", "requests"],
    "tags": ["constraint", "constraints", "node_selector"],
    "check": ["health_check", "liveness_probe", "readiness_probe"],
    "items": ["array", "completions"],
    "queue": ["partition", "namespace", "account"],
    "time_limit": ["time", "timeout", "walltime", "active_deadline_seconds"],
    "max_restarts": ["retries", "max_retries", "backoff_limit"],
    "max_unavailable": ["max_parallel"],
    "depends_on": ["dependency", "dependencies"],
    "schedule": ["cron", "periodic"],
    "http": ["path", "http_get"],
    "failures": ["failure_threshold"],
    "interval": ["period_seconds"],
}
"""By a field's name, the words that Kubernetes, Nomad, Compose and Slurm have for it."""


def nearly(word: object, known: Iterable[str]) -> str | None:
    """The known word that it is, but for letter case and what stands between words."""

    def squashed(text: str) -> str:
        return re.sub(r"[-_ ]", "", text.lower())

    return next((each for each in known if squashed(each) == squashed(word)), None) if isinstance(word, str) else None


def refusal(key: str, table: Fields, outer: Fields | None) -> Invalid:
    """`outer` is the table around this one."""
    translations = [field for field, words in _OTHER_WORDS.items() if nearly(key, words)]
    if own := next((field for field in translations if field in table.shapes), None):
        return Invalid(f"unknown key {shown(key)}; here it is called {own!r}")
    if place := _place_of(key, table, outer):
        return Invalid(f"{key} belongs {place}")
    for field in translations:
        if place := _place_of(field, table, outer):
            return Invalid(f"unknown key {shown(key)}; here it is called {field!r}, and belongs {place}")
    if nearly(key, ["image", "containers", "driver"]) and {"command", "tasks"} & set(table.shapes):
        return Invalid(f"unknown key {shown(key)}; a task runs a `command` or a `function`, and no container")
    return unknown_key(key, table.shapes)


def _place_of(key: str, table: Fields, outer: Fields | None) -> str | None:
    if outer and nearly(key, outer.shapes):
        return "one level up (in TOML, above the heading in brackets)"
    for name, inner in table.shapes.items():
        if isinstance(inner, Items) and isinstance(inner.shape, Fields) and nearly(key, inner.shape.shapes):
            return f"in one of the {name}"
    return None
