"""The warden: a small process that runs a node's workers, and kills them by the end of its lease.

It needs nothing from the node to do so, and if it freezes itself the kernel kills it, and they die with it.
It reads orders from a socket and answers there, one JSON list a line:

    ["lease", until]   ["start", id, launch]   ["refuse", id, why]   ["stop", id, grace]
    ["report", crash report or null, env]
    ["started", id, pid]   ["ready", id]   ["cannot-start", id, why]   ["gone", id, status]

It adopts and reaps the workers' orphans, and knows whose each is by a label that they inherit. Once the node has gone
and every worker's tree is dead, it sends the crash report, unless the node has withdrawn that.
"""

import json
import os
import selectors
import signal
import socket
import sys
from collections import deque
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from ..errors import Error
from . import linux, trees
from .context import READY_VARIABLE
from .crash_report import CrashReport
from .launch import Launch, label
from .spawning import Spawner

_IDLE_MS = 1000
_SWEEP_MS = 5
_STARTING_MS = 5
_WATCHDOG_MS = 5000
_REPORTING_MS = 15_000
_CANNOT_START = 127
_STDOUT, _STDERR = 1, 2


class _Worker:
    def __init__(self, name: int, pid: int, launch: Launch) -> None:
        self.name, self.pid, self.keep = name, pid, launch.keep
        self.status: int | None = None
        """The exit status of its first process, once that has been reaped."""
        self.stop_signal, self.signals_main_only = signal.Signals(launch.stop_signal), launch.signals_main_only
        self.control_group = launch.control_group
        self.lifeline = linux.Lifeline(pid)
        self.kill_at = linux.FOREVER
        self.stopping = self.lapsed = False

    def terminate(self, family: list[psutil.Process]) -> None:
        self.stopping, leader = True, self.pid
        with suppress(OSError):  # as for a worker that has become another user's
            (os.kill if self.signals_main_only else os.killpg)(leader, self.stop_signal)
        if self.signals_main_only:
            return
        for process in family:
            with suppress(OSError):
                if os.getpgid(process.pid) != leader:
                    trees.send(process, self.stop_signal)


