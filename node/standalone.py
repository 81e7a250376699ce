"""A node that is a process of its own, and runs workers through a warden."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, assert_never

from attrs import evolve

from ..client.data_dir import DataDir
from ..client.history.index.following import IndexingFollower
from ..client.recovery.bookmarks import Lineage
from ..client.vitals import Vitals
from ..log.address import refuse_if_unsafe
from ..log.protocol import Log, LogError
from ..reactions import messages
from ..reactions.messages import AskedToLeave, Event, Identity, WorkEffect, WorkerGone
from ..replica.language.commands import Join
from ..replica.language.conventions import crash_report
from . import service
from .bookmarker import Bookmarker, check_log
from .code.cache import CodeCache
from .crash_report import CrashReport
from .loop import Loop, new_identity
from .memory import MemoryLimits
from .output import Output
from .ports import PortPool
from .shipper import Shipper
from .switchboard import Switchboard
from .warden_link import WardenLink
from .workers import Workers


class Options(NamedTuple):
    data_dir: Path | None
    output_size: int
    """The most bytes in one file of output."""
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
    lineage = check_log(log, folder)
    follower = IndexingFollower(log)
    follower.catch_up()
    offer = evolve(offer, data_dir=str(folder.path))
    me = new_identity(offer, follower, advertises=options.advertise, max_lag=options.max_lag)
    vitals = None
    if expose:
        vitals = Vitals(follower, me.name)
        expose(vitals)
    # After each system call, the threads that keep the lease wait this long to take the GIL from the one that folds.
    sys.setswitchinterval(0.001)
    loop = Loop(me, follower, Bookmarker(me, folder, lineage), vitals)
    return _Node(me, loop, log, folder, lineage, options).run()


class _Node:
    def __init__(self, me: Identity, loop: Loop, log: Log, folder: DataDir, lineage: Lineage, options: Options) -> None:
        self._me, self._loop, self._folder = me, loop, folder
        self._shipper = Shipper(log)
        self._output = Output(folder, options.output_size, self._shipper, echo=options.echo)
        self._report = CrashReport(log.address, lineage.identity, crash_report(me.name, me.process).hex())
        self._warden, self._ports = WardenLink(me.lease, self._report), PortPool(options.ports)
        self._limits = MemoryLimits(self._warden, may_make_groups=options.control_groups)
        self._code = CodeCache(log, folder.code_of(me.name), self._warden, loop.post, loop.spawn)
        self._workers = Workers(
            me, self._warden, self._output, self._limits, options.secrets_dir, self._hear_of_worker, loop.spawn
        )
        self._switchboard = Switchboard(me, loop.post)

    def run(self) -> bool:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda _signal, _frame: self._loop.post(AskedToLeave()))
        service.leave_report(self._folder, self._me.name, self._report)
        supervisor = self._loop.spawn(self._warden.supervise)
        for pump in self._switchboard, self._output, self._shipper, self._limits, self._workers:
            self._loop.spawn(pump.run)
        try:
            return self._loop.serve(self._carry_out).left
        finally:
            # A crash is reported to the log, unless it is the log itself that has failed for good.
            error = sys.exception()
            has_crashed = error is not None and not isinstance(error, LogError)
            if not has_crashed:
                service.withdraw_report(self._folder, self._me.name)
            self._warden.close(report=has_crashed)
            supervisor.join()

    def _hear_of_worker(self, event: Event) -> None:
        if isinstance(event, WorkerGone):
            self._switchboard.forget(event.slot, event.token)
        self._loop.post(event)

    def _carry_out(self, effect: WorkEffect) -> None:
        match effect:
            case messages.ExtendLease(until):
                self._warden.extend_lease(until)
            case messages.ReservePorts(slot, names):
                self._loop.post(messages.PortsReserved(slot, names, self._ports.reserve(names)))
            case messages.FreePorts(ports):
                self._ports.free(ports)
            case messages.PrepareCode(code):
                self._code.prepare(code)
            case messages.FreeCode(code):
                self._code.free(code)
            case messages.StartWorker():
                self._workers.start(effect, self._switchboard.admit(effect) if effect.job.is_stream else {})
            case messages.StopWorker():
                self._workers.stop(effect)
            case messages.Wire():
                self._switchboard.tell(effect)
            case _:
                assert_never(effect)
