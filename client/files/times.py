"""Moments as people write them. The log has only milliseconds since 1970."""

from datetime import UTC, date, datetime, timedelta

from ...replica.language.schema import Invalid, shown
from ...replica.language.units import duration
from . import spelling

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EXAMPLES = "2031-03-09T14:00Z, 2031-03-09T15:00+01:00, now, -2h or +2h"
_SMALLEST_MILLISECONDS = 10**11
"""As seconds this is the year 5138, and as milliseconds 1973."""


def parse_time(value: object, now: int) -> int:
    """From ISO 8601 with a zone, a date and time that TOML or YAML has read, or a duration from now or ago."""
    value = value.strip() if isinstance(value, str) else value
    match value:
        case str() if value.lower() == "now":
            return now
        case str() if value.startswith("+"):
            return now + spelling.read(duration(), value[1:])
        case str() if value.startswith("-"):
            return now - spelling.read(duration(), value[1:])
        case str():
            try:
                return parse_time(datetime.fromisoformat(value.upper().replace(" UTC", "Z")), now)
            except ValueError as error:
                if isinstance(error, Invalid):
                    raise
        case datetime() if value.tzinfo is not None:
            return (value - _EPOCH) // timedelta(milliseconds=1)
        case date():
            raise Invalid(f"{value.isoformat()} names no time zone; write it as in {_EXAMPLES}")
        case int() if type(value) is int and (value == 0 or value >= _SMALLEST_MILLISECONDS):
            return value
        case _:
            pass
    raise Invalid(f"{shown(value)} is no time; write it as in {_EXAMPLES}")
