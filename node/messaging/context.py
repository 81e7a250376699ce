"""The context of a task in a stream, and calling its function for as many epochs as it takes."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgpack

from ..context import INPUTS_VARIABLE, NO_POSITION, Context, Hook, Interrupted, Stopping
from .frames import VALUE_BYTES, Drop, Kind, unpack_batch
from .messenger import Messenger
from .session import Session

_POSITION_BYTES, _ALL_POSITIONS_BYTES = 4096, 256 * 1024


class StreamContext(Context):
    """All of this runs in the task's thread, but for `stop` and `_on_end`."""

    _session: Session
    """The one that this thread is in, which may have ended. Whatever is sent into such a one goes nowhere."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        super().__init__(environment)
        self._messenger = Messenger(environment, self._on_end)
        self._changed, self._pack = self._messenger.changed, msgpack.Packer().pack
        self._longest_position = min(_POSITION_BYTES, _ALL_POSITIONS_BYTES // int(environment[INPUTS_VARIABLE]))
        self._hook: Hook | None = None
        self._may_resume = self._flushing = False
        self._used = self._receiving = False
        """Whether this call of the function has sent or received, and whether it is within `messages`."""

    def run(self, call: Callable[[], object]) -> None:
        """Until the worker is stopped: a function that has returned may yet have to go back to a checkpoint."""
        self._messenger.start()
        first = True
        while self._join():
            if first or self._used:
                first = self._used = self._receiving = False
                self._hook = None
                with suppress(Interrupted):
                    call()
            with self._changed:
                if self._session.alive:
                    self._session.finish()
                    self._messenger.wake()
                self._changed.wait_for(lambda: not self._session.alive)

    def stop(self) -> None:
        self._messenger.close()
        self.stopping.set()

    def _on_end(self, session: Session) -> None:
        """An input may be waiting on its source, and not about to send."""
        if session.is_input and self._used:
            self.stopping.set()

    def _join(self) -> bool:
        """Wait for a session, and move to it. Returns False once the worker is to stop."""
        messenger = self._messenger
        with self._changed:
            self._changed.wait_for(lambda: messenger.session is not None or messenger.closed)
            if (session := messenger.session) is None:
                return False
            self._session, outbox = session, session.outbox
            self._undealt, self._grouped, self._budget = outbox.undealt, outbox.grouped, outbox.cut_every
            self._values = iter(session.batch)
            self.version = session.wiring.version
            self.position = None if session.wiring.position is None else json.loads(session.wiring.position)
            self.stopping = Stopping() if self.stopping else self.stopping
            return True

    @property
    def dropped(self) -> Counter[str]:
        return self._messenger.dropped()

    def on_flush(self, hook: Hook) -> Hook:
        self._hook, self._session.has_hook = hook, True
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
        if budget < 0 or self._session.attention:
            self._look_up()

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
        self._used = True
        self._messenger.ask({"command": "fail", "why": problem})
        with self._changed:
            self._changed.wait_for(lambda: self._messenger.closed)
        raise Interrupted

    def _look_up(self) -> None:
        """The slow path of `send`: hand over the batches, wait for room, and see to barriers and the session's end."""
        session, self._used = self._session, True
        with self._changed:
            if self._budget < 0:
                session.outbox.cut()
                self._budget, session.flowing = session.outbox.cut_every, True
            session.attention = not session.alive
            self._messenger.wake()
            self._changed.wait_for(lambda: not (session.alive and session.outbox.is_full()))
            barrier, session.barrier_due = session.barrier_due, 0
        if not session.alive:
            self._undealt, self._grouped = [], []
            if not self._receiving or self._messenger.closed:
                raise Interrupted
        elif barrier > session.report.barrier and not self._flushing:
            self._pass(barrier)

    def _pass(self, barrier: int) -> None:
        session, self._flushing = self._session, True
        try:
            if self._hook is not None:
                self._hook()
        finally:
            self._flushing = False
        with self._changed:
            if barrier > session.report.barrier:
                session.pass_barrier(barrier)
        self._messenger.wake()

    def messages(self) -> Iterator[Any]:
        self._used = self._receiving = True
        try:
            # When a session ends, its batch is emptied under the iterator, so no stale value is delivered.
            yield from self._values
            while self._next_batch():
                yield from self._values
        finally:
            self._receiving = False

    def _next_batch(self) -> bool:
        """Returns False at the end of the inputs. It is here that all values so far have been dealt with."""
        while True:
            session, inbox = self._session, self._session.inbox
            with self._changed:
                while session.alive and not (inbox.queue or inbox.has_ended):
                    self._changed.wait()
                taken = inbox.take() if inbox.queue and session.alive else None
                if inbox.owed:
                    self._messenger.wake()
            if not session.alive:
                if session.is_input or not self._join():
                    raise Interrupted
            elif taken is None:
                self._pass(0)
                return False
            elif taken[1].kind is Kind.DATA:
                if self._deliver(taken[0].contact.name, unpack_batch(taken[1].body)):
                    return True
            elif (barrier := inbox.aligned()) > session.report.barrier:
                self._pass(barrier)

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
