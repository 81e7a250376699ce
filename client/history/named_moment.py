"""A moment of a log, as people name one."""

import time
from contextlib import suppress

from ...replica.language.schema import COUNT, Invalid
from ...replica.language.units import duration, parse_count
from ..files import spelling
from ..files.times import parse_time
from .moment import END, Moment


def read_moment(value: object) -> Moment:
    """A whole number is an offset, a duration is how long ago, and anything else is a time. Raises `Invalid`."""
    now = time.time_ns() // 1_000_000
    match value:
        case None:
            return END
        case int():
            return Moment(offset=COUNT.read(value))
        case str() if value.isdecimal():
            return Moment(offset=parse_count(value))
        case str() if value.startswith("+"):
            raise Invalid(f"the log has only the past; did you mean -{value[1:]}?")
        case _:
            with suppress(Invalid):
                return Moment(time=now - spelling.read(duration(), value))
            return Moment(time=parse_time(value, now))
