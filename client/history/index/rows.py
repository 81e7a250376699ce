"""Choosing among the rows of a block, and unpacking the chosen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
import msgspec

from ....replica.changes import Change, SetAsideChanged
from ....replica.digest import KINDS
from ....replica.event import Event
from ....replica.views.events import Filter
from ....scheduler.model.schedule import Promise, SetAside
from .block import UNICODE_ERRORS, Row
from .standing import Standing

RowTest = Callable[[Row], bool]
"""A cheap test that saves unpacking most rows. A row that passes it may still be of no interest."""


class Unpacked(NamedTuple):
    event: Event
    standings: dict[str, Standing]


def any_row(row: Row) -> bool:
    return True


def touches_a_job(row: Row) -> bool:
    return bool(row.standings)


def mentions(*names: str) -> RowTest:
    """Rows with any of these names. A name is packed alike wherever it stands, so its bytes can be searched for."""
    packed = [msgpack.packb(name, unicode_errors=UNICODE_ERRORS) for name in names]
    return lambda row: any(name in row.heading or name in row.changes for name in packed)


def may_pass(wanted: Filter) -> RowTest:
    name = wanted.job or wanted.node or wanted.user or wanted.command
    return mentions(name) if name else any_row


def unpack(row: Row) -> Unpacked:
    changes: list[Change] = []
    if row.changes:
        _, codes, fields = msgpack.unpackb(row.changes)
        changes = [_change(KINDS[code], each) for code, each in zip(codes, fields, strict=True)]
    event = Event(*msgpack.unpackb(row.heading, unicode_errors=UNICODE_ERRORS), changes=changes)
    return Unpacked(event, msgspec.msgpack.decode(row.standings, type=dict[str, Standing]) if row.standings else {})


def _change(kind: type[Change], fields: list[Any]) -> Change:
    if kind is SetAsideChanged and (hold := fields[0]) is not None:
        # Only their lengths tell the two kinds of hold apart.
        return SetAsideChanged(msgspec.convert(hold, Promise if len(hold) == len(Promise._fields) else SetAside))
    return SetAsideChanged(None) if kind is SetAsideChanged else msgspec.convert(fields, kind)
