"""The replica that one entry is building. It never leaves `apply`."""

from ..scheduler.cycle import Edit
from .changes import Change, next_digest
from .entry import Entry
from .state import Replica


class Rejected(Exception):
    """A valid command that cannot apply now. Handlers raise it before they change anything."""


class Update:
    __slots__ = (
        "beats",
        "before",
        "changes",
        "claimed",
        "claims",
        "clock",
        "edits",
        "ended",
        "fault",
        "held",
        "ids",
        "jobs",
        "members",
        "offset",
        "reservations",
        "schedule",
        "settings",
        "time",
    )

    def __init__(self, replica: Replica, entry: Entry) -> None:
        self.before, self.offset, self.time = replica, entry.offset, entry.time
        step, longest = entry.time - replica.time, replica.settings.max_time_step
        self.clock = replica.clock + max(0, step if longest is None else min(step, longest))
        self.settings, self.schedule, self.ids = replica.settings, replica.schedule, replica.ids
        self.members, self.beats = replica.members, replica.beats
        self.jobs, self.ended, self.reservations = replica.jobs, replica.ended, replica.reservations
        self.claims, self.held, self.claimed = replica.claims, replica.held, replica.claimed
        self.changes: list[Change] = []
        self.edits: list[Edit] = []
        """What the scheduler has yet to be told."""
        self.fault: str | None = None

    def count_claims(self, job: str, change: int) -> None:
        count = self.claimed.get(job, 0) + change
        self.claimed = self.claimed.set(job, count) if count else self.claimed.discard(job)

    def commit(self) -> Replica:
        digest = self.before.digest
        return Replica(
            self.offset,
            self.time,
            min(self.clock, 2**63 - 1),
            next_digest(digest, self.offset, self.changes) if self.changes else digest,
            self.settings,
            self.schedule,
            self.members,
            self.beats,
            self.jobs,
            self.ended,
            self.claims,
            self.held,
            self.claimed,
            self.ids,
            self.reservations,
        )
