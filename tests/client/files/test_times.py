"""Times as people write them."""

import tomllib

import pytest
import yaml

import peerfold
from peerfold.client.files.times import parse_time

NOW, NOON = 1_000_000_000_000, 1_930_824_000_000


@pytest.mark.parametrize(
    ("written", "time"),
    [
        ("now", NOW),
        ("+1h30m", NOW + 5_400_000),
        ("2031-03-09T12:00Z", NOON),
        ("2031-03-09 13:00:00.25+01:00", NOON + 250),
        (tomllib.loads("at = 2031-03-09T07:00:00-05:00")["at"], NOON),
        (yaml.safe_load("2031-03-09T12:00:00Z"), NOON),
        (NOON, NOON),
    ],
)
def test_times(written, time):
    assert parse_time(written, NOW) == time


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ("2031-03-09T12:00", "names no time zone"),
        (tomllib.loads("at = 2031-03-09")["at"], "names no time zone"),
        ("2h", "is no time; write it as in"),
        ("+2", "is no duration"),
        (NOON // 1000, "is no time"),
        (True, "is no time"),
    ],
)
def test_an_ambiguous_time_is_refused(written, problem):
    with pytest.raises(peerfold.Invalid, match=problem):
        parse_time(written, NOW)
