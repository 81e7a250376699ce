"""Closing the gap between what a node should run, what it holds, and what it runs."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

from attrs import evolve

from ..replica.handlers.items import items_on_offer
from ..replica.handlers.preparing import awaiting
from ..replica.job_state import Job
from ..replica.language.commands import Claim, Prepared, Ready, Release, Unready
from ..replica.language.placeholders import as_written
from ..replica.language.ports import Ports
from ..replica.language.units import OFF
from ..replica.slot import Slot
from ..replica.state import Location, Replica, Tally
from ..scheduler.base.maps import Map
from ..scheduler.model.machine import GPU, WHOLE
from .code import Codes
from .duties import Duty, duties
from .locations import leader, location_to_claim, named_values, own_values
from .messages import (
    Append,
    Effect,
    FreePorts,
    Identity,
    Level,
    ReservePorts,
    Say,
    Setback,
    StartWorker,
    StopWorker,
    Wire,
)
from .ranks import Ranks, rank_of, ranks_by_task
from .requests import Requests
from .streams import Graph, is_settled
from .work import Phase, Reserved, Run, Work, as_cause, report_of

_GATHERING_MS = 20
"""The longest that an item's release waits for others."""


def reconcile(
    work: Work, me: Identity, replica: Replica, now: int, *, leased: bool, leaving: bool
) -> tuple[Work, list[Effect]]:
    """Nothing here reacts once: whatever is still to be done is found again at every step."""
    member = me.is_member(replica)
    wanted = duties(me, replica) if member and not leaving else {}
    held = dict(replica.claims_by_node.get(me.name, Map[Slot, int]()).items()) if member else {}
    rolling_out = [job for job, _ in awaiting(replica, me.name)] if member else []
    specs = [*(duty.spec for duty in wanted.values()), *(job.spec for job in rolling_out)]
    codes = Codes(work.code, needed=[*(spec.code for spec in specs), *(run.code for run in work.runs.values())])
    reconciler = _Reconciler(work, me, replica, now, codes)
    reconciler.report_code(rolling_out)
    reconciler.stop_unwanted(wanted, held)
    reconciler.free_unwanted_ports(wanted)
    reconciler.serve_streams(wanted)
    if leased:
        reconciler.start_or_claim(wanted, held)
    return reconciler.finish()


