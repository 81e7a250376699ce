"""What a node knows of its own workers, and what it learns when something happens to one."""

from enum import Enum, auto
from typing import NamedTuple

from attrs import evolve, field, frozen

from ..replica import limits
from ..replica.language.commands import FromWorker, SlotReport
from ..replica.language.ports import Ports
from ..replica.slot import Slot
from ..scheduler.base.maps import Map
from .duties import Use
from .messages import (
    CodeDone,
    Effect,
    FreePorts,
    Level,
    PortsReserved,
    Say,
    Setback,
    WorkerGone,
    WorkerReady,
    WorkerUnhealthy,
    Workplace,
)

_KILLED = -9


class Phase(Enum):
    RUNNING = auto()
    STOPPING = auto()
    OVER = auto()
    """Dead or never started. The token is never used again, and stays here until its release is read."""


@frozen
class Run:
    """One use of one token."""

    token: int
    phase: Phase
    uses: tuple[Use, ...] = ()
    grace: int = 0
    started: int = 0
    ready: bool = False
    """Whether the worker has passed its check, or without one has said so itself."""
    report: SlotReport | None = None
    requests: tuple[FromWorker, ...] = ()
    """For a worker of a stream, its latest request of each kind that is not settled."""
    epoch: int = 0
    """The latest epoch of its stream that the worker has been told of."""
    ports: Ports = ()
    named: tuple[tuple[str, str], ...] = ()
    """What it was told of other workers, by placeholder."""
    why: str | None = None
    """What it did for this node to stop it of its own accord."""
    is_unhealthy: bool = False
    """It has failed its check, so its end counts as a crash."""
    item: int | None = None
    ended_at: int | None = None
    """When the worker exited. It is kept only for an item."""
    code: str | None = None

    @staticmethod
    def never_started(slot: Slot, token: int) -> "Run":
        """For a claim that is to be released unused."""
        return Run(token, Phase.OVER, report=report_of(slot, token))


class Reserved(NamedTuple):
    """The ports for a slot's next worker."""

    names: tuple[str, ...]
    ports: Ports | None
    """None until they have been picked."""


class Pending(Enum):
    UNASKED = auto()
    PREPARING = auto()


CodeState = Workplace | Setback | Pending
RequestKey = tuple[str, Slot | str, int]
"""A command's name, the slot or job that it is about, and any token."""


@frozen
class Work:
    runs: Map[Slot, Run] = field(factory=Map[Slot, Run])
    asked_at: Map[RequestKey, int] = field(factory=Map[RequestKey, int])
    """When each outstanding request was last sent."""
    back_offs: Map[tuple[Slot, int], int] = field(factory=Map[tuple[Slot, int], int])
    """When each ends, by its slot and the offset from which it runs."""
    reserved: Map[Slot, Reserved] = field(factory=Map[Slot, Reserved])
    code: Map[str, CodeState] = field(factory=Map[str, CodeState])
    """The state of all the code that the node needs, by hash."""
    wake_at: int | None = None

    def with_run(self, slot: Slot, run: Run) -> "Work":
        return evolve(self, runs=self.runs.set(slot, run))

    def live_run(self, slot: Slot, token: int) -> Run | None:
        run = self.runs.get(slot)
        return run if run and run.token == token and run.phase is not Phase.OVER else None


def report_of(slot: Slot, token: int | None = None) -> SlotReport:
    return SlotReport(job=slot.job, task=slot.task, slot=slot.number, token=token)


def on_ports(work: Work, event: PortsReserved) -> tuple[Work, list[Effect]]:
    if work.reserved.get(event.slot) != Reserved(event.names, None):
        return work, [FreePorts(event.ports)]
    return evolve(work, reserved=work.reserved.set(event.slot, Reserved(event.names, event.ports))), []


def on_code(work: Work, event: CodeDone) -> Work:
    return evolve(work, code=work.code.set(event.code, event.outcome)) if event.code in work.code else work


def doubt_code(work: Work, code: str) -> Work:
    """Have it prepared again before its next use: a build may succeed next time, and a folder may have been removed."""
    is_done = isinstance(work.code.get(code), Workplace | Setback)
    return evolve(work, code=work.code.set(code, Pending.UNASKED)) if is_done else work


def on_ready(work: Work, event: WorkerReady) -> Work:
    run = work.live_run(event.slot, event.token)
    return work.with_run(event.slot, evolve(run, ready=True)) if run else work


def on_unhealthy(work: Work, event: WorkerUnhealthy) -> Work:
    run = work.live_run(event.slot, event.token)
    if run is None or run.phase is not Phase.RUNNING:
        return work
    return work.with_run(event.slot, evolve(run, why=as_cause(event.why), is_unhealthy=True))


def as_cause(why: str, longest: int = limits.CAUSE_LENGTH) -> str:
    """The text, shortened and cleaned so that the log accepts it. Otherwise the whole release would be rejected."""
    short = why if len(why) <= longest else f"{why[: longest - 3]}..."
    return "".join(char if char.isprintable() else "?" for char in short)


def on_request(work: Work, request: FromWorker) -> Work:
    slot, run = request.sender, work.runs.get(request.sender)
    if run is None or run.token != request.token:
        return work
    requests = (*(earlier for earlier in run.requests if earlier.name != request.name), request)
    runs = work.runs.set(slot, evolve(run, requests=requests))
    return evolve(work, runs=runs, asked_at=work.asked_at.discard((request.name, slot, run.token)))


def on_gone(work: Work, event: WorkerGone, now: int) -> tuple[Work, list[Effect]]:
    if (run := work.live_run(slot := event.slot, event.token)) is None:
        return work, []
    report, level, news = _ending(run, event, evolve(report_of(slot, run.token), ran=now - run.started))
    effects: list[Effect] = []
    if run.item is None:
        effects.append(Say(level, f"{slot} {news}"))
    elif report.exit != 0 or report.why:  # a line for each success would bury all else
        effects.append(Say(level, f"item {run.item} in {slot} {news}"))
    if run.ports:
        effects.append(FreePorts(run.ports))
    over = Run(run.token, Phase.OVER, report=report, ended_at=None if run.item is None else now)
    if run.code and report.exit:
        work = doubt_code(work, run.code)
    return work.with_run(slot, over), effects


def _ending(run: Run, event: WorkerGone, report: SlotReport) -> tuple[SlotReport, Level, str]:
    """What the log is told, and what the node says of the slot."""
    status = event.status
    was_killed = run.phase is Phase.STOPPING and status == _KILLED
    if run.phase is Phase.STOPPING and not run.is_unhealthy:
        if was_killed:
            return evolve(report, forced=True, why=run.why), Level.WARNING, "did not stop in time, and was killed"
        return evolve(report, why=run.why), Level.INFO, "has stopped"
    if status is None:
        return evolve(report, lapsed=True), Level.WARNING, "was lost with the lease or warden"
    if why := event.why or run.why:
        return evolve(report, exit=status, forced=was_killed, why=why), Level.WARNING, f"has ended: it {why}"
    return evolve(report, exit=status), Level.WARNING if status else Level.INFO, f"exited with status {status}"
