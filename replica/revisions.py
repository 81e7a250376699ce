"""What a job has been, and who made it so."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from .language.job_spec import JobSpec
from .language.schema import Invalid


class Origin(StrEnum):
    """How a revision came about."""

    SUBMIT = "submit"
    SCALE = "scale"
    ROLLBACK = "rollback"
    AUTO_REVERT = "auto-revert"
    SCHEDULE = "schedule"


class Revision(NamedTuple):
    number: int
    """The offset of its entry."""
    spec: JobSpec
    user: str
    time: int | None = None
    origin: Origin | None = None
    """The time and origin are None for a revision that was made under rules 1."""
    reason: str | None = None


def spec_at(revisions: Sequence[Revision], number: int) -> JobSpec:
    """The spec of one of a job's revisions. Raises `Invalid` if the job does not keep that one."""
    specs = {revision.number: revision.spec for revision in revisions}
    if number not in specs:
        raise Invalid(f"job {revisions[-1].spec.id} has no revision {number}; it keeps {', '.join(map(str, specs))}")
    return specs[number]
