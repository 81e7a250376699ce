"""One worker's state in one epoch. A new epoch begins with a new session, and all that the old one held is dropped."""

import json
from collections.abc import Iterator
from typing import Any

import msgpack

from ...reactions.wiring import NO_CHANNEL, Contact, Wiring
from .coordinator import Checkpoint, Coordinator, Report
from .frames import Drop, Frame, Header, Kind
from .inbox import Inbox
from .outbox import Outbox

_REPEAT_SECONDS = 0.5
_LINGER_SECONDS, _STALLED_SECONDS = 0.001, 0.02

Request = dict[str, Any]
"""A command for the node to append, less what the node knows itself."""


class Session:
    """Its methods are called under the messenger's lock. Times are in seconds."""

    def __init__(self, job: str, wiring: Wiring, now: float) -> None:
        self.wiring, self.header = wiring, Header(job, wiring.version, wiring.epoch)
        self.inbox, self.outbox = Inbox(wiring.senders), Outbox(wiring.outlets)
        self.alive = True
        self.needs_slow_path = True
        """Makes the next `send` wake the messenger, and look for a barrier or the session's end."""
        self.flowing = False
        """The task has filled a batch since the messenger last looked."""
        self.batch: list[Any] = []
        """The values that are being delivered."""
        self.position: int | str | None = wiring.position
        """An input's latest position. An integer is kept as it is, and anything else as JSON."""
        self.has_hook, self.barrier_due = False, 0
        """An input with a flush hook has to pass a barrier itself, in its own thread."""
        self.report, self._reported = Report(), Report()
        self.requests: list[Request] = []
        self._links = {(link.contact.endpoint.key, link.contact.channel): link for link in self.outbox.links}
        self._roster = {contact.endpoint.key: contact for contact in wiring.roster}
        names = [contact.name for contact in wiring.roster]
        self._coordinator = Coordinator(names, wiring.interval / 1000, now) if names else None
        self._repeat_at, self._linger_until, self._broken = now, now, False

    @property
    def is_input(self) -> bool:
        return not self.inbox.inlets

    def end(self) -> None:
        self.alive, self.needs_slow_path = False, True
        self.batch.clear()

    def ask_to_rewind(self, why: str) -> None:
        if not self._broken:
            self._broken = True
            self.requests.append({"command": "rewind", "epoch": self.wiring.epoch, "why": why})

    def _position(self) -> str | None:
        position = self.position
        return json.dumps(position) if isinstance(position, int) else position

    def pass_barrier(self, barrier: int) -> None:
        # The position is read first, so that it can't be ahead of the values that go before the barrier.
        self.report = Report(barrier, self._position())
        self.outbox.mark(Kind.BARRIER, barrier.to_bytes(8))

    def finish(self) -> None:
        self.report = self.report._replace(done=True, last_position=self._position())
        self.outbox.mark(Kind.END)
        self.inbox.stop_reading()

    def receive(self, key: str, data: bytes, now: float) -> Drop | None:
        """`key` is that of the worker that it came from."""
        if isinstance(frame := self.header.read(data), Drop):
            return frame
        if frame.kind is Kind.REPORT:
            return self._hear_report(key, frame, now)
        if frame.kind is Kind.START and self.is_input and key == self.wiring.coordinator.endpoint.key:
            self._start_barrier(frame.number)
        elif frame.kind is Kind.CREDIT and (link := self._links.get((key, frame.channel))):
            link.credit, link.window = max(link.credit, frame.number), int.from_bytes(frame.body[:8])
        elif frame.kind <= Kind.PROBE and (inlet := self.inbox.inlets.get(frame.channel)):
            if inlet.contact.endpoint.key != key:
                return Drop.FOREIGN
            if not self.inbox.accept(inlet, frame):
                self.ask_to_rewind(f"frames from {inlet.contact.name} were lost with their connection")
        else:
            return Drop.FOREIGN
        return None

    def _start_barrier(self, barrier: int) -> None:
        if barrier <= self.report.barrier or self.report.done:
            return
        if self.has_hook:
            self.barrier_due, self.needs_slow_path = barrier, True
        else:
            self.pass_barrier(barrier)

    def _hear_report(self, key: str, frame: Frame, now: float) -> Drop | None:
        if self._coordinator is None or key not in self._roster:
            return Drop.FOREIGN
        try:
            plain = msgpack.unpackb(frame.body)
        except (ValueError, TypeError):
            return Drop.MALFORMED
        match plain:
            case [int(barrier), str() | None as position, bool(done), str() | None as last]:
                report = Report(barrier=barrier, position=position, done=done, last_position=last)
            case _:
                return Drop.MALFORMED
        if checkpoint := self._coordinator.hear(self._roster[key].name, report, now):
            self._ask_to_record(checkpoint)
        return None

    def _ask_to_record(self, checkpoint: Checkpoint) -> None:
        slots = ((name.split("/"), position) for name, position in checkpoint.positions.items())
        self.requests.append(
            {
                "command": "checkpoint",
                "version": self.wiring.version,
                "epoch": self.wiring.epoch,
                "barrier": checkpoint.barrier,
                "positions": [[task, int(slot), position] for (task, slot), position in slots],
                "final": checkpoint.final,
            }
        )

    def outgoing(self, now: float) -> Iterator[tuple[Contact, Frame]]:
        """All that is to be sent now."""
        if repeat := now >= self._repeat_at:
            self._repeat_at = now + _REPEAT_SECONDS
        self._linger(now)
        while self.report.done and self.inbox.queue:
            self.inbox.take()  # its function has returned without reading to the end
        for link in self.outbox.links:
            yield from ((link.contact, frame) for frame in link.sendable())
            if repeat:
                yield link.contact, Frame(link.contact.channel, Kind.PROBE, link.sent)
        owed, self.inbox.owed = self.inbox.owed, {}
        yield from ((inlet.contact, self.inbox.credit(inlet)) for inlet in owed)
        if repeat or self.report != self._reported:
            self._reported, coordinator = self.report, self.wiring.coordinator
            yield coordinator, Frame(coordinator.channel, Kind.REPORT, body=msgpack.packb(self.report))
        if self._coordinator:
            yield from self._starts(self._coordinator, now, repeat=repeat)

    def _starts(self, coordinator: Coordinator, now: float, *, repeat: bool) -> Iterator[tuple[Contact, Frame]]:
        """Tell the inputs to start a barrier when one is due, and remind them while it is under way."""
        if coordinator.start_if_due(now) or (repeat and not coordinator.due):
            inputs = (contact for contact in self.wiring.roster if contact.channel != NO_CHANNEL)
            yield from ((contact, Frame(contact.channel, Kind.START, coordinator.barrier)) for contact in inputs)

    def _linger(self, now: float) -> None:
        """A lone value leaves at once. While more keep coming, they gather for a millisecond at a time."""
        if now < self._linger_until:
            return
        flowing, self.flowing = self.flowing, False
        if self.outbox.cut(idle_only=True) or flowing:
            self._linger_until = now + _LINGER_SECONDS
            return
        if not self.outbox.has_values():
            # In this order: a value that is added after the second look will find the flag, and wake the messenger.
            self.needs_slow_path = True
        if self.outbox.has_values():
            self._linger_until = now + (_LINGER_SECONDS if self.needs_slow_path else _STALLED_SECONDS)

    def wake_at(self, now: float) -> float:
        times = [self._repeat_at]
        if self._linger_until > now:
            times.append(self._linger_until)
        if self._coordinator and self._coordinator.due:
            times.append(self._coordinator.due)
        return min(times)
