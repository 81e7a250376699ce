"""A node: the thin loop that feeds the step function and carries out its effects."""

import logging
import signal
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple, assert_never

from ..client.creation import default_lease
from ..client.follower import Follower
from ..client.output import DataDir
from ..client.vitals import Vitals
from ..log.address import refuse_if_unsafe
from ..log.protocol import Log
from ..reactions import messages
from ..reactions.messages import AskedToLeave, Effect, Event, Exit, Identity, Read, Restored, WorkerGone
from ..reactions.step import initial, step
from ..replica.language.commands import Join
from ..replica.rules import newest_rules
from . import linux
from .output import Output
from .pumps import Appender, Reader, Snapshotter
from .switchboard import Switchboard
from .workers import Workers

logger = logging.getLogger("peerfold")


class Options(NamedTuple):
    data_dir: Path | None
    output_size: int
    """Of one file, in bytes."""
    echo: bool
    secrets_dir: Path | None
    advertise: bool


def run_node(log: Log, offer: Join, options: Options, expose: Callable[[Vitals], None] | None = None) -> bool:
    """Serve until SIGTERM, SIGINT or SIGHUP. Returns whether the log was told of the node's leaving."""
    refuse_if_unsafe(log)
    folder = DataDir(options.data_dir.absolute()) if options.data_dir else DataDir.default(log.address, offer.node)
    folder.create(offer.node)
    follower = Follower(log)
    replica = follower.catch_up()
    lease = offer.lease or replica.settings.lease or default_lease(log)
    me = Identity(
        offer.machine(),
        uuid.uuid4().hex[:16],
        lease,
        newest_rules(),
        offer.address,
        options.advertise,
        str(folder.path),
    )
    vitals = expose and Vitals(follower, me.name)
    if expose and vitals:
        expose(vitals)
    output = Output(folder, options.output_size, echo=options.echo)
    return _Node(me, follower, output, options.secrets_dir, vitals).run()


class _Node:
    def __init__(
        self, me: Identity, follower: Follower, output: Output, secrets_dir: Path | None, vitals: Vitals | None
    ) -> None:
        self._state, self._vitals = initial(me, follower.replica), vitals
        self._events: SimpleQueue[Event | Exception] = SimpleQueue()
        self._reader = Reader(follower, self._events.put)
        self._appender = Appender(follower.log, stale_after=me.beat * 2)
        self._snapshotter = Snapshotter(follower.log)
        self._output, self._workers = output, Workers(me, output, secrets_dir, self._events.put)
        self._switchboard = Switchboard(me, self._events.put)
        self._exit: Exit | None = None

    def run(self) -> bool:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda _signal, _frame: self._events.put(AskedToLeave()))
        supervisor = self._spawn(self._workers.supervise)
        for pump in self._reader, self._appender, self._snapshotter, self._switchboard, self._output:
            self._spawn(pump.run)
        try:
            while self._exit is None:
                events = self._next_events()
                self._state, effects = step(self._state, linux.now(), *events)
                for effect in effects:
                    self._carry_out(effect)
                if self._vitals:
                    self._note(self._vitals, events)
            return self._exit.left
        finally:
            self._workers.close()
            supervisor.join()

    def _note(self, vitals: Vitals, events: list[Event]) -> None:
        vitals.lease_ends = time.monotonic() + (self._state.lease.until - linux.now()) / 1000
        for event in events:
            if isinstance(event, Restored):
                vitals.begin_at(event.replica)
            for each in event.steps if isinstance(event, Read) else ():
                vitals.note(each)

    def _spawn(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._events.put(error)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _next_events(self) -> list[Event]:
        """All that have happened, so that a thousand exits cost one step and keep no heartbeat waiting."""
        # At most a second: the queue's clock, unlike the node's, stands still during suspend.
        timeout = min(max(self._state.wake_at - linux.now(), 0), 1000) / 1000
        events: list[Event] = []
        with suppress(Empty):
            while True:
                event = self._events.get(block=not events, timeout=timeout)
                if isinstance(event, Exception):
                    raise event
                events.append(event)
        for event in events:
            if isinstance(event, Read | Restored):
                self._reader.taken()
            elif isinstance(event, WorkerGone):
                self._switchboard.forget(event.slot, event.token)
        return events

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case messages.Append(command):
                self._appender.append(command)
            case messages.ExtendLease(until):
                self._workers.extend_lease(until)
            case messages.StartWorker():
                self._workers.start(effect, self._switchboard.admit(effect) if effect.job.is_stream else {})
            case messages.StopWorker():
                self._workers.stop(effect)
            case messages.Wire():
                self._switchboard.tell(effect)
            case messages.SaveSnapshot(at):
                self._snapshotter.save(at)
            case messages.Say(level, text):
                logger.log(level, "%s", text)
            case Exit():
                self._exit = effect
            case _:
                assert_never(effect)
