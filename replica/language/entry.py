"""Entries as bytes: one msgpack table each, holding a command and, optionally, its envelope."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgpack

from .. import limits
from .commands import Command
from .schema import COUNT, NAME, Invalid, record, shown, suggestion, table_of
from .versions import refuse_newer


class Entry(NamedTuple):
    offset: int
    time: int
    """Milliseconds since 1970 by the log's clock, which may leap either way."""
    data: bytes


Line = tuple[Entry, str | None]
"""An entry, and for one from a file that is going to be rejected, what was wrong with its line."""


class Envelope(NamedTuple):
    """What makes a command safe to send again after a timeout."""

    id: str | None = None
    seen: int | None = None
    """The length of the log when the command was first sent."""


NO_ENVELOPE = Envelope()


def to_table(command: Command) -> dict[str, Any]:
    return {"command": command.name, **record(type(command)).write(command)}


def encode(command: Command, envelope: Envelope = NO_ENVELOPE) -> bytes:
    return pack({**to_table(command), **{key: value for key, value in envelope._asdict().items() if value is not None}})


def pack(table: object) -> bytes:
    try:
        data = msgpack.packb(table)
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(f"cannot be written as an entry: {error}") from None
    _check_size(data)
    return data


def unpack(data: bytes) -> dict[Any, Any]:
    _check_size(data)
    try:
        value = msgpack.unpackb(data)
    except (ValueError, TypeError, OverflowError):
        raise Invalid("the entry is not msgpack") from None
    return table_of(value)


def _check_size(data: bytes) -> None:
    if len(data) > limits.ENTRY_BYTES:
        raise Invalid(f"the entry has {len(data):,} bytes, over the limit of {limits.ENTRY_BYTES:,}")


def pop_envelope(table: dict[Any, Any]) -> Envelope:
    if "id" not in table and "seen" not in table:
        return NO_ENVELOPE
    values: list[Any] = []
    for key, kind in ("id", NAME), ("seen", COUNT):
        value = table.pop(key, None)
        try:
            values.append(None if value is None else kind.read(value))
        except Invalid as invalid:
            raise invalid.inside(key) from None
    return Envelope(*values)


def pop_command(table: dict[Any, Any], known: Mapping[str, type[Command]], rules: int) -> Command:
    """Read one of the known commands, as it can be said under this rules version."""
    name = table.pop("command", None)
    if type(name) is not str or name not in known:
        problem = "is required" if name is None else f"{shown(name)} is unknown; {suggestion(name, known)}"
        raise Invalid(problem, "command")
    refuse_newer(known[name], table, rules)
    return record(known[name]).read(table)
