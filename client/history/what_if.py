"""The same history under other settings, beside what really happened."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import getitem
from typing import Any

from attrs import evolve, fields

from ...reactions.rest import has_work_left
from ...replica.changes import JobStateChanged, JobSubmitted, NodeLeft
from ...replica.job_state import JobState
from ...replica.language.commands import (
    CONFIGURE,
    Claim,
    Command,
    Configure,
    Join,
    Kill,
    Leave,
    Operated,
    Release,
    Rollback,
    Scale,
    SlotReport,
    Submit,
    Tick,
)
from ...replica.language.entry import Entry, encode
from ...replica.language.schema import Invalid
from ...replica.language.versions import refuse_newer
from ...replica.reducer import Step, apply
from ...replica.slot import Slot
from ...replica.state import Replica
from ...scheduler.model.schedule import Cause, Move, Preemption
from ...scheduler.nodes.room import Room

CAVEAT = (
    "A what-if replays what people and machines did, and can't know what they would have done instead. Each job "
    "ends when it really did, however long it has run here; workers start at once and never crash; and what was "
    "really rejected stays so."
)


def _append(replica: Replica, command: Command, time: int) -> Step:
    return apply(replica, Entry(replica.offset + 1, time, encode(command)))


class _Score:
    """Times are by the replica's clock, so that a leap of the timestamps weighs nothing."""

    def __init__(self) -> None:
        self._clock: int | None = None
        self._used: dict[str, int] = {}
        self._capacity: dict[str, int] = {}
        self._use, self._offer, self._waited = Counter[str](), Counter[str](), Counter[int]()
        self._waiting: dict[str, tuple[int, int]] = {}
        """Each waiting job's number, and since when it waits."""
        self._counts = Counter[str]()

    def note(self, step: Step) -> None:
        if not step.changes:
            return
        replica = step.replica
        self._pass_time(replica.clock)
        room = Room(replica.schedule.fleet)
        self._capacity, self._used = room.capacity(), room.in_use()
        for change in step.changes:
            match change:
                case JobSubmitted(name) | JobStateChanged(name):
                    self._note_state(replica, name)
                case Move(started=False) if change.cause not in (Cause.JOB_ENDED, Cause.NODE_LOST, Cause.FINISHED):
                    self._counts["moved"] += 1
                case Preemption():
                    self._counts["preemptions"] += 1
                case _:
                    pass

    def at_rest(self, replica: Replica) -> Replica:
        """The replica once the work that is left has been done, and noted."""
        while has_work_left(replica):
            self.note(step := _append(replica, Tick(), replica.time))
            replica = step.replica
        return replica

    def _pass_time(self, clock: int) -> None:
        passed, self._clock = 0 if self._clock is None else clock - self._clock, clock
        for name, total in self._capacity.items():
            self._offer[name] += total * passed
            self._use[name] += self._used[name] * passed

    def _note_state(self, replica: Replica, name: str) -> None:
        job = replica.jobs[name]
        number, since = self._waiting.pop(name, (job.number, replica.clock))
        self._waited[number] += replica.clock - since
        if job.state is JobState.WAITING:
            self._waiting[name] = job.number, replica.clock

    def result(self, replica: Replica) -> dict[str, Any]:
        self._pass_time(replica.clock)
        for name in list(self._waiting):
            self._note_state(replica, name)
        waits = list(self._waited.values())
        return {
            "utilisation": {name: round(self._use[name] / offer, 4) for name, offer in self._offer.items() if offer},
            "jobs": len(waits),
            "mean_wait": sum(waits) // max(len(waits), 1),
            "longest_wait": max(waits, default=0),
            "workers_moved": self._counts["moved"],
            "preemptions": self._counts["preemptions"],
        }


