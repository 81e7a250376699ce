"""Strict reading of plain data into attrs records, and writing them back.

Nothing is coerced and no value ignored: whether an entry is valid must be the same on every node, for ever.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from enum import Enum, StrEnum, auto
from functools import cache
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar, cast

import attrs

from ...errors import Error
from .. import limits

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

_MOST_LISTED = 32


class Invalid(Error, ValueError):
    """Data that breaks a rule, with the path of the field that does."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.problem, self.path = problem, path

    def inside(self, *path: str | int) -> Invalid:
        return Invalid(self.problem, *path, *self.path)

    def __str__(self) -> str:
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path)
        return f"{where.removeprefix('.')}: {self.problem}" if where else self.problem


class Plain(Enum):
    TEXT = auto()
    INTEGER = auto()
    FLAG = auto()
    DURATION = auto()
    QUANTITY = auto()
    AMOUNTS = auto()
    """A table of quantities, by resource."""
    ANYTHING = auto()


Since = Mapping[str, int]
"""The rules version that brought each field or option, for those that the first version lacks."""
_ALWAYS: Since = MappingProxyType({})


class Options(NamedTuple):
    values: Collection[str]
    since: Since = _ALWAYS


class Items(NamedTuple):
    shape: Shape


class Values(NamedTuple):
    """A table whose keys are its author's own."""

    shape: Shape
    newer_keys: tuple[tuple[str, int], ...] = ()
    """Patterns of the keys that the first rules version refuses, each with the version that has brought them."""


class Fields(NamedTuple):
    shapes: Mapping[str, Shape]
    since: Since = _ALWAYS


Shape = Plain | Options | Items | Values | Fields
"""What a kind is read from. It tells the readers of people's files what was meant, and `versions` what is too new."""


class Kind(Generic[T]):
    """How one type of value is read from plain data, and written back."""

    def __init__(self, shape: Shape, read: Callable[[Any], T], write: Callable[[T], Any] = lambda value: value) -> None:
        self.shape, self.read, self.write = shape, read, write


def of(kind: Kind[Any], default: object = attrs.NOTHING, *, since: int = 1) -> Any:
    """Declare a field. One that a later rules version has brought needs a default, which is what older entries mean."""
    if since > 1 and default is attrs.NOTHING:
        raise TypeError("a field with `since` needs a default")
    return attrs.field(default=default, metadata={Kind: kind, "since": since})


def shown(value: object) -> str:
    """A short and safe rendering of a value that someone sent."""
    if isinstance(value, dict | list | tuple):
        return "a table" if isinstance(value, dict) else "a list"
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def suggestion(wrong: object, known: Iterable[str]) -> str:
    """The known word that `wrong` is a slip for. If it is no slip but another word, the choices are listed."""
    options = sorted(known)
    typed = wrong[: limits.NAME_LENGTH].lower() if type(wrong) is str else ""
    # One slip leaves this much of a word. So `jbo` is taken for `job`, but `pools` not for `ports`.
    likeness = 0.75 if len(typed) > 3 else 0.6
    if near := get_close_matches(typed, options, n=1, cutoff=likeness):
        return f"did you mean {near[0]!r}?"
    others = len(options) - _MOST_LISTED
    return f"expected one of {', '.join(options[:_MOST_LISTED])}" + (f" and {others:,} more" if others > 0 else "")


def unknown_key(key: object, known: Iterable[str]) -> Invalid:
    return Invalid(f"unknown key {shown(key)}; {suggestion(key, known)}")


def table_of(value: object) -> dict[Any, Any]:
    if type(value) is not dict:
        raise Invalid(f"expected a table of keys and values, not {shown(value)}")
    return cast("dict[Any, Any]", value)


_RECORDS: dict[type, Kind[Any]] = {}


def record(cls: type[T]) -> Kind[T]:
    """An attrs class whose fields were declared with `of`. A null counts as absent; defaults aren't written."""
    if cls not in _RECORDS:
        _RECORDS[cls] = _compile(cls)
    return _RECORDS[cls]


