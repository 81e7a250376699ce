"""The replica that one entry is building. It never leaves `apply`."""

from bisect import bisect_left

from attrs import evolve

from ..scheduler.cycle import Edit
from ..scheduler.maps import Map
from ..scheduler.model import Resources
from .changes import Change, Released, next_digest
from .entry import Entry
from .slot import Slot
from .state import Flow, Job, Replica

LATEST_CLOCK = 1 << 61
"""So that a clock and a duration together still fit an int64."""


class Rejected(Exception):
    """A valid command that cannot apply now. Handlers raise it before they change anything."""


class Update:
    __slots__ = (
        "alarm",
        "beats",
        "before",
        "calendar",
        "changes",
        "claimed",
        "claims",
        "clock",
        "deadlines",
        "edits",
        "ended",
        "fault",
        "held",
        "ids",
        "jobs",
        "members",
        "offset",
        "resized",
        "schedule",
        "settings",
        "time",
    )

    def __init__(self, replica: Replica, entry: Entry) -> None:
        self.before, self.offset, self.time = replica, entry.offset, entry.time
        step, longest = entry.time - replica.time, replica.settings.max_time_step
        if longest is not None and step > longest:
            step = longest
        self.clock = min(replica.clock + step, LATEST_CLOCK) if step > 0 else replica.clock
        self.settings, self.schedule, self.ids = replica.settings, replica.schedule, replica.ids
        self.members, self.beats = replica.members, replica.beats
        self.jobs, self.ended = replica.jobs, replica.ended
        self.calendar, self.deadlines, self.alarm = replica.calendar, replica.deadlines, replica.alarm
        self.claims, self.claimed = replica.claims, replica.claimed
        self.held: Map[str, Map[Slot, int]] = replica.held
        self.changes: list[Change] = []
        self.edits: list[Edit] = []
        """What the scheduler has yet to be told."""
        self.resized: Resources = ()
        """What those edits will add to the cluster's capacity."""
        self.fault: str | None = None

    def count_claims(self, job: str, change: int) -> None:
        count = self.claimed.get(job, 0) + change
        self.claimed = self.claimed.set(job, count) if count else self.claimed.discard(job)

    def end_claim(self, slot: Slot, status: int | None = None) -> int:
        """Returns its token."""
        node, token, _ = self.claims[slot]
        held = self.held[node].discard(slot)
        self.claims, self.held = (
            self.claims.discard(slot),
            self.held.set(node, held) if held else self.held.discard(node),
        )
        self.count_claims(slot.job, -1)
        self.changes.append(Released(slot, node, token, status))
        if (job := self.jobs.get(slot.job)) and job.flow and slot in job.flow.endpoints:
            self.set_flow(job, evolve(job.flow, changed=self.offset, endpoints=job.flow.endpoints.discard(slot)))
        return token

    def set_flow(self, job: Job, flow: Flow) -> Job:
        self.jobs = self.jobs.set(job.spec.id, job := evolve(job, flow=flow))
        return job

    def retime(self, before: Job | None, after: Job) -> None:
        """Keep the deadlines in step with a job's change of state."""
        if before is not None and (due := before.due) is not None:
            at = bisect_left(self.deadlines, (due, after.spec.id))
            self.deadlines = self.deadlines[:at] + self.deadlines[at + 1 :]
        if (due := after.due) is not None:
            at = bisect_left(self.deadlines, (due, after.spec.id))
            self.deadlines = (*self.deadlines[:at], (due, after.spec.id), *self.deadlines[at:])

    def commit(self) -> Replica:
        digest = self.before.digest
        return Replica(
            self.offset,
            self.time,
            self.clock,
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
            self.calendar,
            self.deadlines,
            self.alarm,
        )
