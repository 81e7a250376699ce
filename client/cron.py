"""When a job's schedule is due. Times are timestamps, in milliseconds."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from ..replica.language.job_spec import JobSpec
from ..replica.language.schema import Invalid, shown, suggestion

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def next_due(spec: JobSpec, after: int) -> int | None:
    """None if it never is again. Raises `Invalid` for a schedule or a time zone that this machine can't read."""
    return next((time for time in _due_times(spec, after, backwards=False) if time > after), None)


def last_due(spec: JobSpec, until: int) -> int | None:
    return next((time for time in _due_times(spec, until + 1000, backwards=True) if time <= until), None)


def check_schedule(spec: JobSpec, now: int) -> None:
    if next_due(spec, now) is None:
        raise Invalid(f"{shown(spec.schedule)} is never due", "schedule")


def _due_times(spec: JobSpec, start: int, *, backwards: bool) -> Iterator[int]:
    written = (spec.schedule or "").strip().lower()
    if written.startswith("@") and written not in _NICKNAMES:
        raise Invalid(f"{shown(written)} is unknown; {suggestion(written, _NICKNAMES)}", "schedule")
    try:
        zone = ZoneInfo(spec.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f"{shown(spec.time_zone)} is unknown: give one such as Europe/Stockholm", "time_zone") from None
    try:
        moments = CronSim(_NICKNAMES.get(written, written), datetime.fromtimestamp(start // 1000, zone), backwards)
    except (CronSimError, ValueError, OverflowError) as error:
        raise Invalid(f"{shown(written)} is no cron expression: {str(error).lower()}", "schedule") from None
    return (int(moment.timestamp()) * 1000 for moment in moments)
