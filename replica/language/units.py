"""Durations, quantities and free-form parameters, read exactly: no float takes part in any arithmetic."""

import json
import re
from fractions import Fraction
from math import ceil, floor
from typing import cast

from ...scheduler.model.machine import GPU, PEERS, WHOLE, Resources
from ...scheduler.model.quantities import CPU, MEMORY, TIME_UNITS, format_duration, format_quantity
from .. import limits
from ..slot import Slot
from .schema import COUNT, NAME, Invalid, Kind, Plain, shown, table_of

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_TIME_PART = re.compile(rf"({_NUMBER})(ms|d|h|m|s)")
_QUANTITY = re.compile(rf"({_NUMBER})(?:([eE][+-]?[0-9]{{1,2}})|(m|[kMGTPE]|[KMGTPE]i))?")
_FACTORS = {
    None: Fraction(1),
    "m": Fraction(1, 1000),
    **{unit: Fraction(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Fraction(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}
_MIB = 1 << 20
_LONGEST_COUNT = 19
STANDARD_RESOURCES = {CPU: CPU, "cpus": CPU, GPU: GPU, "gpus": GPU, MEMORY: MEMORY, "mem": MEMORY, PEERS: PEERS}
"""By the names that people give them."""


def parse_count(digits: str) -> int:
    """An offset, a token or a slot's number, as someone has typed it."""
    if not digits.isdecimal() or len(digits) > _LONGEST_COUNT:
        raise Invalid(f"{shown(digits)} is no whole number of at most {_LONGEST_COUNT} digits")
    return COUNT.read(int(digits))


def parse_slot(text: str) -> Slot:
    match text.split("/"):
        case [job, task, number] if job and task and number.isdecimal():
            return Slot(job, task, parse_count(number))
        case _:
            raise Invalid(f"{shown(text)} is not of the form JOB/TASK/SLOT, as in crawl/fetch/17")


def parse_duration(value: object) -> int:
    """Milliseconds, from text such as `1500ms`, `90s` or `1h30m`."""
    if type(value) is not str or not 0 < len(value) <= 64 or _TIME_PART.sub("", value):
        raise Invalid(f"{shown(value)} is no duration: give a number and a unit, as in 500ms, 90s or 1h30m")
    total = sum((Fraction(number) * TIME_UNITS[unit] for number, unit in _TIME_PART.findall(value)), Fraction())
    if total.denominator != 1:
        raise Invalid(f"{value} is finer than a millisecond")
    if total > limits.DURATION_MS:
        raise Invalid(f"{value} is over 100 years")
    return int(total)


def duration(least: int = 0) -> Kind[int]:
    def read(value: object) -> int:
        if (milliseconds := parse_duration(value)) < least:
            raise Invalid(f"must be at least {format_duration(least)}")
        return milliseconds

    return Kind(Plain.DURATION, read, format_duration)


OFF = -1
DURATION_OR_OFF = Kind[int](
    Plain.DURATION,
    lambda value: OFF if value == "off" else parse_duration(value),
    lambda value: "off" if value == OFF else format_duration(value),
)


def parse_quantity(resource: str, value: object, *, round_up: bool) -> int:
    """MiB of memory, whole peers, or thousandths of anything else, from a quantity as Kubernetes writes it."""
    # A float's shortest text is what its author wrote, and is the same on every platform.
    match = _QUANTITY.fullmatch(str(value)) if type(value) in (str, int, float) else None
    if match is None:
        raise Invalid(f"{shown(value)} is no quantity: write it as in 2, 0.5, 500m, 512Mi or 2G")
    exact = Fraction(match[1] + (match[2] or "")) * _FACTORS[match[3]]
    if resource in (CPU, GPU) and match[3] not in (None, "m", "k"):
        raise Invalid(f"{value} is too large for {resource}; for thousandths write {match[1]}m")
    if resource == MEMORY:
        if 0 < exact < _MIB:
            raise Invalid(f"{value} is under 1Mi: memory without a unit is in bytes; did you mean {match[1]}Mi?")
        amount = ceil(exact / _MIB) if round_up else floor(exact / _MIB)
    elif resource == PEERS:
        if exact.denominator != 1:
            raise Invalid(f"{value} is no whole number")
        amount = int(exact)
    elif (exact * WHOLE).denominator != 1:
        raise Invalid(f"{value} is finer than a thousandth")
    else:
        amount = int(exact * WHOLE)
    if amount > limits.QUANTITY:
        raise Invalid(f"{value} is too large")
    return amount


def _read_memory_size(value: object) -> int:
    if not (mebibytes := parse_quantity(MEMORY, value, round_up=True)):
        raise Invalid("must be at least 1Mi")
    return mebibytes


MEMORY_SIZE = Kind[int](Plain.QUANTITY, _read_memory_size, lambda mebibytes: format_quantity(MEMORY, mebibytes))


def resources(*, round_up: bool) -> Kind[Resources]:
    """Requests round up to whole MiB and capacities down, so that rounding never overcommits."""

    def read(value: object) -> Resources:
        amounts = _read_amounts(value, round_up=round_up)
        if reserved := [name for name, _ in amounts if name in (PEERS, "max")]:
            raise Invalid(f"no resource can be named {reserved[0]!r}")
        return tuple(pair for pair in amounts if pair[1])

    return Kind(Plain.AMOUNTS, read, _write_amounts)


def _read_amounts(value: object, *, round_up: bool) -> Resources:
    table = table_of(value)
    if len(table) > limits.RESOURCES:
        raise Invalid(f"names over {limits.RESOURCES} resources")
    amounts: list[tuple[str, int]] = []
    for key, quantity in table.items():
        name = NAME.read(key)
        # Any name is a resource, so these would be ones that no node offers.
        if name.isascii() and (meant := STANDARD_RESOURCES.get(name.lower(), name)) != name:
            raise Invalid(f"no resource can be named {name!r}; did you mean {meant!r}?")
        try:
            amounts.append((name, parse_quantity(name, quantity, round_up=round_up)))
        except Invalid as invalid:
            raise invalid.inside(name) from None
    return tuple(sorted(amounts))


def _write_amounts(amounts: Resources) -> dict[str, str]:
    return {name: format_quantity(name, amount) for name, amount in amounts}


QUOTA = Kind(Plain.AMOUNTS, lambda value: _read_amounts(value, round_up=False), _write_amounts)
"""A queue's guarantee or max, in which `peers` is a resource and a zero counts."""


def check_plain(value: object, depth: int = 0) -> None:
    """Refuse whatever JSON cannot carry unchanged."""
    if depth > limits.NESTING:
        raise Invalid(f"nests over {limits.NESTING} deep")
    if type(value) is dict:
        for key, item in table_of(cast("object", value)).items():
            if type(key) is not str:
                raise Invalid(f"the key {shown(key)} is not text; put it in quotes")
            check_plain(item, depth + 1)
    elif type(value) is list:
        for item in cast("list[object]", value):
            check_plain(item, depth + 1)
    elif type(value) not in (str, int, float, bool, type(None)) or str(value) in _NOT_FINITE.get(type(value), ()):
        raise Invalid(f"{shown(value)} is not text, a finite number, true, false, null, a list or a table")


_NOT_FINITE: dict[type, tuple[str, ...]] = {float: ("nan", "inf", "-inf")}


def _read_params(value: object) -> str:
    check_plain(table_of(value))
    written = json.dumps(value, sort_keys=True, separators=(",", ":"))
    if len(written) > limits.TEXT_LENGTH:
        raise Invalid(f"is over {limits.TEXT_LENGTH:,} bytes as JSON")
    return written


PARAMS = Kind(Plain.ANYTHING, _read_params, json.loads)
"""Kept as JSON text: immutable, and opaque to the reducer."""