class _Imagined:
    """The other history. It has the rules versions of the real one, and comes to rest after each command."""

    def __init__(self, settings: Configure) -> None:
        self._settings, self.replica, self.score = settings, Replica(), _Score()
        self.refused: list[dict[str, Any]] = []

    def follow(self, real: Step) -> None:
        if self.replica.offset < 0:
            # Only a log's first entry can name its rules.
            first = None if real.rejected else real.command
            self._send(Configure(rules=first.rules if isinstance(first, Configure) else None), real)
            self._configure(real)
        rules = self.replica.settings.rules
        for command in _retold(real, self._settings):
            self._send(command, real)
        if self.replica.settings.rules != rules:
            self._configure(real)
        for job, slots in _freed(real).items():
            self._finish(job, slots, real)

    def _finish(self, name: str, slots: list[Slot], real: Step) -> None:
        """These give up their room here too, unless that would end their job before it really ended."""
        job, schedule = self.replica.jobs.get(name), self.replica.schedule
        peers = {slot: peer for slot in slots if job and (peer := job.peer_of(schedule, slot))}
        if not peers or len(peers) == sum(schedule.jobs[name].counts):
            return
        for slot, peer in peers.items():
            report = SlotReport(job=slot.job, task=slot.task, slot=slot.number)
            finished = evolve(report, token=self.replica.offset + 1, exit=0)
            self._send(Claim(node=peer.node, slots=(report,)), real)
            self._send(Release(node=peer.node, slots=(finished,)), real)

    def _configure(self, real: Step) -> None:
        """A setting that needs later rules takes effect when the log reaches them."""
        known, _ = _split(self._settings, self.replica.settings.rules)
        self._send(known, real)

    def _send(self, command: Command, real: Step) -> None:
        outcome = _append(self.replica, command, real.entry.time)
        if outcome.rejected and not isinstance(command, Kill | Claim | Release):
            self.refused.append({"offset": real.entry.offset, "command": command.name, "why": outcome.rejected})
        self.score.note(outcome)
        self.replica = self.score.at_rest(outcome.replica)


def compare(history: Iterable[Step], settings: Configure) -> dict[str, Any]:
    """`refused` has the commands that were accepted, and would not have been. Settings that never applied lead it."""
    real, actual, imagined = Replica(), _Score(), _Imagined(settings)
    for step in history:
        actual.note(step)
        imagined.follow(step)
        real = step.replica
    _, too_new = _split(settings, real.settings.rules)
    return {
        "actual": actual.result(actual.at_rest(real)),
        "what_if": imagined.score.result(imagined.replica),
        "refused": [{"offset": 0, "command": Configure.name, "why": why} for why in too_new] + imagined.refused,
        "caveat": CAVEAT,
    }


def _split(settings: Configure, rules: int) -> tuple[Configure, list[str]]:
    """The settings that a rules version has, and for each of the others why it lacks that."""
    table, too_new = CONFIGURE.write(settings), list[str]()
    while True:
        try:
            refuse_newer(Configure, table, rules)
            return CONFIGURE.read(table), too_new
        except Invalid as invalid:
            too_new.append(str(invalid))
            *outer, last = invalid.path
            del reduce(getitem, outer, table)[last]


def _freed(step: Step) -> dict[str, list[Slot]]:
    """By job, the slots that have given up their room because they had finished."""
    slots: dict[str, list[Slot]] = {}
    for change in step.changes:
        if isinstance(change, Move) and change.cause is Cause.FINISHED:
            slots.setdefault(change.job, []).append(Slot(change.job, change.task, change.slot))
    return slots


def _retold(step: Step, settings: Configure) -> Iterator[Command]:
    """What an entry brought from outside, freed of the offsets and processes of its own history."""
    match None if step.rejected else step.command:
        case Configure() as command:
            overridden = (field.name for field in fields(Configure) if getattr(settings, field.name) != field.default)
            yield evolve(command, **dict.fromkeys(set(overridden) - {field.name for field in fields(Operated)}))
        case Submit() | Scale() | Rollback() as command:
            yield evolve(command, if_version=None)
        case Operated() as command if not isinstance(command, Kill):
            yield command
        case Join() as command if step.changes:
            yield evolve(command, process=None, lease=None)
        case _:
            yield Tick()
    for change in step.changes:
        if isinstance(change, NodeLeft):
            yield Leave(node=change.node)
        elif isinstance(change, JobStateChanged) and change.state.has_ended:
            yield Kill(job=change.job)
