"""The replica that one entry is building. It never leaves `apply`."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from attrs import evolve

from ..scheduler.base.maps import Map
from ..scheduler.engine import Engine
from ..scheduler.model.edits import AddNode, DropNode, Edit, Wake
from ..scheduler.model.records import records_of
from ..scheduler.model.schedule import Peer, Schedule
from . import effort
from .changes import Change, Released, Retired
from .digest import digest_after, pack_changes
from .gates import Gates
from .job_state import Flow, Job, LastRun
from .language.entry import Entry
from .slot import Slot
from .state import Holder, Replica, Tally

LATEST_CLOCK = 1 << 61
"""So that a clock and a duration together still fit an int64."""


class Rejected(Exception):
    """A valid command that cannot apply now. Handlers raise it before they change anything."""


class StaleSchedule(AssertionError):
    """A bug: the schedule was read while an edit had yet to be scheduled."""


class Update:
    """A handler changes the fields, appends what it did to `changes`, and tells the scheduler through `edit`."""

    __slots__ = (
        "_edits",
        "_schedule",
        "alarm",
        "beats",
        "before",
        "calendar",
        "changes",
        "claims",
        "claims_by_node",
        "clock",
        "cycle_fault",
        "deadlines",
        "effort",
        "ended",
        "engine",
        "fault",
        "gates",
        "ids",
        "jobs",
        "last_bug",
        "members",
        "offset",
        "operations",
        "retimed",
        "settings",
        "starting",
        "tallies",
        "time",
    )

    def __init__(self, replica: Replica, entry: Entry, engine: Engine, gates: Gates) -> None:
        self.before, self.offset, self.time = replica, entry.offset, entry.time
        self.engine, self.gates = engine, gates
        step, longest = entry.time - replica.time, replica.settings.max_time_step
        if longest is not None and step > longest:
            step = longest
        self.clock = min(replica.clock + step, LATEST_CLOCK) if step > 0 else replica.clock
        self.settings, self._schedule, self.ids = replica.settings, replica.schedule, replica.ids
        self.members, self.beats = replica.members, replica.beats
        self.jobs, self.ended, self.operations = replica.jobs, replica.ended, replica.operations
        self.calendar, self.deadlines, self.alarm = replica.calendar, replica.deadlines, replica.alarm
        self.claims, self.tallies, self.last_bug = replica.claims, replica.tallies, replica.last_bug
        self.claims_by_node: Map[str, Map[Slot, int]] = replica.claims_by_node
        self.starting = replica.starting
        self.changes: list[Change] = []
        self.effort = 0
        """What the entry has cost so far, as `effort.py` counts it."""
        self.retimed: dict[str, None] = {}
        """The jobs with a time limit of which the engine may have the wrong run time."""
        self._edits: list[Edit] = []
        self.fault: str | None = None
        """The bug that scheduling has met in this entry."""
        self.cycle_fault: str | None = None
        """A bug that running the cycle is known to lead to. If it is set, edits have only their own effect."""

    @property
    def has_effort_left(self) -> bool:
        return self.effort < effort.ALLOWANCE or not self.gates.bounds_each_entry

    # The schedule, and the edits that it has yet to follow.

    @property
    def schedule(self) -> Schedule:
        """With every edit so far in it. After `edit`, it can't be read until `run_stages` has run."""
        if self._edits:
            raise StaleSchedule(f"{type(self._edits[0]).__name__} has yet to be scheduled")
        return self._schedule

    @schedule.setter
    def schedule(self, schedule: Schedule) -> None:
        self._schedule = schedule

    @property
    def schedule_as_gated(self) -> Schedule:
        """Only for `stages.schedule_for_step`. With `steps_ahead_of_edits`, it may be read while edits are pending."""
        return self._schedule if self.gates.steps_ahead_of_edits else self.schedule

    def edit(self, edit: Edit) -> None:
        """Edits gather, so that one cycle schedules them all."""
        self._edits.append(edit)

    @property
    def has_edits(self) -> bool:
        return bool(self._edits)

    def take_edits(self) -> list[Edit]:
        edits, self._edits = self._edits, []
        return edits

    def capacity(self) -> Counter[str]:
        """Of the whole cluster, with the nodes that the pending edits add and drop."""
        fleet = self._schedule.fleet
        capacity = Counter(fleet.capacity())
        for edit in self._edits:
            if isinstance(edit, AddNode):
                capacity.update(dict(edit.machine.capacity))
            elif isinstance(edit, DropNode):
                capacity.subtract(dict(fleet.host(edit.node).machine.capacity))
        return capacity

    def change_rules(self, engine: Engine, gates: Gates) -> None:
        """The new engine builds its own index from the records, and then runs one cycle."""
        self.engine, self.gates = engine, gates
        self._schedule = engine.restore(records_of(self._schedule))
        self.edit(Wake())

    # Jobs and claims.

    def put(self, job: Job) -> Job:
        self.jobs = self.jobs.set(job.spec.id, job)
        return job

    def peer_of(self, job: Job, slot: Slot) -> Peer | None:
        return job.peer_of(self.schedule, slot)

    def count_claims(self, job: str, claims: int = 0, ready: int = 0, items: int = 0) -> None:
        before = self.tallies.get(job, Tally())
        tally = Tally(before.claims + claims, before.ready + ready, before.items + items)
        self.tallies = self.tallies.set(job, tally) if tally.claims else self.tallies.discard(job)

    def set_holder(self, slot: Slot, holder: Holder) -> None:
        self.count_claims(slot.job, ready=holder.is_serving - self.claims[slot].is_serving)
        self.claims = self.claims.set(slot, holder)
        if holder.ready:
            self._end_starting(slot)

    def note_starting(self, slots: Iterable[Slot]) -> None:
        by_job: dict[str, dict[Slot, int]] = {}
        for slot in slots:
            by_job.setdefault(slot.job, {})[slot] = self.clock
        for job, claimed in by_job.items():
            self.starting = self.starting.set(job, self.starting.get(job, Map[Slot, int]()).update(claimed))

    def is_starting(self, slot: Slot) -> bool:
        return slot in self.starting.get(slot.job, ())

    def _end_starting(self, slot: Slot) -> None:
        if (claimed := self.starting.get(slot.job)) is not None:
            others = claimed.discard(slot)
            self.starting = self.starting.set(slot.job, others) if others else self.starting.discard(slot.job)

    def withdraw(self, slot: Slot) -> None:
        """Its worker is about to be stopped, and so no longer counts as ready."""
        if (holder := self.claims.get(slot)) is not None and holder.ready:
            self.set_holder(slot, holder._replace(ready=False))

    def withdraw_all(self, job: str, slots: Iterable[Slot]) -> None:
        holders = ((slot, self.claims.get(slot)) for slot in slots)
        withdrawn = {slot: each._replace(ready=False) for slot, each in holders if each and each.ready}
        self.count_claims(job, ready=-sum(self.claims[slot].is_serving for slot in withdrawn))
        self.claims = self.claims.update(withdrawn)
        self.effort += len(withdrawn)

    def retire(self, slot: Slot, revision: int | None) -> None:
        """Have the slot's worker stopped where it is. The slot is then claimed afresh."""
        if (holder := self.claims.get(slot)) is not None:
            self.set_holder(slot, holder._replace(ready=False, retired=True))
        self.changes.append(Retired(slot, revision))
        self.effort += 1

    def end_claim(self, slot: Slot, status: int | None = None, *, forced: bool = False, lapsed: bool = False) -> None:
        node, token, *_ = holder = self.claims[slot]
        held = self.claims_by_node[node].discard(slot)
        self.claims = self.claims.discard(slot)
        self.claims_by_node = self.claims_by_node.set(node, held) if held else self.claims_by_node.discard(node)
        self.count_claims(slot.job, claims=-1, ready=-holder.is_serving, items=-(holder.item is not None))
        self._end_starting(slot)
        self.changes.append(Released(slot, node, token, status, forced, lapsed))
        if (job := self.jobs.get(slot.job)) is not None:
            last = LastRun(node, forced, holder.location if job.is_rank_0(slot) else None)
            job = self.put(evolve(job, last_runs=job.last_runs.set(slot, last)))
            if job.flow and slot in job.flow.endpoints:
                self.set_flow(job, evolve(job.flow, changed=self.offset, endpoints=job.flow.endpoints.discard(slot)))

    def set_flow(self, job: Job, flow: Flow) -> Job:
        return self.put(evolve(job, flow=flow))

    def retime(self, before: Job | None, after: Job) -> None:
        """Keep the deadlines in step with a job's change of state."""
        self.note_retimed(after)
        if before is not None and (due := before.due) is not None:
            at = bisect_left(self.deadlines, (due, after.spec.id))
            self.deadlines = self.deadlines[:at] + self.deadlines[at + 1 :]
        if (due := after.due) is not None:
            at = bisect_left(self.deadlines, (due, after.spec.id))
            self.deadlines = (*self.deadlines[:at], (due, after.spec.id), *self.deadlines[at:])

    def note_retimed(self, job: Job) -> None:
        if job.spec.time_limit and self.gates.backfills:
            self.retimed[job.spec.id] = None

    def start_clock(self, job: Job) -> None:
        """A job that has awaited its first claim runs from now."""
        self.retime(job, self.put(evolve(job, tenure=job.tenure._replace(entered=self.clock, awaits_claim=False))))

    def commit(self) -> Replica:
        digest = self.before.digest
        # By position, since every heartbeat comes here, and a call with so many keywords is slow.
        return Replica(
            self.offset,
            self.time,
            self.clock,
            digest_after(digest, pack_changes(self.offset, self.changes)) if self.changes else digest,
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
            self.starting,
        )