class _Reconciler:
    def __init__(self, work: Work, me: Identity, replica: Replica, now: int, codes: Codes) -> None:
        self.work, self.me, self.replica, self.now, self.codes = work, me, replica, now, codes
        self.runs = dict(work.runs.items())
        self.reserved = dict(work.reserved.items())
        self.back_offs: dict[tuple[Slot, int], int] = {}
        self.requests = Requests(me, work.asked_at, now)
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
                if not self._awaits_new_code(run, wanted.get(slot)):
                    self._stop(slot, run)
            elif run.phase is Phase.RUNNING:
                self._tend(slot, run, wanted[slot])
            if (run := self.runs.get(slot)) and run.why and not lost and self.replica.claims[slot].ready:
                self.requests.ask(Unready, slot, evolve(report_of(slot, run.token), why=run.why))
        for slot, token in held.items():
            if slot not in self.runs and slot not in useful:
                self.runs[slot] = Run(token, Phase.OVER, report=report_of(slot, token))
        gathering = self._gathering(wanted)
        for slot in held:
            if (run := self.runs.get(slot)) and run.report and slot not in gathering:
                self.requests.ask(Release, slot, run.report)

    def _awaits_new_code(self, run: Run, duty: Duty | None) -> bool:
        """No rollout holds back an update that stops all workers. So the old one goes on, if it is in nobody's way."""
        return (
            duty is not None
            and duty.spec.code != run.code
            and duty.uses() == run.uses
            and self.codes.awaits(duty.spec.code)
        )

    def _gathering(self, wanted: dict[Slot, Duty]) -> Collection[Slot]:
        """Items that have just ended wait a moment for others, with which to share their entries.

        They go once half of the node's have ended, so that one half runs while the other waits for the log.
        """
        ended_at = {
            slot: run.ended_at
            for slot, run in self.runs.items()
            if run.ended_at is not None and (Release.name, slot, run.token) not in self.work.asked_at
        }
        if not ended_at or 2 * len(ended_at) >= sum(duty.task.items is not None for duty in wanted.values()):
            return ()
        if self.now >= (until := min(ended_at.values()) + _GATHERING_MS):
            return ()
        self.wakes.append(until)
        return ended_at

    def _tend(self, slot: Slot, run: Run, duty: Duty) -> None:
        """Of a worker that the log wants here."""
        if why := run.why or self._what_has_moved(slot, run, duty):
            self.effects.append(Say(Level.WARNING if run.is_unhealthy else Level.INFO, f"{slot} is replaced: it {why}"))
            self._stop(slot, evolve(run, why=why))
        elif not self.replica.claims[slot].ready and self._is_ready(run, duty):
            self.requests.ask(Ready, slot, report_of(slot, run.token))

    def _what_has_moved(self, slot: Slot, run: Run, duty: Duty) -> str | None:
        """While the worker that it names has no successor, it runs on."""
        present = named_values(self.replica, slot, duty) if run.named else {}
        moved = (name for name, value in run.named if present.get(name) not in (None, value))
        return next((as_cause(f"names {as_written(name)}, which has changed") for name in moved), None)

    def _is_ready(self, run: Run, duty: Duty) -> bool:
        if run.ready or duty.task.check or duty.task.embedded or duty.spec.ready_after == OFF:
            return run.ready
        if self.now < (due := run.started + duty.spec.ready_after):
            self.wakes.append(due)
        return self.now >= due

    def _stop(self, slot: Slot, run: Run) -> None:
        self.runs[slot] = evolve(run, phase=Phase.STOPPING)
        self.effects.append(StopWorker(slot, run.token, run.grace))

    def free_unwanted_ports(self, wanted: dict[Slot, Duty]) -> None:
        for slot, (names, ports) in list(self.reserved.items()):
            if slot not in wanted or wanted[slot].task.ports != names:
                del self.reserved[slot]
                if ports:
                    self.effects.append(FreePorts(ports))

    def serve_streams(self, wanted: dict[Slot, Duty]) -> None:
        graphs: dict[str, Graph] = {}
        for slot, (job, _, task, _, _) in wanted.items():
            if job.flow is None or (run := self.runs.get(slot)) is None or run.phase is not Phase.RUNNING:
                continue
            requests = tuple(request for request in run.requests if not is_settled(request, job))
            self.effects += [
                Append(request) for request in requests if self.requests.is_due(request.name, slot, run.token)
            ]
            if run.epoch != job.epoch and slot in job.flow.endpoints:
                graph = graphs.setdefault(slot.job, Graph(self.replica, job, job.flow))
                self.effects.append(Wire(slot, run.token, graph.wiring(slot, task)))
            if (requests, job.epoch) != (run.requests, run.epoch):
                self.runs[slot] = evolve(run, requests=requests, epoch=job.epoch)

    def start_or_claim(self, wanted: dict[Slot, Duty], held: dict[Slot, int]) -> None:
        due = {slot: duty for slot, duty in wanted.items() if slot not in self.runs}
        due = {slot: duty for slot, duty in due.items() if not self._backing_off(slot, duty.job, held)}
        due = self._with_code(due)
        for slot, duty in due.items():
            if slot in held and not duty.task.distributed:
                self._start_if_able(slot, held[slot], duty)
        for ranks in ranks_by_task(wanted):
            self._start_together(ranks, {slot: held[slot] for slot in ranks if slot in due and slot in held})
        unclaimed = {slot: duty for slot, duty in due.items() if slot not in self.replica.claims}
        unclaimed = self._with_items(unclaimed | self._with_code(self._between_items(wanted)))
        # A claim that starts a job's time_limit waits until its worker could start, after the others that are claimed.
        timed = {slot for slot, (job, *_) in unclaimed.items() if job.spec.time_limit and job.tenure.awaits_claim}
        for slot, duty in unclaimed.items() if timed else ():
            if slot not in timed:
                self._take_room(duty)
        for slot, duty in unclaimed.items():
            if slot not in timed or self._take_room(duty):
                self._claim(slot, duty)

    def _between_items(self, wanted: dict[Slot, Duty]) -> dict[Slot, Duty]:
        """An array's slot is claimed right behind its release, which saves each item a round trip through the log."""
        released = (
            slot for command, slot, _ in self.requests.asked_at if command == Release.name and isinstance(slot, Slot)
        )
        return {slot: wanted[slot] for slot in released if slot in wanted and wanted[slot].task.items}

    def _with_code(self, slots: dict[Slot, Duty]) -> dict[Slot, Duty]:
        return {slot: duty for slot, duty in slots.items() if not self.codes.awaits(duty.spec.code)}

    def _with_items(self, slots: dict[Slot, Duty]) -> dict[Slot, Duty]:
        """Less those of arrays that have no item to give."""
        return {
            slot: duty
            for slot, duty in slots.items()
            if not duty.task.items or items_on_offer(self.replica, duty.job, slot.task)
        }

    def _claim(self, slot: Slot, duty: Duty) -> None:
        """The claim has the ports, so no worker can be ready before the log knows them."""
        if duty.task.ports and slot not in self.reserved:
            self.reserved[slot] = Reserved(duty.task.ports, None)
            self.effects.append(ReservePorts(slot, duty.task.ports))
        if (ports := self._ports_for(slot, duty)) is not None:
            report, location = report_of(slot), location_to_claim(self.me, self.replica, duty, ports)
            self.requests.ask(
                Claim, slot, evolve(report, address=location.address, ports=ports) if location else report
            )

    def _ports_for(self, slot: Slot, duty: Duty) -> Ports | None:
        """None until they are reserved."""
        if not duty.task.ports:
            return ()
        return self.reserved[slot].ports if slot in self.reserved else None

    def _start_together(self, ranks: Ranks, tokens: dict[Slot, int]) -> None:
        """All of this node's, or none: each is shown the others' GPUs, whose last holders must have exited."""
        others = (self.runs.get(slot) for slot in ranks if slot not in tokens)
        if not all(run and run.phase is Phase.RUNNING for run in others):
            return
        uses = sum((Counter(dict(ranks[slot].uses())) for slot in tokens), Counter[tuple[str, str | int]]())
        if all(self._room[what] >= amount for what, amount in uses.items()):
            for slot, token in tokens.items():
                self._start_if_able(slot, token, ranks[slot], ranks)

    def _start_if_able(self, slot: Slot, token: int, duty: Duty, ranks: Ranks | None = None) -> None:
        location = self.replica.claims[slot].location or Location(self.me.worker_address, ())
        if location.ports != self._ports_for(slot, duty):
            # A claim that was made long ago has landed, and its ports may be another worker's by now.
            self.runs[slot] = Run(token, Phase.OVER, report=(report := report_of(slot, token)))
            self.requests.ask(Release, slot, report)
            return
        named = named_values(self.replica, slot, duty)
        known = {placeholder: value for placeholder, value in named.items() if value is not None}
        # One that is short of ports might be waiting for its own. It is started, so that it fails and says why.
        waits = len(known) < len(named) and len(location.ports) == len(duty.task.ports)
        if waits or not self._take_room(duty):
            return
        self.reserved.pop(slot, None)
        self.runs[slot] = Run(
            token=token,
            phase=Phase.RUNNING,
            uses=duty.uses(),
            grace=duty.job.spec.grace,
            started=self.now,
            ports=location.ports,
            named=tuple(known.items()),
            item=self.replica.claims[slot].item,
            code=duty.spec.code,
        )
        start = StartWorker(
            slot=slot,
            token=token,
            job=duty.spec,
            task=duty.task,
            devices=duty.devices,
            leader=leader(self.replica, duty),
            location=location,
            item=self.replica.claims[slot].item,
            values=own_values(self.replica, slot, duty, location) | known,
            rank=rank_of(self.replica, slot, ranks) if ranks else None,
            code=self.codes.outcome(duty.spec.code) if duty.spec.code else None,
        )
        self.effects.append(start)
        if start.item is None:
            self.effects.append(Say(Level.INFO, f"{slot} starts with token {token}"))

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

    def _awaits_earlier_run(self, job: Job) -> bool:
        """A job that restarts or updates whole starts no worker while one of its last run may live."""
        name = job.spec.id
        if job.spec.stops_all and name not in self._awaited:
            claims, slots = self.replica.claims, job.slots(self.replica.schedule)
            current = sum(slot in claims and claims[slot].token > job.since for slot in slots)
            self._awaited[name] = self.replica.tallies.get(name, Tally()).claims > current
        return self._awaited.get(name, False)

    def _backing_off(self, slot: Slot, job: Job, held: dict[Slot, int]) -> bool:
        """A slot backs off before its claim. An item does so after, since only the claim says which it is."""
        if (exits := job.exits.get(slot)) and exits.back_off:
            return self._waits_out(slot, exits.back_off, exits.delay(job.spec.restart_delay))
        item = self.replica.claims[slot].item if slot in held else None
        crash = None if item is None else job.arrays[slot.task].crashed.get(item)
        return crash is not None and self._waits_out(slot, held[slot], (crash.retry_at or 0) - self.replica.clock)

    def _waits_out(self, slot: Slot, offset: int, delay: int) -> bool:
        """The delay runs from when this node first came upon the entry at that offset."""
        until = self.back_offs[slot, offset] = self.work.back_offs.get((slot, offset), self.now + delay)
        if self.now < until:
            self.wakes.append(until)
        return self.now < until

    def report_code(self, rolling_out: Iterable[Job]) -> None:
        for name, code in ((job.spec.id, job.spec.code) for job in rolling_out if job.spec.code):
            if (outcome := self.codes.outcome(code)) and self.requests.is_due(Prepared.name, name):
                why = outcome.why if isinstance(outcome, Setback) else None
                report = Prepared(node=self.me.name, process=self.me.process, job=name, code=code, why=why)
                self.effects.append(Append(report))

    def finish(self) -> tuple[Work, list[Effect]]:
        work = Work(
            runs=Map(self.runs.items()),
            asked_at=Map(self.requests.asked_at.items()),
            back_offs=Map(self.back_offs.items()),
            reserved=Map(self.reserved.items()),
            code=self.codes.states(),
            wake_at=min([*self.wakes, *self.requests.wakes()], default=None),
        )
        return work, [*self.codes.effects, *self.effects, *self.requests.appends()]
