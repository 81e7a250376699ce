"""What a job has been, and who made it so."""

from enum import StrEnum
from typing import NamedTuple

from .language.job_spec import JobSpec


class Origin(StrEnum):
    """How a revision came about."""

    SUBMIT = "submit"
    SCALE = "scale"
    ROLLBACK = "rollback"
    AUTO_REVERT = "auto-revert"


class Revision(NamedTuple):
    number: int
    """The offset of its entry."""
    spec: JobSpec
    user: str
    time: int | None = None
    origin: Origin | None = None
    """These two are not known of one that was made under rules that keep no revisions."""
    reason: str | None = None
