"""The replica that one entry is building. It never leaves `apply`."""

from bisect import bisect_left
from collections.abc import Callable

from attrs import evolve

from ..scheduler.base.maps import Map
from ..scheduler.model.demand import Resources
from ..scheduler.model.schedule import Peer, Schedule
from ..scheduler.v1.cycle import Edit
from ..scheduler.v1.draft.draft import Outcome
from .changes import Change, Released, Retired, next_digest
from .language.entry import Entry
from .slot import Slot
from .state import Flow, Holder, Job, LastRun, Replica, Tally

Scheduler = Callable[[Schedule, Edit], Outcome]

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
        "claims",
        "claims_by_node",
        "clock",
        "deadlines",
        "edits",
        "ended",
        "fault",
        "ids",
        "jobs",
        "last_bug",
        "members",
        "offset",
        "operations",
        "resized",
        "schedule",
        "scheduler",
        "settings",
        "tallies",
        "time",
    )

    def __init__(self, replica: Replica, entry: Entry, scheduler: Scheduler) -> None:
        self.before, self.offset, self.time, self.scheduler = replica, entry.offset, entry.time, scheduler
        step, longest = entry.time - replica.time, replica.settings.max_time_step
        if longest is not None and step > longest:
            step = longest
        self.clock = min(replica.clock + step, LATEST_CLOCK) if step > 0 else replica.clock
        self.settings, self.schedule, self.ids = replica.settings, replica.schedule, replica.ids
        self.members, self.beats = replica.members, replica.beats
        self.jobs, self.ended, self.operations = replica.jobs, replica.ended, replica.operations
        self.calendar, self.deadlines, self.alarm = replica.calendar, replica.deadlines, replica.alarm
        self.claims, self.tallies, self.last_bug = replica.claims, replica.tallies, replica.last_bug
        self.claims_by_node: Map[str, Map[Slot, int]] = replica.claims_by_node
        self.changes: list[Change] = []
        self.edits: list[Edit] = []
        """What the scheduler has yet to be told."""
        self.resized: tuple[Resources, ...] = ()
        """What those edits will add to the cluster's capacity."""
        self.fault: str | None = None

    def put(self, job: Job) -> Job:
        self.jobs = self.jobs.set(job.spec.id, job)
        return job

    def peer_of(self, job: Job, slot: Slot) -> Peer | None:
        return job.peer_of(self.schedule, slot)

    def count_claims(self, job: str, claims: int = 0, ready: int = 0) -> None:
        before = self.tallies.get(job, Tally())
        tally = Tally(before.claims + claims, before.ready + ready)
        self.tallies = self.tallies.set(job, tally) if tally.claims else self.tallies.discard(job)

    def set_holder(self, slot: Slot, holder: Holder) -> None:
        self.count_claims(slot.job, ready=holder.ready - self.claims[slot].ready)
        self.claims = self.claims.set(slot, holder)

    def withdraw(self, slot: Slot) -> None:
        """Its worker is about to be stopped, and so no longer counts as ready."""
        if (holder := self.claims.get(slot)) is not None and holder.ready:
            self.set_holder(slot, holder._replace(ready=False))

    def retire(self, slot: Slot, revision: int | None) -> None:
        """Have the slot's worker stopped where it is. The slot is then claimed afresh."""
        if (holder := self.claims.get(slot)) is not None:
            self.set_holder(slot, holder._replace(ready=False, retired=True))
        self.changes.append(Retired(slot, revision))

    def end_claim(self, slot: Slot, status: int | None = None, *, forced: bool = False, lapsed: bool = False) -> Holder:
        node, token, ready, _ = holder = self.claims[slot]
        held = self.claims_by_node[node].discard(slot)
        self.claims = self.claims.discard(slot)
        self.claims_by_node = self.claims_by_node.set(node, held) if held else self.claims_by_node.discard(node)
        self.count_claims(slot.job, -1, -ready)
        self.changes.append(Released(slot, node, token, status, forced, lapsed))
        if (job := self.jobs.get(slot.job)) is not None:
            job = self.put(evolve(job, last_runs=job.last_runs.set(slot, LastRun(node, forced))))
            if job.flow and slot in job.flow.endpoints:
                self.set_flow(job, evolve(job.flow, changed=self.offset, endpoints=job.flow.endpoints.discard(slot)))
        return holder

    def set_flow(self, job: Job, flow: Flow) -> Job:
        return self.put(evolve(job, flow=flow))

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
            self.claims_by_node,
            self.tallies,
            self.ids,
            self.calendar,
            self.deadlines,
            self.alarm,
            self.operations,
            self.last_bug,
        )
