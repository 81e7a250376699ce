"""The readable form of a log: one JSON command a line, with its `time`."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, starmap
from pathlib import Path
from typing import Any, cast

from ...replica.language.entry import Entry, Line, pack, pop_command, pop_envelope, unpack
from ...replica.language.schema import Fields, Invalid, Options, Plain, integer, record, table_of
from ...replica.language.units import check_plain
from ...replica.rules import COMMANDS, newest_rules
from .json_syntax import parse_json
from .parse import open_text
from .spelling import tidy
from .words import stray_in

_TIME = integer(-(2**62), 2**62)
_AROUND_A_COMMAND = {"time": Plain.INTEGER, "id": Plain.TEXT, "seen": Plain.INTEGER}


def _checked(table: dict[Any, Any]) -> dict[Any, Any]:
    rest = dict(table)
    _time(rest.pop("time", None), 0)
    pop_envelope(rest)
    pop_command(rest, COMMANDS, newest_rules())
    return table


def to_line(entry: Entry) -> str:
    """What is no valid command is written as `raw` base64, so that no reader will take it for a misspelt one."""
    with suppress(Invalid):
        check_plain(table := _checked(unpack(entry.data)), depth=-8)
        if "time" not in table and pack(table) == entry.data:
            return json.dumps({**table, "time": entry.time})
    return json.dumps({"raw": b64encode(entry.data).decode(), "time": entry.time})


def from_tables(tables: Iterable[object]) -> Iterator[Line]:
    """Each is taken exactly as the log would take it."""
    return _entries((table, None) for table in tables)


def _entries(values: Iterable[tuple[object, str | None]], start: int = 0, time: int = 0) -> Iterator[Line]:
    for offset, (value, problem) in enumerate(values, start):
        try:
            table = dict(table_of(value))
            time = _time(table.pop("time", None), time)
            yield Entry(offset, time, _raw(table["raw"]) if list(table) == ["raw"] else pack(table)), problem
        except Invalid as invalid:
            yield Entry(offset, time, b""), problem or str(invalid)


def _time(value: object, previous: int) -> int:
    try:
        return previous if value is None else _TIME.read(value)
    except Invalid as invalid:
        raise invalid.inside("time") from None


def _raw(value: object) -> bytes:
    try:
        return b64decode(value if isinstance(value, str) else "!", validate=True)
    except ValueError:
        raise Invalid("expected base64", "raw") from None


def from_file(path: Path, start: int = 0, time: int = 0) -> Iterator[Line]:
    """The lines before offset `start` are not parsed, so it must be given the time of the last of them."""
    with open_text(path) as file:
        numbered = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        yield from _entries(starmap(_parse, islice(numbered, start, None)), start, time)


def _parse(number: int, line: str) -> tuple[object, str | None]:
    """A valid command is taken exactly as it stands. Any other line is read as a job file would be."""
    exact = None
    try:
        table = table_of(exact := parse_json(line, float))
        with suppress(Invalid):
            return table if "raw" in table else _checked(table), None
        return _checked(_tidied(table_of(parse_json(line)))), None
    except Invalid as invalid:
        return exact, f"line {number}: {invalid}"
    except (ValueError, RecursionError) as error:
        hint = f"; it has {what}" if (what := stray_in(line)) else ""
        return None, f"line {number} is not valid JSON: {getattr(error, 'msg', error)}{hint}"


def _tidied(table: dict[Any, Any]) -> dict[Any, Any]:
    name = tidy(next((value for key, value in table.items() if key.lower() == "command"), None), Options(COMMANDS))
    if not isinstance(name, str) or name not in COMMANDS:
        return table
    shapes = cast("Fields", record(COMMANDS[name]).shape).shapes
    return tidy(table, Fields({"command": Options(COMMANDS), **_AROUND_A_COMMAND, **shapes}))
