"""From a value as a person wrote it to the one spelling that the log accepts.

The log's own reading is strict, because it is part of the rules. This comes before it, and may grow more lenient in
any release. What it doesn't recognise it leaves as it is, for the strict reading to refuse.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, assert_never, cast

from ...replica.language.schema import Fields, Invalid, Items, Kind, Options, Plain, Shape, Values, shown
from ...replica.language.units import STANDARD_RESOURCES
from ...scheduler.model.machine import GPU
from ...scheduler.model.quantities import CPU
from .misplaced_keys import nearly, refusal
from .words import Bare, Numeral, is_null

T = TypeVar("T")

_RESOURCES = {**STANDARD_RESOURCES, "nvidia.com/gpu": GPU}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TIME_UNITS = {
    word: unit
    for unit, words in {
        "ms": "ms msec millisecond milliseconds",
        "s": "s sec secs second seconds",
        "m": "m min mins minute minutes",
        "h": "h hr hrs hour hours",
        "d": "d day days",
    }.items()
    for word in words.split()
}
_TIME_PART = re.compile(r"\s*([0-9.]+)\s*([a-z]+)\s*")
_CLOCK_TIME = re.compile(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):([0-5][0-9])")
"""As in Slurm's 1-12:30:00. With only two parts it could be hours or minutes."""
_SIZE = re.compile(r"([0-9.]+)\s*(?:([kmgtpe])(i?))?(b?)", re.IGNORECASE)
_WHOLE = re.compile(r"([-+]?[0-9]{1,20}(?:_[0-9]{3})*)(?:\.0+)?")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.0|\.[0-9]*[1-9])?|-?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+")
_LIKE_A_NUMBER = re.compile(r"[-+]?(\.?[0-9][0-9_]*(\.[0-9]*)?|0[xob][0-9a-f_]+|\.inf|\.nan)", re.IGNORECASE)


def read(kind: Kind[T], written: object) -> T:
    """Raises `Invalid`."""
    return kind.read(tidy(written, kind.shape))


def tidy(value: Any, shape: Shape, outer: Fields | None = None) -> Any:
    """`outer` is the table around this one, for telling someone that a key is in the wrong place."""
    if is_null(value):
        return None
    match shape:
        case Fields():
            return _fields(value, shape, outer)
        case Items(each):
            return _items(value, each, outer)
        case Values(each):
            # No value of such a table can be absent, so YAML's `EMPTY:` and `HOME: ~` mean what they show.
            return _table(value, str, lambda _, item: tidy(str(item) if isinstance(item, Bare) else item, each))
        case Options(options):
            return nearly(value, options) or _unmarked(value)
        case Plain():
            return _plain(value, shape)


def _plain(value: Any, shape: Plain) -> Any:
    if isinstance(value, Numeral) and shape is not Plain.TEXT:
        value = int(value.number) if shape is Plain.INTEGER and _WHOLE.fullmatch(value) else value.number
    match shape:
        case Plain.TEXT:
            return _text(value)
        case Plain.INTEGER:
            match = _WHOLE.fullmatch(value.strip()) if isinstance(value, str) else None
            return int(match[1]) if match else _unmarked(value)
        case Plain.FLAG:
            return _FLAGS.get(value.strip().lower(), _unmarked(value)) if isinstance(value, str) else value
        case Plain.DURATION:
            return _duration(value)
        case Plain.QUANTITY:
            return _quantity("", value)
        case Plain.AMOUNTS:
            return _table(value, lambda name: _RESOURCES.get(name.lower(), name), _quantity)
        case Plain.ANYTHING:
            return _anything(value)
        case _:
            assert_never(shape)


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int) else value


def _unmarked(value: Any) -> Any:
    """As an ordinary number or `str`, since the strict reading takes no subclass."""
    return value.number if isinstance(value, Numeral) else str(value) if isinstance(value, str) else value


def _within(place: str | int, tidied: Callable[..., T], *arguments: Any) -> T:
    try:
        return tidied(*arguments)
    except Invalid as invalid:
        raise invalid.inside(place) from None


