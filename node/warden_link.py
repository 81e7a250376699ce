"""The node's end of its link to the warden."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count, takewhile
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

from ..log.kafka_settings import ENVIRONMENT_PREFIX
from . import linux, secrets, trees
from .context import SWITCHBOARD_VARIABLE
from .crash_report import CrashReport
from .launch import Launch

logger = logging.getLogger("peerfold")

_PATIENT_SWEEPS = 500
_NOT_INHERITED = ENVIRONMENT_PREFIX, secrets.ENVIRONMENT_PREFIX, "CREDENTIALS_DIRECTORY", SWITCHBOARD_VARIABLE


class Listener(Protocol):
    """It is told what becomes of one process, in the thread that supervises the warden."""

    def started(self, pid: int) -> None: ...

    def notified(self) -> None:
        """The process has written to its descriptor for saying that it is ready, or for feeding its watchdog."""

    def cannot_start(self, why: str) -> None: ...

    def gone(self, status: int | None) -> None:
        """It and all its descendants are dead. With None, it was lost with the lease or the warden."""


class Ending(NamedTuple):
    status: int | None
    """None if it was lost with the lease or the warden."""
    refusal: str | None
    """Why it could not start."""


class _Command:
    """The listener for a process that is only waited for."""

    def __init__(self) -> None:
        self.endings: SimpleQueue[Ending] = SimpleQueue()
        self._refusal: str | None = None

    def started(self, pid: int) -> None:
        pass

    def notified(self) -> None:
        pass

    def cannot_start(self, why: str) -> None:
        self._refusal = why

    def gone(self, status: int | None) -> None:
        self.endings.put(Ending(status, self._refusal))


class WardenLink:
    """Starts and stops processes through a warden, and replaces a warden that dies. Only `supervise` and `run` wait."""

    def __init__(self, lease: int, report: CrashReport) -> None:
        self._margin = min(lease // 10, 500)
        self._names = count()
        self._lock = threading.Lock()
        self._live: dict[int, Listener] = {}
        self._until = 0
        self._orders: SimpleQueue[list[object] | None] = SimpleQueue()
        self._closing = False
        self.pid: int | None = None
        """The process id of the present warden."""
        credentials = {key: value for key, value in os.environ.items() if key.startswith(ENVIRONMENT_PREFIX)}
        self._report_order: list[object] = ["report", report, credentials]
        self._orders.put(self._report_order)
        linux.adopt_orphans()

    def extend_lease(self, until: int) -> None:
        with self._lock:
            self._until = until
            self._orders.put(["lease", until])

    def new_name(self) -> int:
        return next(self._names)

    def start(self, name: int, launch: Launch, listener: Listener) -> None:
        self._order(["start", name, launch], name, listener)

    def run(self, launch: Launch, timeout: int) -> Ending | None:
        """Run a process that is no worker. After `timeout` milliseconds, have it killed and return None."""
        name, command = self.new_name(), _Command()
        self.start(name, launch, command)
        try:
            return command.endings.get(timeout=timeout / 1000)
        except Empty:
            self.stop(name, grace=0)
            return None

    def refuse(self, name: int, why: str, listener: Listener) -> None:
        """Have a worker that must not start end in the same way as one that the warden can't start."""
        self._order(["refuse", name, why], name, listener)

    def _order(self, order: list[object], name: int, listener: Listener) -> None:
        with self._lock:
            self._live[name] = listener
            self._orders.put(order)

    def stop(self, name: int, grace: int) -> None:
        with self._lock:
            self._orders.put(["stop", name, grace])

    def close(self, *, report: bool) -> None:
        """Have the warden stop whatever still runs and maybe `report` a crash, and `supervise` return once it has."""
        with self._lock:
            self._closing = True
            if not report:
                self._orders.put(["report", None, {}])
            self._orders.put(None)

    def supervise(self) -> None:
        """Run one warden after another, until `close`."""
        while True:
            status = self._run_warden()
            self._clean_up()
            with self._lock:
                if self._closing:
                    return
                lost, self._live, self._orders = self._live, {}, SimpleQueue()
                self._orders.put(["lease", self._until])
                self._orders.put(self._report_order)
            if status > 0:
                raise RuntimeError(f"the warden failed with status {status}")
            logger.error("the warden has died, and %d workers and probes with it; starting another", len(lost))
            for listener in lost.values():
                listener.gone(None)

    def _run_warden(self) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            warden = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.warden", str(theirs.fileno()), str(self._margin)],
                stdin=subprocess.DEVNULL,
                env={key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.pid, orders = warden.pid, self._orders
        threading.Thread(target=_relay, args=(orders, ours), daemon=True).start()
        with ours, ours.makefile("rb") as answers, suppress(ConnectionError):
            for line in answers:
                if line.endswith(b"\n"):
                    self._hear(*json.loads(line))
        orders.put(None)
        return warden.wait()

    def _hear(self, news: str, name: int, detail: int | str | None = None) -> None:
        with self._lock:
            listener = self._live.pop(name, None) if news == "gone" else self._live.get(name)
        if listener is None:
            return
        match news, detail:
            case "started", int(pid):
                listener.started(pid)
            case "cannot-start", str(why):
                listener.cannot_start(why)
            case "gone", (int() | None) as status:
                listener.gone(status)
            case _:
                listener.notified()

    def _clean_up(self) -> None:
        """What a dead warden leaves falls to this process. Only workers live in other sessions."""
        for sweep in count():
            if not (orphans := trees.kill_children(lambda child: trees.session_of(child) != os.getsid(0))):
                return
            if sweep == _PATIENT_SWEEPS:
                logger.error("cannot kill the workers' processes %s; no worker starts here until they end", orphans)
            time.sleep(0.005 if sweep < _PATIENT_SWEEPS else 1)
            for orphan in orphans:
                with suppress(ChildProcessError):
                    os.waitpid(orphan, os.WNOHANG)


def _relay(orders: SimpleQueue[list[object] | None], link: socket.socket) -> None:
    """Send the orders to the warden, all that wait in one write, until None comes."""
    with suppress(OSError):
        is_open = True
        while is_open:
            waiting = [orders.get(), *(orders.get() for _ in range(orders.qsize()))]
            is_open = None not in waiting
            link.sendall(b"".join(json.dumps(order).encode() + b"\n" for order in takewhile(bool, waiting)))
        link.shutdown(socket.SHUT_WR)
