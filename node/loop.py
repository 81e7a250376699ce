"""The thin loop that feeds a node's step function and carries out its effects."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from ..client.creation import default_lease
from ..client.follower import Follower
from ..client.history.index.following import IndexingFollower
from ..client.vitals import Vitals
from ..reactions import messages
from ..reactions.messages import MAX_LAG, Effect, Event, Exit, Identity, Read, Restored, WorkEffect
from ..reactions.step import initial, step
from ..replica.language.commands import Command, Join
from ..replica.rules import newest_rules
from . import linux
from .bookmarker import Bookmarker
from .pumps import Appender, Snapshotter
from .reader import Reader
from .timekeeper import Timekeeper

logger = logging.getLogger("peerfold")

_STOPPING_SECONDS = 15
"""Longer than any request to a log takes."""


def new_identity(offer: Join, follower: Follower, *, advertises: bool = False, max_lag: int = MAX_LAG) -> Identity:
    lease = offer.lease or follower.replica.settings.lease or default_lease(follower.log)
    return Identity(
        machine=offer.machine(),
        process=uuid.uuid4().hex[:16],
        lease=lease,
        rules=newest_rules(),
        address=offer.address,
        advertises=advertises,
        data_dir=offer.data_dir,
        max_lag=max(max_lag, lease),
    )


class Loop:
    """It carries out the effects on the log itself, and passes those on workers to its caller."""

    def __init__(
        self, me: Identity, follower: IndexingFollower, bookmarker: Bookmarker | None, vitals: Vitals | None
    ) -> None:
        self.state, self._vitals = initial(me, follower.replica, linux.now()), vitals
        self._events: SimpleQueue[Event | Exception] = SimpleQueue()
        self._reader = Reader(me, follower, bookmarker, self.post)
        self._appender = Appender(follower.log, stale_after=me.beat * 2, on_append=self._reader.hurry)
        self._snapshotter = Snapshotter(follower)
        self._timekeeper = Timekeeper(me)
        self._threads: list[threading.Thread] = []
        self._to_append: list[Command] = []
        """The commands of one step, which share a write."""
        self._exit: Exit | None = None

    def post(self, event: Event) -> None:
        """Any thread may call this, and so may a signal's handler."""
        self._events.put(event)

    def spawn(self, work: Callable[[], None]) -> threading.Thread:
        """Run `work` in a thread. If it raises an exception, `serve` raises that too."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._events.put(error)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def serve(self, carry_out: Callable[[WorkEffect], None]) -> Exit:
        """Run until the node has left. `carry_out` must not wait."""
        pumps = self._appender.run, self._snapshotter.run, self._reader.fetch, self._reader.fold
        self._threads = list(map(self.spawn, pumps))
        while self._exit is None:
            events = self._next_events()
            self.state, effects = step(self.state, linux.now(), *events)
            for effect in effects:
                self._carry_out(effect, carry_out)
            if not self.state.is_behind:
                self._to_append += self._timekeeper.due(self.state.replica, linux.now())
            if self._to_append:
                self._appender.append(self._to_append)
                self._to_append = []
            if self._vitals:
                self._note(self._vitals, events)
        return self._exit

    def close(self) -> None:
        """End the threads that use the log. A process that is about to end need not."""
        for pump in self._reader, self._appender, self._snapshotter:
            pump.stop()
        for thread in self._threads:
            thread.join(_STOPPING_SECONDS)

    def _note(self, vitals: Vitals, events: list[Event]) -> None:
        vitals.lease_ends = time.monotonic() + (self.state.lease.until - linux.now()) / 1000
        for event in events:
            if isinstance(event, Restored):
                vitals.begin_at(event.replica)
            elif isinstance(event, Read):
                for each in event.steps:
                    vitals.note(each)

    def _next_events(self) -> list[Event]:
        """Take every event that waits, so that a thousand exits cost one step and keep no heartbeat waiting."""
        # At most a second: the queue's clock, unlike the node's, stands still during suspend.
        timeout = min(max(self.state.wake_at - linux.now(), 0), 1000) / 1000
        events: list[Event] = []
        with suppress(Empty):
            while True:
                event = self._events.get(block=not events, timeout=timeout)
                if isinstance(event, Exception):
                    raise event
                events.append(event)
        for event in events:
            if isinstance(event, Read):
                self._reader.taken()
        return events

    def _carry_out(self, effect: Effect, carry_out: Callable[[WorkEffect], None]) -> None:
        match effect:
            case messages.Append(command):
                self._to_append.append(command)
            case messages.SaveSnapshot():
                self._snapshotter.save(effect)
            case messages.Say(level, text):
                logger.log(level, "%s", text)
            case Exit():
                self._exit = effect
            case _:
                carry_out(effect)
