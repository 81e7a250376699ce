"""The context of a task in a stream, and calling its function for as many epochs as it takes."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import msgpack

from ..context import INPUTS_VARIABLE, NO_POSITION, Hook, Interrupted, Stopping, WorkerContext
from .frames import VALUE_BYTES, Drop, Kind, unpack_batch
from .messenger import Messenger
from .session import Session

_POSITION_BYTES, _ALL_POSITIONS_BYTES = 4096, 256 * 1024
_WASTED_BYTES = 1024 * 1024
"""How much a task may send into an ended epoch before it is taken to be in a loop that will never ask for more."""


class _Call:
    """What one call of the task's function has done so far."""

    def __init__(self) -> None:
        self.has_traffic = self.has_read_all = False
        self.is_receiving = self.is_flushing = False


class StreamContext(WorkerContext):
    """All of this runs in the task's thread, but for `stop` and `_on_end`."""

    _session: Session
    """The session that this thread is in. If that has ended, whatever is sent goes nowhere."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        super().__init__(environment)
        self._messenger = Messenger(environment, self._on_end)
        self._changed, self._pack = self._messenger.changed, msgpack.Packer().pack
        self._longest_position = min(_POSITION_BYTES, _ALL_POSITIONS_BYTES // int(environment[INPUTS_VARIABLE]))
        self._hooks: list[Hook] = []
        self._call = _Call()
        self._may_resume = False

    def run(self, call: Callable[[], object]) -> None:
        """Run until the worker is stopped. A function that has returned may yet have to go back to a checkpoint."""
        self._messenger.start()
        os.register_at_fork(after_in_child=self._forbid_in_fork)
        must_call = True
        while self._join():
            if must_call:
                self._call, self._hooks = _Call(), []
                try:
                    call()
                    if self._session.alive and not self._call.has_read_all:
                        self._flush()
                except* Interrupted:
                    pass
            with self._changed:
                # A function that has returned by itself, and has neither sent nor received, has nothing to repeat.
                must_call = self._call.has_traffic or (must_call and not self._session.alive)
                if self._session.alive:
                    self._session.finish()
                    self._messenger.wake()
                self._changed.wait_for(lambda: not self._session.alive)

    def _forbid_in_fork(self) -> None:
        def refuse(*_: object, **__: object) -> NoReturn:
            raise RuntimeError("only the worker's own process can send and receive, and not one forked from it")

        self.send = self.messages = refuse

    def stop(self) -> None:
        self._messenger.close()
        self.stopping.set()

    def _on_end(self, session: Session) -> None:
        """An input may be waiting on its source, and so not learn of the end from `send`."""
        if session.is_input:
            self.stopping.set()

    def _join(self) -> bool:
        """Wait for a session, and move to it. Returns False once the worker is to stop."""
        messenger = self._messenger
        with self._changed:
            self._changed.wait_for(lambda: messenger.session is not None or messenger.closed)
            if (session := messenger.session) is None:
                return False
            self._session, outbox = session, session.outbox
            self._undealt, self._grouped, self._budget = outbox.undealt, outbox.grouped, outbox.budget()
            self._values = iter(session.batch)
            self.version, self.epoch = session.wiring.version, session.wiring.epoch
            self.position = None if session.wiring.position is None else json.loads(session.wiring.position)
            self.stopping = Stopping() if self.stopping else self.stopping
            return True

    @property
    def dropped(self) -> Counter[str]:
        return self._messenger.dropped()

    def on_flush(self, hook: Hook) -> Hook:
        self._hooks.append(hook)
        self._session.has_hook = True
        return hook

    def send(self, value: object, position: object = NO_POSITION) -> None:
        data = self._pack(value)
        self._budget = budget = self._budget - len(data)
        if budget < 0 and len(data) > VALUE_BYTES:
            raise ValueError(f"a value is at most {VALUE_BYTES:,} bytes as msgpack, and this one has {len(data):,}")
        at = None
        if position is not NO_POSITION:
            at = position if type(position) is int and self._may_resume else self._checked(position)
        if self._grouped:
            for route in self._grouped:
                route.batch_for(value).append(data)
        self._undealt.append(data)
        if at is not None:
            self._session.position = at
        if budget < 0 or self._session.needs_slow_path:
            self._send_slowly()

    def _checked(self, position: object) -> str:
        if not self._may_resume:
            self._check_may_resume()
        text = json.dumps(position, allow_nan=False, separators=(",", ":"))
        if len(text) > self._longest_position:
            raise ValueError(f"a position in this job is at most {self._longest_position:,} bytes as JSON")
        if "{" in text and not isinstance(position, str):
            _check_keys(position)
        return text

    def _check_may_resume(self) -> None:
        if not self._session.is_input:
            problem = f"task {self.task} gives positions, but it comes after another; only an input has them"
        elif self.size is None:
            problem = f"task {self.task} gives positions to resume from, so it needs a fixed size; set its peers"
        else:
            self._may_resume = True
            return
        # No restart would mend this, so the job fails with it as the reason.
        self._messenger.ask({"command": "fail", "why": problem})
        with self._changed:
            self._changed.wait_for(lambda: self._messenger.closed)
        raise Interrupted

    def _send_slowly(self) -> None:
        """The slow path of `send`: hand over the batches, wait for room, and see to barriers and the session's end."""
        session, self._call.has_traffic = self._session, True
        if not session.outbox.links:
            raise RuntimeError(f"task {self.task} sends, but no task is after it")
        if not session.alive:
            self._discard()
            return
        with self._changed:
            if self._budget < 0:
                session.outbox.cut()
                self._budget, session.flowing = session.outbox.budget(), True
            session.needs_slow_path = not session.alive
            self._messenger.wake()
            self._changed.wait_for(lambda: not (session.alive and session.outbox.is_full()))
            barrier, session.barrier_due = session.barrier_due, 0
        if not session.alive:
            self._discard()
        elif barrier > session.report.barrier and not self._call.is_flushing:
            self._pass_barrier(barrier)

    def _discard(self) -> None:
        """Within its loop over `messages`, a task goes on to the next epoch there. Anywhere else it is called again."""
        self._undealt, self._grouped = [], []
        if not self._call.is_receiving or self._messenger.closed or self._budget < -_WASTED_BYTES:
            raise Interrupted

    def _flush(self) -> None:
        self._call.is_flushing = True
        try:
            for hook in self._hooks:
                if hasattr(hook(), "__await__"):
                    raise TypeError("a flush hook cannot be async: a checkpoint must not come before its end")
        finally:
            self._call.is_flushing = False

    def _pass_barrier(self, barrier: int) -> None:
        self._flush()
        with self._changed:
            self._session.pass_barrier(barrier)
        self._messenger.wake()

    def messages(self) -> Iterator[Any]:
        call = self._call
        call.has_traffic = call.is_receiving = True
        try:
            # When a session ends, its batch is emptied under the iterator, so no stale value is delivered.
            yield from self._values
            while size := self._next_batch():
                session, started = self._session, time.perf_counter()
                yield from self._values
                session.inbox.note_pace(size, time.perf_counter() - started)
            self._flush()
            call.has_read_all = True
        finally:
            call.is_receiving = False

    def _next_batch(self) -> int:
        """Returns its size, or 0 at the end of the inputs. It is here that all values so far have been dealt with."""
        while True:
            session, inbox = self._session, self._session.inbox
            with self._changed:
                while session.alive and not (inbox.queue or inbox.has_ended):
                    self._changed.wait()
                inlet, frame = inbox.take() if inbox.queue and session.alive else (None, None)
                if inbox.owed:
                    self._messenger.wake()
            if not session.alive:
                if session.is_input or not self._join():
                    raise Interrupted
            elif inlet is None or frame is None:
                return 0
            elif frame.kind is Kind.DATA:
                if self._deliver(inlet.contact.name, unpack_batch(frame.body)):
                    return len(frame.body) or 1
            elif (barrier := inbox.aligned()) > session.report.barrier:
                self._pass_barrier(barrier)

    def _deliver(self, sender: str, values: list[Any] | None) -> bool:
        with self._changed:
            session = self._session
            if values is None:
                self._messenger.count(Drop.MALFORMED)
                session.ask_to_rewind(f"a batch from {sender} was malformed")
                self._messenger.wake()
                # No barrier may pass what is missing.
                self._changed.wait_for(lambda: not session.alive)
            elif session.alive:
                session.batch, self._values = values, iter(values)
            return session.alive


def _check_keys(value: Any) -> None:
    """JSON would turn any other key into text, and the position would not come back as it was given."""
    match value:
        case {**table}:
            if not all(isinstance(key, str) for key in table):
                raise TypeError("the keys in a position must be text")
            _check_keys(list(table.values()))
        case [*items]:
            for item in items:
                _check_keys(item)
        case _:
            pass