def _table(value: Any, name_of: Callable[[str], str], item_of: Callable[[str, Any], Any]) -> Any:
    if not isinstance(value, dict):
        return _unmarked(value)
    table: dict[object, Any] = {}
    for key, item in cast("dict[object, Any]", value).items():
        name = name_of(str(key)) if isinstance(key, str) else key
        if name in table:
            raise Invalid(f"the key {name!r} is given twice, once as {shown(key)}")
        table[name] = _within(name, item_of, name, item) if isinstance(name, str) else item
    return table


def _fields(value: Any, shape: Fields, outer: Fields | None) -> Any:
    def name_of(key: str) -> str:
        if name := nearly(key, shape.shapes):
            return name
        raise refusal(key, shape, outer)

    def item_of(name: str, item: Any) -> Any:
        return tidy(_joined(item) if name == "only_items" else item, shape.shapes[name], shape)

    return _table(value, name_of, item_of)


def _joined(value: Any) -> Any:
    """A list of items and ranges stands for the text that has commas between them."""
    return ",".join(map(str, cast("list[object]", value))) if isinstance(value, list | tuple) else value


def _items(value: Any, each: Shape, outer: Fields | None) -> Any:
    """One table or one word stands for a list of one. Several words are never split: no shell is at work."""
    is_one = isinstance(value, dict) if isinstance(each, Fields) else isinstance(value, str) and _is_word(value)
    items: Any = [value] if is_one else value
    if not isinstance(items, list | tuple):
        return _unmarked(items)
    return [_within(index, tidy, item, each, outer) for index, item in enumerate(cast("list[Any]", items))]


def _is_word(text: str) -> bool:
    return re.fullmatch(r"[^\s,;]+", text) is not None


def _duration(value: Any) -> Any:
    if value is False:
        return "off"
    if not isinstance(value, str | int) or value is True:
        return value
    text = str(value).strip()
    if re.fullmatch(r"[0-9.]+\s*M", text):
        raise Invalid(f"{text} could be minutes or months: write it in m or in d")
    if clock := _CLOCK_TIME.fullmatch(text):
        return "{}d{}h{}m{}s".format(*clock.groups("0"))
    if text.lower() in ("0", "off"):
        return "0s" if text == "0" else "off"
    with suppress(KeyError):
        if text and not _TIME_PART.sub("", text.lower()):
            return "".join(number + _TIME_UNITS[unit] for number, unit in _TIME_PART.findall(text.lower()))
    return _unmarked(value)


def _quantity(resource: str, value: Any) -> Any:
    """`512MiB` and `2gb` mean what they say. A lone `m` is a thousandth, as in Kubernetes."""
    match = _SIZE.fullmatch(value.strip()) if isinstance(value, str) and not isinstance(value, Numeral) else None
    if match is None:
        return _unmarked(value)
    number, prefix, binary, in_bytes = match.groups("")
    if not (binary or in_bytes) and (prefix == "m" or (prefix == "M" and resource in (CPU, GPU))):
        return f"{number}m"
    return number + (f"{prefix.upper()}i" if binary else prefix.upper().replace("K", "k"))


def _anything(value: Any) -> Any:
    """Here no field says what was meant, so a bare word must be clear by itself."""
    if isinstance(value, dict):
        return _table(value, str, lambda _, item: tidy(item, Plain.ANYTHING))
    if isinstance(value, list | tuple):
        return _items(value, Plain.ANYTHING, None)
    if not isinstance(value, Bare):
        return _unmarked(value)
    if (word := value.lower()) in ("true", "false"):
        return _FLAGS[word]
    if word in _FLAGS:
        raise Invalid(f"{value} could be text or not: put it in quotes, or write {str(_FLAGS[word]).lower()}")
    if _NUMBER.fullmatch(word):
        return int(word) if word.lstrip("-").isdigit() else float(word)
    if _LIKE_A_NUMBER.fullmatch(word):
        raise Invalid(f"{value} could be text or a number: put it in quotes, or write the number in its shortest form")
    return str(value)