def _compile(cls: type[T]) -> Kind[T]:
    fields = attrs.fields_dict(cast("type[attrs.AttrsInstance]", cls))
    readers = {name: field.metadata[Kind].read for name, field in fields.items()}
    writers = [(name, field.default, field.metadata[Kind].write) for name, field in fields.items()]
    required = [name for name, field in fields.items() if field.default is attrs.NOTHING]

    def read(value: object) -> T:
        arguments: dict[str, object] = {}
        for key, item in table_of(value).items():
            if item is None:
                continue  # even under a key that only later rules know
            if key not in readers:
                raise unknown_key(key, readers)
            try:
                arguments[key] = readers[key](item)
            except Invalid as invalid:
                raise invalid.inside(key) from None
        for name in required:
            if name not in arguments:
                raise Invalid("is required", name)
        return cls(**arguments)

    def write(instance: T) -> dict[str, object]:
        return {name: put(value) for name, default, put in writers if (value := getattr(instance, name)) != default}

    shapes = {name: field.metadata[Kind].shape for name, field in fields.items()}
    since = {name: version for name, field in fields.items() if (version := field.metadata["since"]) > 1}
    return Kind(Fields(shapes, since), read, write)


def integer(low: int = 0, high: int = 2**63 - 1) -> Kind[int]:
    def read(value: object) -> int:
        if type(value) is not int:
            raise Invalid(f"expected a whole number, not {shown(value)}")
        if not low <= value <= high:
            raise Invalid(f"must be at least {low:,}" if value < low else f"must be at most {high:,}")
        return value

    return Kind(Plain.INTEGER, read)


def text(pattern: str, rule: str, length: int = limits.NAME_LENGTH) -> Kind[str]:
    # Some take a millisecond to compile, and a short command needs few of them.
    compiled = cache(lambda: re.compile(pattern))

    def read(value: object) -> str:
        if type(value) is str and len(value) <= length and compiled().fullmatch(value):
            return value
        if type(value) is not str:
            raise Invalid(f"expected text, not {shown(value)}; put it in quotes")
        if len(value) > length:
            raise Invalid(f"is over {length:,} characters long")
        raise Invalid(f"{shown(value)} {rule}")

    return Kind(Plain.TEXT, read)


def choice(options: type[E], *, since: Since = _ALWAYS) -> Kind[E]:
    by_value = {option.value: option for option in options}

    def read(value: object) -> E:
        if type(value) is not str or value not in by_value:
            raise Invalid(f"{shown(value)} is no option; {suggestion(value, by_value)}")
        return by_value[value]

    return Kind[E](Options(list(by_value), since), read, lambda option: option.value)


def sequence(kind: Kind[T], most: int, least: int = 0) -> Kind[tuple[T, ...]]:
    def read(value: object) -> tuple[T, ...]:
        if type(value) is not list:
            raise Invalid(f"expected a list, not {shown(value)}")
        raw = cast("list[object]", value)
        if not least <= len(raw) <= most:
            raise Invalid("must not be empty" if len(raw) < least else f"has over {most:,} items")
        items: list[T] = []
        for index, item in enumerate(raw):
            try:
                items.append(kind.read(item))
            except Invalid as invalid:
                raise invalid.inside(index) from None
        return tuple(items)

    return Kind[tuple[T, ...]](Items(kind.shape), read, lambda items: [kind.write(item) for item in items])


def row(*kinds: Kind[Any]) -> Kind[tuple[Any, ...]]:
    """A list of fixed length, each place with a plain kind of its own."""
    readers = [kind.read for kind in kinds]

    def read(value: object) -> tuple[Any, ...]:
        if type(value) is not list or len(items := cast("list[object]", value)) != len(readers):
            raise Invalid(f"expected a list of {len(readers)} items")
        return tuple([reader(item) for reader, item in zip(readers, items, strict=True)])

    return Kind(Plain.ANYTHING, read)


def then(kind: Kind[T], refine: Callable[[T], T]) -> Kind[T]:
    """A kind whose values are checked or put in order once they are read."""
    return Kind[T](kind.shape, lambda value: refine(kind.read(value)), kind.write)


def _read_flag(value: object) -> bool:
    if type(value) is not bool:
        raise Invalid(f"expected true or false, not {shown(value)}")
    return value


FLAG = Kind(Plain.FLAG, _read_flag)
COUNT = integer()
# Spelt out in code points: what counts as a letter changes with Python's Unicode tables.
NAME = text(
    r"(?!\.\.?\Z)[^\x00-\x20/\x7f-\xa0\ud800-\udfff]+",
    "is no name: give one, without spaces, slashes or control characters",
)
NAMES = then(sequence(NAME, limits.TAGS), lambda names: tuple(sorted(set(names))))
ARGUMENT = text(r"[^\x00\ud800-\udfff]*", "has a character that no argument may have", limits.TEXT_LENGTH)
COMMAND = sequence(ARGUMENT, 4096, least=1)
