"""Jobs, settings and reservations as people write them: in a file, or as a table in a program."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from ...log.address import Address
from ...replica.language.commands import CONFIGURE, SIGNATURE, Configure
from ...replica.language.job_spec import JOB, JobSpec
from ...replica.language.reservation_spec import RESERVATION, ReservationSpec
from ...replica.language.schema import Fields, Invalid, Kind, table_of
from ..errors import InvalidFile
from . import spelling
from .parse import parse_file
from .times import parse_time

T = TypeVar("T")
Written = Mapping[str, Any] | Address


def read_written(kind: Kind[T], given: Written) -> T:
    if isinstance(given, Mapping):
        return spelling.read(kind, dict(given))
    parsed = parse_file(path := Path(given))
    try:
        return spelling.read(kind, parsed)
    except Invalid as invalid:
        raise InvalidFile(f"{path}: {invalid}") from None
    except RecursionError:
        raise InvalidFile(f"{path}: its tables and lists nest too deep") from None


def read_job(given: Written) -> JobSpec:
    return read_written(Kind(JOB.shape, with_known_schedule), given)


def with_known_schedule(value: object) -> JobSpec:
    if (spec := JOB.read(value)).schedule:
        from ..cron import check_schedule  # other jobs don't pay for the imports

        check_schedule(spec, time.time_ns() // 1_000_000)
    return spec


def read_settings(given: Written) -> Configure:
    shapes = cast("Fields", CONFIGURE.shape).shapes
    settable = Fields({name: shape for name, shape in shapes.items() if name not in (*SIGNATURE, "rules")})
    return read_written(Kind(settable, _some_settings), given)


def _some_settings(value: object) -> Configure:
    if (settings := CONFIGURE.read(value)) == Configure():
        raise Invalid("no setting has a value")
    return settings


def read_reservation(given: Written) -> ReservationSpec:
    return read_written(Kind(RESERVATION.shape, _with_times), given)


def _with_times(value: object) -> ReservationSpec:
    table, now = dict(table_of(value)), time.time_ns() // 1_000_000
    if table.get("period") is not None and table.get("arrival") is None:
        table["arrival"] = "now"  # the window is what repeats, so it can't be open-ended
    for key in "arrival", "deadline":
        try:
            table[key] = None if table.get(key) is None else parse_time(table[key], now)
        except Invalid as invalid:
            raise invalid.inside(key) from None
    return RESERVATION.read(table)
