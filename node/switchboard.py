"""The node's line to the workers of streams: their wiring goes out, and their requests to the log come in.

No value of a stream passes here.
"""

import logging
import os
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

import msgpack
import zmq

from ..reactions.messages import Identity, StartWorker, Wire, WorkerAsks
from ..replica import limits
from ..replica.language.commands import Checkpoint, Fail, FromWorker, Listen, Rewind
from ..replica.language.entry import pop_command, unpack
from ..replica.language.schema import Invalid
from ..replica.slot import Slot
from .context import ADVERTISED_VARIABLE, INPUTS_VARIABLE, SWITCHBOARD_VARIABLE, TICKET_VARIABLE

logger = logging.getLogger("peerfold")

_ALLOWED = {command.name: command for command in (Listen, Checkpoint, Rewind, Fail)}


class Switchboard:
    """A local socket on which each worker is known by a random ticket. No method but `run` waits."""

    def __init__(self, me: Identity, post: Callable[[WorkerAsks], None]) -> None:
        self._me, self._post = me, post
        self._address = f"ipc://@peerfold-{secrets.token_hex(16)}"
        self._socket = zmq.Context().socket(zmq.ROUTER)
        self._socket.linger, self._socket.maxmsgsize, self._socket.sndhwm = 0, limits.ENTRY_BYTES, 0
        self._socket.bind(self._address)
        self._lock = threading.Lock()
        self._runs: dict[bytes, tuple[Slot, int]] = {}
        self._tickets: dict[tuple[Slot, int], bytes] = {}
        self._outbox: SimpleQueue[Wire] = SimpleQueue()
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def admit(self, order: StartWorker) -> dict[str, str]:
        """Returns what the worker needs in its environment."""
        slot, token, ticket = order.slot, order.token, secrets.token_hex(16)
        with self._lock:
            self._runs[ticket.encode()], self._tickets[slot, token] = (slot, token), ticket.encode()
        return {
            SWITCHBOARD_VARIABLE: self._address,
            TICKET_VARIABLE: ticket,
            ADVERTISED_VARIABLE: (self._me.advertises and self._me.address) or "",
            INPUTS_VARIABLE: str(sum(task.low for task in order.job.tasks if not task.after)),
        }

    def forget(self, slot: Slot, token: int) -> None:
        with self._lock:
            self._runs.pop(self._tickets.pop((slot, token), b""), None)

    def tell(self, wire: Wire) -> None:
        self._outbox.put(wire)
        os.eventfd_write(self._wakeup, 1)

    def run(self) -> None:
        poller = zmq.Poller()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._wakeup, zmq.POLLIN)
        while True:
            if self._socket in dict(poller.poll()):
                self._hear(*self._socket.recv_multipart()[:2])
            self._send_wirings()

    def _send_wirings(self) -> None:
        with suppress(BlockingIOError, Empty):
            os.eventfd_read(self._wakeup)
            while True:
                wire = self._outbox.get_nowait()
                if ticket := self._tickets.get((wire.slot, wire.token)):
                    self._socket.send_multipart([ticket, msgpack.packb(wire.wiring)])  # pyright: ignore[reportUnknownMemberType]

    def _hear(self, ticket: bytes, data: bytes) -> None:
        if (run := self._runs.get(ticket)) is None:
            return
        (job, task, number), token = run
        sender = {"node": self._me.name, "process": self._me.process, "job": job, "task": task, "slot": number}
        try:
            command = pop_command({**unpack(data), **sender, "token": token}, _ALLOWED, self._me.rules)
        except Invalid as invalid:
            logger.warning("%s has asked for something invalid: %s", run[0], invalid)
            return
        if isinstance(command, FromWorker):
            self._post(WorkerAsks(command))
