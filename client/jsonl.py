"""The readable form of a log: one JSON command a line, with its `time`."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..replica.language.entry import Entry, pack, unpack
from ..replica.language.schema import Invalid, integer, table_of
from ..replica.language.units import check_plain
from .files import open_text, parse_json

_TIME = integer(-(2**62), 2**62)


Line = tuple[Entry, str | None]
"""An entry; or an empty one, which is rejected, and why the line could not be made an entry."""


def to_line(entry: Entry) -> str:
    """An entry that JSON could not give back byte for byte, such as garbage, is written as `raw` base64."""
    try:
        check_plain(table := unpack(entry.data), depth=-8)
        if "command" in table and "time" not in table and pack(table) == entry.data:
            return json.dumps({**table, "time": entry.time})
    except Invalid:
        pass
    return json.dumps({"raw": b64encode(entry.data).decode(), "time": entry.time})


def from_tables(tables: Iterable[object]) -> Iterator[Line]:
    time = 0
    for offset, value in enumerate(tables):
        try:
            if isinstance(value, Invalid):
                raise value
            table = dict(table_of(value))
            time = _time(table.pop("time", None), time)
            yield Entry(offset, time, _raw(table["raw"]) if list(table) == ["raw"] else pack(table)), None
        except Invalid as invalid:
            yield Entry(offset, time, b""), str(invalid)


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


def from_file(path: Path) -> Iterator[Line]:
    with open_text(path) as file:
        yield from from_tables(_parse(number, line) for number, line in enumerate(file, 1) if line.strip())


def _parse(number: int, line: str) -> object:
    try:
        return parse_json(line)
    except (ValueError, RecursionError) as error:
        return Invalid(f"line {number} is not valid JSON: {getattr(error, 'msg', error)}")
