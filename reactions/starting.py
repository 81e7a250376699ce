"""Claiming the slots that are allocated to a node, and starting a worker for each claim that it has read back."""

from collections import Counter
from functools import cached_property

from attrs import evolve

from ..replica.handlers.items import items_on_offer
from ..replica.job_state import Job
from ..replica.language.commands import Claim, Release
from ..replica.language.ports import Ports
from ..replica.slot import Slot
from ..replica.state import Location, Tally
from ..scheduler.model.machine import GPU, WHOLE
from .draft import WorkDraft
from .duties import Duty
from .locations import leader, location_to_claim, named_values, own_values
from .messages import Level, ReservePorts, Say, StartWorker
from .ranks import Ranks, rank_of, ranks_by_task
from .work import Phase, Reserved, Run, report_of


class Starter:
    """It lasts for one step, in which it counts the room that the workers which it starts take up."""

    def __init__(self, draft: WorkDraft) -> None:
        self._draft, self._replica = draft, draft.replica
        self._awaited: dict[str, bool] = {}
        """By job, the answer of `_awaits_earlier_run`."""

    def start_or_claim(self, wanted: dict[Slot, Duty], held: dict[Slot, int]) -> None:
        due = {slot: duty for slot, duty in wanted.items() if slot not in self._draft.runs}
        due = {slot: duty for slot, duty in due.items() if not self._backing_off(slot, duty.job, held)}
        due = self._with_code(due)
        for slot, duty in due.items():
            if slot in held and not duty.task.distributed:
                self._start_if_able(slot, held[slot], duty)
        for ranks in ranks_by_task(wanted):
            self._start_together(ranks, {slot: held[slot] for slot in ranks if slot in due and slot in held})
        unclaimed = {slot: duty for slot, duty in due.items() if slot not in self._replica.claims}
        self._claim_all(self._with_items(unclaimed | self._with_code(self._between_items(wanted))))

    def _claim_all(self, slots: dict[Slot, Duty]) -> None:
        """A claim that starts a job's `time_limit` waits until its worker has room, after the others have theirs."""
        timed = {slot for slot, duty in slots.items() if duty.job.spec.time_limit and duty.job.tenure.awaits_claim}
        if timed:
            for slot, duty in slots.items():
                if slot not in timed:
                    self._take_room(duty)
        for slot, duty in slots.items():
            if slot not in timed or self._take_room(duty):
                self._claim(slot, duty)

    def _between_items(self, wanted: dict[Slot, Duty]) -> dict[Slot, Duty]:
        """An array's slot is claimed right behind its release, which saves each item a round trip through the log."""
        return {
            slot: wanted[slot]
            for slot in self._draft.requests.slots_in(Release)
            if slot in wanted and wanted[slot].task.items
        }

    def _with_code(self, slots: dict[Slot, Duty]) -> dict[Slot, Duty]:
        return {slot: duty for slot, duty in slots.items() if not self._draft.codes.awaits(duty.spec.code)}

    def _with_items(self, slots: dict[Slot, Duty]) -> dict[Slot, Duty]:
        """Leaves out the slots of arrays that have no item to give."""
        return {
            slot: duty
            for slot, duty in slots.items()
            if not duty.task.items or items_on_offer(self._replica, duty.job, slot.task)
        }

    def _claim(self, slot: Slot, duty: Duty) -> None:
        """The claim has the ports, so no worker can be ready before the log knows them."""
        if duty.task.ports and slot not in self._draft.reserved:
            self._draft.reserved[slot] = Reserved(duty.task.ports, None)
            self._draft.effects.append(ReservePorts(slot, duty.task.ports))
        if (ports := self._ports_for(slot, duty)) is not None:
            report = report_of(slot)
            if location := location_to_claim(self._draft.me, self._replica, duty, ports):
                report = evolve(report, address=location.address, ports=ports)
            self._draft.requests.ask(Claim, slot, report)

    def _ports_for(self, slot: Slot, duty: Duty) -> Ports | None:
        """None until they are reserved."""
        if not duty.task.ports:
            return ()
        return self._draft.reserved[slot].ports if slot in self._draft.reserved else None

    def _start_together(self, ranks: Ranks, tokens: dict[Slot, int]) -> None:
        """Start all of this node's ranks or none, since each is shown the others' GPUs, which must be free by then."""
        others = (self._draft.runs.get(slot) for slot in ranks if slot not in tokens)
        if not all(run and run.phase is Phase.RUNNING for run in others):
            return
        uses = sum((Counter(dict(ranks[slot].uses())) for slot in tokens), Counter[tuple[str, str | int]]())
        if all(self._room[what] >= amount for what, amount in uses.items()):
            for slot, token in tokens.items():
                self._start_if_able(slot, token, ranks[slot], ranks)

    def _start_if_able(self, slot: Slot, token: int, duty: Duty, ranks: Ranks | None = None) -> None:
        location = self._replica.claims[slot].location or Location(self._draft.me.worker_address, ())
        if location.ports != self._ports_for(slot, duty):
            # A claim that was made long ago has landed, and its ports may be another worker's by now.
            self._draft.runs[slot] = Run.never_started(slot, token)
            self._draft.requests.ask(Release, slot, report_of(slot, token))
            return
        named = named_values(self._replica, slot, duty)
        known = {placeholder: value for placeholder, value in named.items() if value is not None}
        # A worker that got too few ports might wait for its own for ever. It is started, to fail and say why.
        waits = len(known) < len(named) and len(location.ports) == len(duty.task.ports)
        if not waits and self._take_room(duty):
            self._start(slot, duty, location, known, ranks)

    def _start(self, slot: Slot, duty: Duty, location: Location, named: dict[str, str], ranks: Ranks | None) -> None:
        token, item = self._replica.claims[slot].token, self._replica.claims[slot].item
        self._draft.reserved.pop(slot, None)
        self._draft.runs[slot] = Run(
            token=token,
            phase=Phase.RUNNING,
            uses=duty.uses(),
            grace=duty.job.spec.grace,
            started=self._draft.now,
            ports=location.ports,
            named=tuple(named.items()),
            item=item,
            code=duty.spec.code,
        )
        start = StartWorker(
            slot=slot,
            token=token,
            job=duty.spec,
            task=duty.task,
            devices=duty.devices,
            leader=leader(self._replica, duty),
            location=location,
            item=item,
            values=own_values(self._replica, slot, duty, location) | named,
            rank=rank_of(self._replica, slot, ranks) if ranks else None,
            code=self._draft.codes.outcome(duty.spec.code) if duty.spec.code else None,
        )
        self._draft.effects.append(start)
        if item is None:
            self._draft.effects.append(Say(Level.INFO, f"{slot} starts with token {token}"))

    def _take_room(self, duty: Duty) -> bool:
        """Returns whether the worker could start now, and if so counts its room as taken.

        A worker that is stopping keeps its room until it has exited.
        """
        if self._awaits_earlier_run(duty.job) or any(self._room[what] < amount for what, amount in duty.uses()):
            return False
        self._room.subtract(dict(duty.uses()))
        return True

    @cached_property
    def _room(self) -> Counter[tuple[str, str | int]]:
        machine = self._draft.me.machine
        room = Counter[tuple[str, str | int]](dict.fromkeys((("peer", peer) for peer in range(machine.peers)), 1))
        room.update({("resource", name): amount for name, amount in machine.resources})
        room.update({("device", device): WHOLE for device in range(room["resource", GPU] // WHOLE)})
        for run in self._draft.runs.values():
            room.subtract(dict(run.uses))
        return room

    def _awaits_earlier_run(self, job: Job) -> bool:
        """A job that restarts or updates whole starts no worker while one of its last run may live."""
        name = job.spec.id
        if job.spec.stops_all and name not in self._awaited:
            claims, slots = self._replica.claims, job.slots(self._replica.schedule)
            current = sum(slot in claims and claims[slot].token > job.since for slot in slots)
            self._awaited[name] = self._replica.tallies.get(name, Tally()).claims > current
        return self._awaited.get(name, False)

    def _backing_off(self, slot: Slot, job: Job, held: dict[Slot, int]) -> bool:
        """A slot backs off before its claim. An item does so after, since only the claim says which it is."""
        if (exits := job.exits.get(slot)) and exits.back_off:
            return self._waits_out(slot, exits.back_off, exits.delay(job.spec.restart_delay))
        item = self._replica.claims[slot].item if slot in held else None
        crash = None if item is None else job.arrays[slot.task].crashed.get(item)
        return crash is not None and self._waits_out(slot, held[slot], (crash.retry_at or 0) - self._replica.clock)

    def _waits_out(self, slot: Slot, offset: int, delay: int) -> bool:
        """The delay runs from when this node first came upon the entry at that offset."""
        draft = self._draft
        until = draft.back_offs[slot, offset] = draft.before.back_offs.get((slot, offset), draft.now + delay)
        return draft.must_wait(until)