class Warden:
    def __init__(self, link: socket.socket, margin: int) -> None:
        self._low_descriptor = os.open(os.devnull, os.O_RDONLY)
        """A worker says that it is ready on the descriptor of this number. It has one digit, as `sh` takes no more."""
        self._link: socket.socket | None = link
        self._margin = margin
        """How long before the lease's end the killing starts."""
        self._until = 0
        self._workers: dict[int, _Worker] = {}
        """The workers, by the ids of their first processes."""
        self._starts: deque[tuple[int, Launch]] = deque()
        self._report: CrashReport | None = None
        self._credentials: dict[str, str] = {}
        """The log's credentials. They enter this process's environment only when no worker can inherit them."""
        self._inbox, self._outbox = b"", b""
        self._timer, self._selector = linux.DeathTimer(), selectors.DefaultSelector()
        self._spawner = Spawner()
        linux.allow_all_files()
        linux.adopt_orphans()
        link.setblocking(False)
        link.set_inheritable(False)
        self._selector.register(link, selectors.EVENT_READ, self._listen)
        wakeup, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        self._selector.register(wakeup, selectors.EVENT_READ, lambda: os.read(wakeup, 4096))
        # No signal ends the warden. They get handlers, since an ignored signal would stay ignored in the workers.
        for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            signal.signal(number, lambda _signal, _frame: None)

    def run(self) -> None:
        while self._link is not None or self._workers:
            self._arm()
            for key, _ in self._selector.select(self._longest_wait() / 1000):
                key.data()
            self._terminate()
            self._enforce()
            self._reap()
            self._flush()
            self._start_some()
        if self._report:
            self._send(self._report)

    def _send(self, report: CrashReport) -> None:
        self._timer.set(linux.now() + _REPORTING_MS)
        os.environ.update(self._credentials)
        try:
            report.send()
        except Error as error:
            print(f"peerfold: the node has died, and the log could not be told: {error}", file=sys.stderr)

    def _leased(self) -> list[_Worker]:
        return [worker for worker in self._workers.values() if not worker.keep]

    def _arm(self, *, starting: bool = False) -> None:
        """Have the kernel kill this process at the lease's end. If no worker needs the lease, only if it freezes."""
        self._timer.set(self._until if starting or self._leased() else linux.now() + _WATCHDOG_MS)

    def _longest_wait(self) -> int:
        if self._starts:
            return 0
        if self._outbox or any(worker.status is not None for worker in self._workers.values()):
            return _SWEEP_MS
        deadlines = [worker.kill_at for worker in self._workers.values()]
        deadlines += [self._until - self._margin] if self._leased() else []
        return min(max(min(deadlines, default=linux.FOREVER) - linux.now(), _SWEEP_MS), _IDLE_MS)

    def _listen(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._link.recv(1 << 20) if self._link else b""
        *lines, self._inbox = (self._inbox + data).split(b"\n")
        for order, *arguments in map(json.loads, lines):
            if order == "lease":
                self._enforce()
                self._until = arguments[0]
                self._arm()
            elif order == "start":
                self._starts.append((arguments[0], Launch(*arguments[1])))
            elif order == "refuse":
                self._refuse(*arguments)
            elif order == "report":
                self._report, self._credentials = arguments[0] and CrashReport(*arguments[0]), arguments[1]
            else:
                self._stop(*arguments)
        if not data and self._link is not None:
            self._selector.unregister(self._link)
            self._link = None
            self._starts.clear()
            for worker in self._workers.values():
                worker.kill_at = min(worker.kill_at, self._until - self._margin, linux.now() + _WATCHDOG_MS)

    def _stop(self, name: int, grace: int) -> None:
        for start in [start for start in self._starts if start[0] == name]:
            self._starts.remove(start)
            self._tell("gone", name, None)
        for worker in self._workers.values():
            if worker.name == name:
                worker.kill_at = min(worker.kill_at, linux.now() + grace)

    def _terminate(self) -> None:
        """Send their stop signal to the workers that have been given a time to die."""
        alive = (worker for worker in self._workers.values() if worker.status is None)
        if due := [
            worker for worker in alive if worker.kill_at < linux.FOREVER and not (worker.stopping or worker.lapsed)
        ]:
            owner_of, families = self._owners(), dict[_Worker | None, list[psutil.Process]]()
            for child, family in trees.families().items():
                families.setdefault(owner_of(child), []).extend(family)
            for worker in due:
                worker.terminate(families.get(worker, []))

    def _owners(self) -> Callable[[int], _Worker | None]:
        """Returns a function that finds the worker to which a child of this process belongs."""
        labelled = {label(os.getpid(), worker.name): worker for worker in self._workers.values()}
        return lambda child: trees.owner_of(child, self._workers, labelled)

    def _start_some(self) -> None:
        """Several in a row cost less, but a long queue of them must delay no deadline."""
        until = linux.now() + _STARTING_MS
        while self._starts and linux.now() < until:
            self._start(*self._starts.popleft())

    def _start(self, name: int, launch: Launch) -> None:
        if linux.now() >= self._until - self._margin:
            self._tell("gone", name, None)
            return
        self._arm(starting=not launch.keep)
        launch.env[READY_VARIABLE] = str(self._low_descriptor)
        try:
            with ExitStack() as files:
                ready, ready_writer = os.pipe()
                files.callback(os.close, ready_writer)
                self._selector.register(ready, selectors.EVENT_READ, lambda: self._hear_ready(name, ready))
                # It is opened for reading too. Once the node has gone, a pipe with no reader would kill the worker.
                sink = os.open(launch.output, os.O_RDWR)
                files.callback(os.close, sink)
                descriptors = {_STDOUT: sink, _STDERR: sink, self._low_descriptor: ready_writer}
                pid = self._spawner.spawn(launch, label(os.getpid(), name), descriptors)
        except (OSError, ValueError) as error:
            self._refuse(name, str(error))
        else:
            self._workers[pid] = _Worker(name, pid, launch)
            self._tell("started", name, pid)

    def _refuse(self, name: int, why: str) -> None:
        self._tell("cannot-start", name, why)
        self._tell("gone", name, _CANNOT_START)

    def _hear_ready(self, name: int, ready: int) -> None:
        if os.read(ready, 4096):
            self._tell("ready", name)
        else:
            self._selector.unregister(ready)
            os.close(ready)

    def _enforce(self) -> None:
        """Kill the workers whose lease or grace time is over."""
        now = linux.now()
        for worker in self._workers.values():
            if not worker.keep and now >= self._until - self._margin:
                worker.lapsed |= worker.status is None
                worker.kill_at = now
            if now >= worker.kill_at:
                worker.lifeline.cut()

    def _reap(self) -> None:
        """A worker is gone once its first process has died, and then all that it left behind."""
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if worker := self._workers.get(reaped[0]):
                    worker.status = os.waitstatus_to_exitcode(reaped[1])
        dead = {pid: worker for pid, worker in self._workers.items() if worker.status is not None}
        if not dead:
            return
        # Telling whose each process is means reading all of /proc, and most workers leave none behind.
        has_orphans = not trees.children() <= self._workers.keys() - dead.keys()
        lingering = self._kill_orphans(dead.values()) if has_orphans else ()
        for pid, worker in dead.items():
            if worker not in lingering:
                worker.lifeline.cut()
                del self._workers[pid]
                if worker.control_group and self._link is None:  # a node that lives reads it first
                    with suppress(OSError):
                        Path(worker.control_group).parent.rmdir()
                self._tell("gone", worker.name, None if worker.lapsed else worker.status)

    def _kill_orphans(self, dead: Collection[_Worker]) -> set[_Worker]:
        """Kill the processes that these workers have left behind. Returns the workers that still have any."""
        # A shell may die of SIGTERM at once, while its children still have their grace time, if they were told too.
        stopping = (worker for worker in dead if worker.stopping and not worker.signals_main_only)
        graced = {worker for worker in stopping if linux.now() < worker.kill_at}
        owner_of, lingering = self._owners(), set[_Worker]()

        def is_doomed(child: int) -> bool:
            if (owner := owner_of(child)) is None:
                # It may be any dead worker's. But one that can't be killed would keep them all for ever.
                lingering.update(dead if trees.may_signal(child) else ())
                return True
            lingering.add(owner)
            return owner.status is not None and owner not in graced

        trees.kill_children(is_doomed)
        return lingering

    def _tell(self, *message: object) -> None:
        self._outbox += json.dumps(message).encode() + b"\n"

    def _flush(self) -> None:
        """Never waits: the node may be frozen."""
        try:
            self._outbox = self._outbox[self._link.send(self._outbox) :] if self._link and self._outbox else b""
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outbox = b""


if __name__ == "__main__":
    Warden(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])).run()
