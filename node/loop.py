"""A node: the thin loop that feeds the step function and carries out its effects."""

import logging
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple, assert_never

from ..client.creation import default_lease
from ..client.data_dir import DataDir
from ..client.follower import Follower
from ..client.recovery import bookmarks
from ..client.recovery.bookmarks import Lineage
from ..client.vitals import Vitals
from ..log.address import refuse_if_unsafe
from ..log.protocol import Log, LogError
from ..reactions import messages
from ..reactions.messages import AskedToLeave, Effect, Event, Exit, Identity, Read, Restored, WorkerGone
from ..reactions.step import initial, step
from ..replica.language.commands import Command, Join
from ..replica.language.conventions import crash_report
from ..replica.rules import newest_rules
from . import linux, service
from .bookmarker import Bookmarker
from .crash_report import CrashReport
from .memory import MemoryLimits
from .output import Output
from .ports import PortPool
from .pumps import Appender, Snapshotter
from .reader import Reader
from .switchboard import Switchboard
from .timekeeper import Timekeeper
from .warden_link import WardenLink
from .workers import Workers

logger = logging.getLogger("peerfold")


class Options(NamedTuple):
    data_dir: Path | None
    output_size: int
    """Of one file, in bytes."""
    echo: bool
    secrets_dir: Path | None
    advertise: bool
    max_lag: int
    ports: range
    control_groups: bool


def run_node(log: Log, offer: Join, options: Options, expose: Callable[[Vitals], None] | None = None) -> bool:
    """Serve until SIGTERM, SIGINT or SIGHUP. Returns whether the log was told of the node's leaving."""
    refuse_if_unsafe(log)
    folder = DataDir(options.data_dir.absolute()) if options.data_dir else DataDir.default(log.address, offer.node)
    folder.create(offer.node)
    lineage = _check_log(log, folder)
    follower = Follower(log)
    replica = follower.catch_up()
    lease = offer.lease or replica.settings.lease or default_lease(log)
    me = Identity(
        machine=offer.machine(),
        process=uuid.uuid4().hex[:16],
        lease=lease,
        rules=newest_rules(),
        address=offer.address,
        advertises=options.advertise,
        data_dir=str(folder.path),
        max_lag=max(options.max_lag, lease),
    )
    vitals = expose and Vitals(follower, me.name)
    if expose and vitals:
        expose(vitals)
    # After each system call, the threads that keep the lease wait this long for one that is busy folding.
    sys.setswitchinterval(0.001)
    return _Node(me, follower, folder, lineage, options, vitals).run()


def _check_log(log: Log, folder: DataDir) -> Lineage:
    """Refuse a log that has not begun, or that has gone back since a node last used this folder."""
    lineage = Lineage.of(log)
    known = bookmarks.read(folder, lineage) or bookmarks.in_default_folders(lineage)
    bookmarks.refuse_if_gone_back(log, known)
    if not log.bounds().stop:
        raise LogError(f"{log.address} has no first entry; `peerfold init` writes it")
    # A trim has taken the first entry, but a backup may bring it back.
    return lineage._replace(origin=lineage.origin or next((each.origin for each in known if each.origin), None))


class _Node:
    def __init__(
        self,
        me: Identity,
        follower: Follower,
        folder: DataDir,
        lineage: Lineage,
        options: Options,
        vitals: Vitals | None,
    ) -> None:
        self._state, self._folder, self._vitals = initial(me, follower.replica, linux.now()), folder, vitals
        self._events: SimpleQueue[Event | Exception] = SimpleQueue()
        self._reader = Reader(me, follower, Bookmarker(me, folder, lineage), self._events.put)
        self._appender = Appender(follower.log, stale_after=me.beat * 2, on_append=self._reader.hurry)
        self._snapshotter = Snapshotter(follower.log)
        self._output = Output(folder, me.name, options.output_size, echo=options.echo)
        self._report = CrashReport(follower.log.address, lineage.identity, crash_report(me.name, me.process).hex())
        self._warden, self._ports = WardenLink(me.lease, self._report), PortPool(options.ports)
        self._limits = MemoryLimits(self._warden, may_make_groups=options.control_groups)
        self._workers = Workers(
            me, self._warden, self._output, self._limits, options.secrets_dir, self._events.put, self._spawn
        )
        self._switchboard = Switchboard(me, self._events.put)
        self._timekeeper = Timekeeper(me)
        self._to_append: list[Command] = []
        """Those of one step, which share a write."""
        self._exit: Exit | None = None

    def run(self) -> bool:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda _signal, _frame: self._events.put(AskedToLeave()))
        service.leave_report(self._folder, self._state.me.name, self._report)
        supervisor = self._spawn(self._warden.supervise)
        for pump in self._appender, self._snapshotter, self._switchboard, self._output, self._limits, self._workers:
            self._spawn(pump.run)
        self._spawn(self._reader.fetch)
        self._spawn(self._reader.fold)
        try:
            return self._serve().left
        finally:
            # A log that has failed for good is best left as it is.
            has_crashed = not isinstance(sys.exception(), LogError | None)
            if not has_crashed:
                service.withdraw_report(self._folder, self._state.me.name)
            self._warden.close(report=has_crashed)
            supervisor.join()

    def _serve(self) -> Exit:
        while self._exit is None:
            events = self._next_events()
            self._state, effects = step(self._state, linux.now(), *events)
            for effect in effects:
                self._carry_out(effect)
            if not self._state.is_behind:
                self._to_append += self._timekeeper.due(self._state.replica, linux.now())
            if self._to_append:
                self._appender.append(self._to_append)
                self._to_append = []
            if self._vitals:
                self._note(self._vitals, events)
        return self._exit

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
            if isinstance(event, Read):
                self._reader.taken()
            elif isinstance(event, WorkerGone):
                self._switchboard.forget(event.slot, event.token)
        return events

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case messages.Append(command):
                self._to_append.append(command)
            case messages.ExtendLease(until):
                self._warden.extend_lease(until)
            case messages.ReservePorts(slot, names):
                self._events.put(messages.PortsReserved(slot, names, self._ports.reserve(names)))
            case messages.FreePorts(ports):
                self._ports.free(ports)
            case messages.StartWorker():
                self._workers.start(effect, self._switchboard.admit(effect) if effect.job.is_stream else {})
            case messages.StopWorker():
                self._workers.stop(effect)
            case messages.Wire():
                self._switchboard.tell(effect)
            case messages.SaveSnapshot():
                self._snapshotter.save(effect)
            case messages.Say(level, text):
                logger.log(level, "%s", text)
            case Exit():
                self._exit = effect
            case _:
                assert_never(effect)
