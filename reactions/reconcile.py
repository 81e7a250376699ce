"""Closing the gap between what a node should run, what it holds, and what it runs."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from attrs import evolve, field, frozen

from ..replica import limits
from ..replica.language.commands import Claim, FromWorker, Ready, Release, SlotReport
from ..replica.language.job_spec import JobSpec, TaskSpec
from ..replica.language.units import OFF
from ..replica.slot import Slot
from ..replica.state import Job, JobState, Replica, Tally, slot_of
from ..scheduler.base.maps import Map
from ..scheduler.model.machine import GPU, WHOLE, Devices
from .lease import NEVER
from .messages import Append, Effect, Identity, Level, Say, StartWorker, StopWorker, Wire, WorkerGone, WorkerReady
from .streams import Graph, is_settled

_KILLED = -9

Use = tuple[tuple[str, str | int], int]
"""An amount of a peer, a resource or a device, each under a key of its kind and name."""


class Duty(NamedTuple):
    """A slot that the allocation gives to this node."""

    job: Job
    spec: JobSpec
    task: TaskSpec
    """Both are of the revision that the slot is at."""
    peer: int
    devices: Devices

    def uses(self) -> tuple[Use, ...]:
        resources = [(("resource", name), amount) for name, amount in self.task.resources]
        devices = [(("device", device), min(self.task.gpu, WHOLE)) for device in self.devices]
        return (("peer", self.peer), 1), *resources, *devices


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
    """Whether the worker has said so itself."""
    report: SlotReport | None = None
    requests: tuple[FromWorker, ...] = ()
    """Of a worker of a stream, the latest of each kind that is not settled."""
    epoch: int = 0
    """The latest that it has been told of."""


@frozen
class Work:
    runs: Map[Slot, Run] = field(factory=Map[Slot, Run])
    asked_at: Map[tuple[str, Slot, int], int] = field(factory=Map[tuple[str, Slot, int], int])
    """When each outstanding request, by command, slot and token, was last sent."""
    crash_read_at: Map[tuple[Slot, int], int] = field(factory=Map[tuple[Slot, int], int])
    """When this node learnt of the crash, by slot and offset, from which a back-off runs."""
    wake_at: int | None = None


def _report(slot: Slot, token: int | None = None) -> SlotReport:
    return SlotReport(job=slot.job, task=slot.task, slot=slot.number, token=token)


def on_ready(work: Work, event: WorkerReady) -> Work:
    run = work.runs.get(event.slot)
    if run is None or run.token != event.token:
        return work
    return evolve(work, runs=work.runs.set(event.slot, evolve(run, ready=True)))


def on_request(work: Work, request: FromWorker) -> Work:
    slot, run = request.sender, work.runs.get(request.sender)
    if run is None or run.token != request.token:
        return work
    requests = (*(earlier for earlier in run.requests if earlier.name != request.name), request)
    runs = work.runs.set(slot, evolve(run, requests=requests))
    return evolve(work, runs=runs, asked_at=work.asked_at.discard((request.name, slot, run.token)))


def on_gone(work: Work, event: WorkerGone, now: int) -> tuple[Work, list[Effect]]:
    slot, run = event.slot, work.runs.get(event.slot)
    if run is None or run.token != event.token or run.phase is Phase.OVER:
        return work, []
    report = evolve(_report(slot, run.token), ran=now - run.started)
    if run.phase is Phase.STOPPING and event.status == _KILLED:
        report, news = evolve(report, forced=True), Say(Level.WARNING, f"{slot} did not stop in time, and was killed")
    elif run.phase is Phase.STOPPING:
        news = Say(Level.INFO, f"{slot} has stopped")
    elif event.status is None:
        report, news = (evolve(report, lapsed=True), Say(Level.WARNING, f"{slot} was lost with the lease or warden"))
    else:
        report = evolve(report, exit=event.status)
        news = Say(Level.WARNING if event.status else Level.INFO, f"{slot} exited with status {event.status}")
    return evolve(work, runs=work.runs.set(slot, Run(run.token, Phase.OVER, report=report))), [news]


def duties(me: Identity, replica: Replica) -> dict[Slot, Duty]:
    found: dict[Slot, Duty] = {}
    for peer, worker in enumerate(replica.schedule.fleet.host(me.name).workers):
        if worker is not None:
            job = replica.jobs[worker.job]
            slot = slot_of(replica.schedule, worker)
            if job.state is JobState.RUNNING and not job.has_finished(slot):
                spec = job.spec_of(slot)
                is_as_asked = spec is job.spec and worker.task < len(spec.tasks)
                task = spec.tasks[worker.task if is_as_asked else spec.task_index(slot.task) or 0]
                found[slot] = Duty(job, spec, task, peer, worker.devices)
    return found


def reconcile(
    work: Work, me: Identity, replica: Replica, now: int, *, leased: bool, leaving: bool
) -> tuple[Work, list[Effect]]:
    """Nothing here reacts once: whatever is still to be done is found again at every step."""
    member = me.is_member(replica)
    wanted = duties(me, replica) if member and not leaving else {}
    held = dict(replica.claims_by_node.get(me.name, Map[Slot, int]()).items()) if member else {}
    reconciler = _Reconciler(work, me, replica, now)
    reconciler.stop_unwanted(wanted, held)
    reconciler.serve_streams(wanted)
    if leased:
        reconciler.start_or_claim(wanted, held)
    return reconciler.finish()


class _Reconciler:
    def __init__(self, work: Work, me: Identity, replica: Replica, now: int) -> None:
        self.work, self.me, self.replica, self.now = work, me, replica, now
        self.runs = dict(work.runs.items())
        self.asked_at: dict[tuple[str, Slot, int], int] = {}
        self.crash_read_at: dict[tuple[Slot, int], int] = {}
        self.requests: dict[type[Claim | Ready | Release], list[SlotReport]] = {Release: [], Ready: [], Claim: []}
        self.effects: list[Effect] = []
        self.wakes: list[int] = []
        self._awaited: dict[str, bool] = {}

    def stop_unwanted(self, wanted: dict[Slot, Duty], held: dict[Slot, int]) -> None:
        # A claim from before the job's submission or restart was made for an earlier run.
        useful = {slot for slot, token in held.items() if slot in wanted and token > wanted[slot].job.since}
        useful -= {slot for slot in useful if self.replica.claims[slot].retired}
        for slot, run in list(self.runs.items()):
            lost = held.get(slot) != run.token
            if run.phase is Phase.OVER:
                if lost:
                    del self.runs[slot]
            elif lost and (run.phase is Phase.RUNNING or run.grace):
                self._stop(slot, evolve(run, grace=0))  # someone else may hold the slot already
            elif run.phase is Phase.RUNNING and (slot not in useful or wanted[slot].uses() != run.uses):
                self._stop(slot, run)
            elif (
                run.phase is Phase.RUNNING and not self.replica.claims[slot].ready and self._is_ready(run, wanted[slot])
            ):
                self._ask(Ready, slot, _report(slot, run.token))
        for slot, token in held.items():
            if slot not in self.runs and slot not in useful:
                self.runs[slot] = Run(token, Phase.OVER, report=_report(slot, token))
            if (run := self.runs.get(slot)) and run.report:
                self._ask(Release, slot, run.report)

    def _is_ready(self, run: Run, duty: Duty) -> bool:
        if run.ready or duty.spec.ready_after == OFF:
            return run.ready
        if self.now < (due := run.started + duty.spec.ready_after):
            self.wakes.append(due)
        return self.now >= due

    def _stop(self, slot: Slot, run: Run) -> None:
        self.runs[slot] = evolve(run, phase=Phase.STOPPING)
        self.effects.append(StopWorker(slot, run.token, run.grace))

    def serve_streams(self, wanted: dict[Slot, Duty]) -> None:
        graphs: dict[str, Graph] = {}
        for slot, (job, _, task, _, _) in wanted.items():
            if job.flow is None or (run := self.runs.get(slot)) is None or run.phase is not Phase.RUNNING:
                continue
            requests = tuple(request for request in run.requests if not is_settled(request, job))
            self.effects += [Append(request) for request in requests if self._is_due(request.name, slot, run.token)]
            if run.epoch != job.epoch and slot in job.flow.endpoints:
                graph = graphs.setdefault(slot.job, Graph(self.replica, job, job.flow))
                self.effects.append(Wire(slot, run.token, graph.wiring(slot, task)))
            if (requests, job.epoch) != (run.requests, run.epoch):
                self.runs[slot] = evolve(run, requests=requests, epoch=job.epoch)

    def start_or_claim(self, wanted: dict[Slot, Duty], held: dict[Slot, int]) -> None:
        due = {slot: duty for slot, duty in wanted.items() if slot not in self.runs}
        due = {slot: duty for slot, duty in due.items() if not self._backing_off(slot, duty.job)}
        for slot, duty in due.items():
            if slot in held and self._take_room(duty):
                self._start(slot, held[slot], duty)
        unclaimed = {slot: duty for slot, duty in due.items() if slot not in self.replica.claims}
        # A claim that starts a job's time_limit waits until its worker could start, after the others that are claimed.
        timed = {slot for slot, (job, *_) in unclaimed.items() if job.spec.time_limit and job.tenure.awaits_claim}
        for slot, duty in unclaimed.items() if timed else ():
            if slot not in timed:
                self._take_room(duty)
        for slot, duty in unclaimed.items():
            if slot not in timed or self._take_room(duty):
                self._ask(Claim, slot, _report(slot))

    def _take_room(self, duty: Duty) -> bool:
        """Whether its worker could start now. Whatever it takes over, the worker that had it must have exited."""
        if self._awaits_earlier_run(duty.job) or any(self._room[what] < amount for what, amount in duty.uses()):
            return False
        self._room.subtract(dict(duty.uses()))
        return True

    @cached_property
    def _room(self) -> Counter[tuple[str, str | int]]:
        machine = self.me.machine
        room = Counter[tuple[str, str | int]](dict.fromkeys((("peer", peer) for peer in range(machine.peers)), 1))
        room.update({("resource", name): amount for name, amount in machine.resources})
        room.update({("device", device): WHOLE for device in range(room["resource", GPU] // WHOLE)})
        for run in self.runs.values():
            room.subtract(dict(run.uses))
        return room

    def _start(self, slot: Slot, token: int, duty: Duty) -> None:
        self.runs[slot] = Run(token, Phase.RUNNING, duty.uses(), duty.job.spec.grace, self.now)
        self.effects.append(StartWorker(slot, token, duty.spec, duty.task, duty.devices, self._leader(duty)))
        self.effects.append(Say(Level.INFO, f"{slot} starts with token {token}"))

    def _awaits_earlier_run(self, job: Job) -> bool:
        """A job that restarts or updates whole starts no worker while one of its last run may live."""
        name = job.spec.id
        if job.spec.stops_all and name not in self._awaited:
            claims, slots = self.replica.claims, job.slots(self.replica.schedule)
            current = sum(slot in claims and claims[slot].token > job.since for slot in slots)
            self._awaited[name] = self.replica.tallies.get(name, Tally()).claims > current
        return self._awaited.get(name, False)

    def _leader(self, duty: Duty) -> str | None:
        job, slot = duty.job, Slot(duty.job.spec.id, duty.task.name, 0)
        # Slot 0 may have finished, and given up its peer.
        first = job.peer_of(self.replica.schedule, slot) or job.last_runs.get(slot)
        if duty.task.low != duty.task.high or first is None:
            return None
        member = self.replica.members.get(first.node)
        return (member and member.address) or first.node

    def _backing_off(self, slot: Slot, job: Job) -> bool:
        exits = job.exits.get(slot)
        if exits is None or not exits.back_off:
            return False
        delay = exits.delay(job.spec.restart_delay)
        read_at = self.crash_read_at[slot, exits.back_off] = self.work.crash_read_at.get(
            (slot, exits.back_off), self.now
        )
        if self.now < read_at + delay:
            self.wakes.append(read_at + delay)
        return self.now < read_at + delay

    def _ask(self, command: type[Claim | Ready | Release], slot: Slot, report: SlotReport) -> None:
        if self._is_due(command.name, slot, report.token or 0):
            self.requests[command].append(report)

    def _is_due(self, command: str, slot: Slot, token: int) -> bool:
        """A request is sent at once, and again every beat until reading it back makes it needless."""
        asked_at = self.work.asked_at.get(key := (command, slot, token), NEVER)
        due = self.now >= asked_at + self.me.beat
        self.asked_at[key] = self.now if due else asked_at
        self.wakes.append(self.asked_at[key] + self.me.beat)
        return due

    def finish(self) -> tuple[Work, list[Effect]]:
        appends = [
            Append(command(node=self.me.name, process=self.me.process, slots=slots))
            for command, reports in self.requests.items()
            for slots in _in_entries(reports)
        ]
        maps = Map(self.runs.items()), Map(self.asked_at.items()), Map(self.crash_read_at.items())
        return Work(*maps, min(self.wakes, default=None)), [*self.effects, *appends]


def _in_entries(reports: list[SlotReport]) -> Iterable[tuple[SlotReport, ...]]:
    size = limits.CLAIMS_AN_ENTRY
    return (tuple(reports[start : start + size]) for start in range(0, len(reports), size))
