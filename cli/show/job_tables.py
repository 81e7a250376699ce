"""One job's slots, endpoints and revisions as tables for people, and the job itself as a file."""

import json
from collections.abc import Iterable
from typing import Any

import tomli_w

from ...replica.language.schema import Invalid
from ...scheduler.model.quantities import format_time
from .grid import print_table
from .terminal import say

Table = dict[str, Any]

_LONGEST_VALUE, _FIELDS_SHOWN = 100, 4


def print_slots(slots: list[Table]) -> None:
    has_items = any(each["item"] is not None for each in slots)
    rows = [
        [
            _name(each),
            *[_or_dash(each["item"])] * has_items,
            f"waits for {each['waits_for_slot']}" if each["waits_for_slot"] else each["state"],
            each["node"] or "-",
            _or_dash(each["token"]),
            each["revision"],
            _ports(each),
            each["crashes"],
            _last_exit(each),
        ]
        for each in slots
    ]
    if rows:
        headings = ["STATE", "NODE", "TOKEN", "REVISION", "PORTS", "RESTARTS", "LAST EXIT"]
        print_table(["SLOT", *["ITEM"] * has_items, *headings], rows)


def _last_exit(slot: Table) -> str:
    """An update begins the count of crashes afresh, and a ready worker's row then leaves out the old code's last."""
    is_of_old_code = slot["ready"] and not slot["crashes"]
    return "-" if is_of_old_code else slot["ending"] or "-"


def print_endpoints(found: Table) -> None:
    rows = [
        [
            _name(each),
            each["node"] or "-",
            _or_dash(each["token"]),
            "yes" if each["ready"] else "no",
            each["address"] or "-",
            _ports(each),
        ]
        for each in found["endpoints"]
    ]
    if rows:
        print_table(["SLOT", "NODE", "TOKEN", "READY", "ADDRESS", "PORTS"], rows)
    else:
        say("no slot has a peer or a worker")


def _name(slot: Table) -> str:
    return f"{slot['task']}/{slot['slot']}"


def _or_dash(value: object) -> object:
    return "-" if value is None else value


def _ports(slot: Table) -> str:
    return " ".join(f"{name}={number}" for name, number in slot["ports"].items()) or "-"


def print_revisions(found: Table) -> None:
    rows = [
        [
            each["revision"],
            format_time(each["time"]) if each["time"] else "-",
            each["user"],
            each["origin"] or "-",
            _changes(each["fields"]),
            each["reason"] or "",
        ]
        for each in found["revisions"]
    ]
    print_table(["REVISION", "TIME", "USER", "HOW", "CHANGES", "REASON"], rows)


def _changes(fields: list[Table]) -> str:
    shown = [f"{each['field']} = {field_value(each['to'])}" for each in fields[:_FIELDS_SHOWN]]
    return ", ".join(shown + [f"and {len(fields) - len(shown)} more"] * (len(fields) > len(shown))) or "-"


def field_value(value: object) -> str:
    written = "(not set)" if value is None else json.dumps(value, ensure_ascii=False)
    return written if len(written) <= _LONGEST_VALUE else f"{written[: _LONGEST_VALUE - 3]}..."


def print_job_file(job: Table) -> None:
    try:
        text = tomli_w.dumps(job)
    except TypeError:
        raise Invalid("its params have a null, which TOML can't hold; add --json") from None
    print("".join(_escaped(text)), end="")


def _escaped(toml: str) -> Iterable[str]:
    """TOML has such characters only between quotes, where an escape means the same and is safe on a terminal."""
    return (char if char.isprintable() or char == "\n" else f"\\U{ord(char):08x}" for char in toml)
