"""Refusing a command, a field or an option that the log's rules version does not have yet.

An older release rejects such an entry because it does not know the word. A newer one must reject it too, or the two
would disagree. So what counts is what the entry says, even if it only spells out a default.
"""

import re
from functools import cache
from typing import Any, cast

from .commands import Command
from .schema import Fields, Invalid, Items, Options, Plain, Shape, Values, record, shown


def refuse_newer(command: type[Command], table: dict[Any, Any], rules: int) -> None:
    """`table` has the command's fields, not yet read. What is wrong with it in other ways is left to the reader."""
    if _newest_of(command) <= rules:
        return
    if command.since > rules:
        raise _too_new(command.since, rules, shown(command.name)).inside("command")
    _check(table, record(command).shape, rules)


@cache
def _newest_of(command: type[Command]) -> int:
    return max(command.since, _newest_in(record(command).shape))


def _newest_in(shape: Shape) -> int:
    match shape:
        case Plain():
            return 1
        case Options():
            return max(shape.since.values(), default=1)
        case Items(inner):
            return _newest_in(inner)
        case Values(inner, newer_keys):
            return max([_newest_in(inner), *(since for _, since in newer_keys)])
        case Fields():
            return max([*shape.since.values(), *map(_newest_in, shape.shapes.values())], default=1)


def _check(value: object, shape: Shape, rules: int) -> None:
    if isinstance(shape, Options) and type(value) is str and shape.since.get(value, 1) > rules:
        raise _too_new(shape.since[value], rules, shown(value))
    for key, item, inner in _parts(value, shape):
        try:
            if isinstance(shape, Fields) and shape.since.get(key, 1) > rules:
                raise _too_new(shape.since[key], rules, "this field")
            for pattern, since in shape.newer_keys if isinstance(shape, Values) else ():
                if since > rules and type(key) is str and re.fullmatch(pattern, key):
                    raise _too_new(since, rules, "such a name")
            _check(item, inner, rules)
        except Invalid as invalid:
            raise invalid.inside(key) from None


def _parts(value: object, shape: Shape) -> list[tuple[Any, object, Shape]]:
    """The key or index, the value and the shape of everything that lies directly inside a value."""
    if isinstance(shape, Items) and type(value) is list:
        return [(index, item, shape.shape) for index, item in enumerate(cast("list[object]", value))]
    table = cast("dict[Any, object]", value) if type(value) is dict else {}
    if isinstance(shape, Values):
        return [(key, item, shape.shape) for key, item in table.items()]
    if isinstance(shape, Fields):  # in which a null counts as absent
        return [
            (key, item, shape.shapes[key]) for key, item in table.items() if key in shape.shapes and item is not None
        ]
    return []


def _too_new(since: int, rules: int, what: str) -> Invalid:
    return Invalid(
        f"{what} needs rules version {since}, and the log is at version {rules}; run `peerfold upgrade` first"
    )
