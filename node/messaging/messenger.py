"""The thread that carries a worker's frames, whatever its task is busy with."""

import os
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from math import ceil
from typing import Any

import msgpack
import zmq

from ...reactions.wiring import Wiring
from ..context import ADVERTISED_VARIABLE, SWITCHBOARD_VARIABLE, TICKET_VARIABLE
from .frames import Drop, Kind
from .session import Request, Session
from .sockets import Socket, Sockets

_INTERNAL_ERROR = 70


class Messenger:
    def __init__(self, environment: Mapping[str, str], on_end: Callable[[Session], None]) -> None:
        """`on_end` is called, under the lock, with each session that ends."""
        self._job, self._on_end = environment["PEERFOLD_JOB"], on_end
        self.changed = threading.Condition()
        """The lock over the session, and the signal that it has changed."""
        self.session: Session | None = None
        self.closed = False
        self._dropped = Counter[str]()
        self._requests: list[Request] = []
        context, self._poller = zmq.Context(), zmq.Poller()
        context.set(zmq.MAX_SOCKETS, int(context.get(zmq.SOCKET_LIMIT)))
        self._sockets = Sockets(context, self._poller, environment.get(ADVERTISED_VARIABLE))
        self._node = context.socket(zmq.DEALER)
        self._node.routing_id, self._node.linger = environment[TICKET_VARIABLE].encode(), 0
        self._node.connect(environment[SWITCHBOARD_VARIABLE])
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._poller.register(self._node, zmq.POLLIN)
        self._poller.register(self._wakeup, zmq.POLLIN)

    def start(self) -> None:
        self.ask({"command": "listen", **self._sockets.endpoint._asdict()})
        threading.Thread(target=self._run, name="peerfold messenger", daemon=True).start()

    def wake(self) -> None:
        os.eventfd_write(self._wakeup, 1)

    def ask(self, request: Request) -> None:
        with self.changed:
            self._requests.append(request)
        self.wake()

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self._switch(None)

    def count(self, drop: Drop) -> None:
        self._dropped[drop.value] += 1

    def dropped(self) -> Counter[str]:
        with self.changed:
            return self._dropped + Counter({Drop.REFUSED.value: self._sockets.strangers})

    def _switch(self, wiring: Wiring | None) -> None:
        if (old := self.session) is not None:
            old.end()
            self._dropped[Drop.STALE.value] += len(old.inbox.queue)
            self._on_end(old)
        self.session = None
        if wiring is not None and not self.closed:
            now = time.monotonic()
            self._sockets.wire(wiring, now)
            self.session = Session(self._job, wiring, now)
        self.changed.notify_all()

    def _run(self) -> None:
        try:
            timeout = 0
            while True:
                ready: list[tuple[Any, int]] = self._poller.poll(timeout)
                with self.changed:
                    # The node's socket is read last, since a new wiring may close sockets that are ready.
                    for source, _ in sorted(ready, key=lambda each: each[0] is self._node):
                        self._read(source)
                    timeout = max(0, ceil((self._write() - time.monotonic()) * 1000))
                    self.changed.notify_all()
        except BaseException:
            # Without this thread the worker would hang, so it had better crash and be started again.
            traceback.print_exc()
            os._exit(_INTERNAL_ERROR)

    def _read(self, source: Socket | int) -> None:
        if isinstance(source, int):
            os.eventfd_read(source)
        elif source is self._node:
            plain = msgpack.unpackb(self._node.recv())
            self._switch(plain and Wiring.from_plain(plain))
        else:
            for key, data in self._sockets.receive(source):
                drop = self.session.receive(key, data, time.monotonic()) if self.session else Drop.STALE
                if drop is not None:
                    self.count(drop)

    def _write(self) -> float:
        """Returns when there will be more to do."""
        now, session = time.monotonic(), self.session
        wake_at = self._sockets.retry(now) if session else now + 60
        if session is not None:
            for contact, frame in session.outgoing(now):
                back = frame.kind in (Kind.CREDIT, Kind.START)
                self._sockets.send(contact.endpoint, session.header.write(frame), back=back)
            self._requests += session.requests
            session.requests.clear()
            wake_at = min(wake_at, session.wake_at(now))
        while self._requests:
            self._node.send(msgpack.packb(self._requests.pop(0)))
        return wake_at
