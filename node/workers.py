"""The node's end of its link to the warden."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from queue import SimpleQueue

from attrs import define

from ..log.kafka_settings import ENVIRONMENT_PREFIX
from ..reactions.messages import Identity, StartWorker, StopWorker, WorkerGone, WorkerReady
from ..replica.language.job_spec import OnDisconnect
from ..replica.slot import Slot
from ..scheduler.model.machine import GPU, WHOLE
from . import linux, secrets, trees
from .context import SWITCHBOARD_VARIABLE
from .crash_report import CrashReport
from .hardware import gpu_names
from .output import Output, path_of

logger = logging.getLogger("peerfold")

_PATIENT_SWEEPS = 500
_FILES_A_WORKER, _FILES_BESIDES = 3, 24
"""That the warden keeps open. The node keeps fewer."""
_NOT_INHERITED = ENVIRONMENT_PREFIX, secrets.ENVIRONMENT_PREFIX, "CREDENTIALS_DIRECTORY", SWITCHBOARD_VARIABLE


@define
class _Run:
    slot: Slot
    token: int
    pipe: int | None = None
    """None for a worker that has been refused."""
    last_words: str = ""


class Workers:
    """Starts and stops workers through a warden, and replaces a warden that dies. No method waits."""

    def __init__(
        self,
        me: Identity,
        output: Output,
        secrets_dir: Path | None,
        report: CrashReport,
        post: Callable[[WorkerReady | WorkerGone], None],
    ) -> None:
        self._me, self._output, self._secrets_dir, self._post = me, output, secrets_dir, post
        self._gpus = gpu_names(dict(me.machine.resources).get(GPU, 0) // WHOLE)
        self._names = count()
        self._lock = threading.Lock()
        self._live: dict[int, _Run] = {}
        self._until = 0
        self._orders: SimpleQueue[list[object] | None] = SimpleQueue()
        self._closing = False
        credentials = {key: value for key, value in os.environ.items() if key.startswith(ENVIRONMENT_PREFIX)}
        self._report_order: list[object] = ["report", report, credentials]
        self._orders.put(self._report_order)
        linux.adopt_orphans()
        files = linux.allow_files(_FILES_A_WORKER * me.machine.peers + _FILES_BESIDES)
        self._most_workers = (files - _FILES_BESIDES) // _FILES_A_WORKER
        self._too_many = (
            f"the limit of {files} open files allows this node {self._most_workers} workers; "
            "raise it with `ulimit -Hn` or LimitNOFILE"
        )
        if self._most_workers < me.machine.peers:
            logger.warning("it has %d peers, but %s", me.machine.peers, self._too_many)

    def extend_lease(self, until: int) -> None:
        with self._lock:
            self._until = until
            self._orders.put(["lease", until])

    def start(self, order: StartWorker, environment: dict[str, str]) -> None:
        task, name, run = order.task, next(self._names), _Run(order.slot, order.token)
        argv = task.command or [task.python or sys.executable, "-P", "-u", "-m", f"{__package__}.worker", task.function]
        try:
            self._check_files()
            values = {secret: secrets.resolve(secret, self._secrets_dir) for secret in task.secrets}
            run.pipe = self._output.open(order.slot, list(map(os.fsencode, values.values())))
        except (secrets.MissingSecret, OSError) as problem:
            request: list[object] = ["refuse", name, str(problem)]
        else:
            environment = self._environment(order) | environment | values
            keep = order.job.on_disconnect is OnDisconnect.KEEP
            request = ["start", name, argv, environment, task.cwd, str(path_of(run.pipe)), keep]
        with self._lock:
            self._live[name] = run
            self._orders.put(request)

    def _check_files(self) -> None:
        """Were the last descriptors to go to workers, the node could no longer reach its log."""
        if self._output.open_pipes >= self._most_workers:
            raise OSError(self._too_many)

    def stop(self, order: StopWorker) -> None:
        with self._lock:
            for name, run in self._live.items():
                if (run.slot, run.token) == (order.slot, order.token):
                    self._orders.put(["stop", name, order.grace])

    def close(self, *, report: bool) -> None:
        """Have the warden stop whatever still runs and maybe `report` a crash, and `supervise` return once it has."""
        with self._lock:
            self._closing = True
            if not report:
                self._orders.put(["report", None, {}])
            self._orders.put(None)

    def _environment(self, order: StartWorker) -> dict[str, str]:
        environment = dict(order.task.env) | {
            "PEERFOLD_JOB": order.slot.job,
            "PEERFOLD_TASK": order.slot.task,
            "PEERFOLD_SLOT": str(order.slot.number),
            "PEERFOLD_TOKEN": str(order.token),
            "PEERFOLD_NODE": self._me.name,
            "PEERFOLD_PARAMS": order.task.params,
        }
        if order.leader is not None:
            environment |= {"PEERFOLD_SIZE": str(order.task.low), "PEERFOLD_LEADER": order.leader}
        if self._gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self._gpus[i] for i in order.devices)
        return environment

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
            logger.error("the warden has died, and %d workers with it; starting another", len(lost))
            for run in lost.values():
                self._bury(run, None)

    def _run_warden(self) -> int:
        ours, theirs = socket.socketpair()
        margin = min(self._me.lease // 10, 500)
        with theirs:
            warden = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.warden", str(theirs.fileno()), str(margin)],
                stdin=subprocess.DEVNULL,
                env={key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        orders = self._orders
        threading.Thread(target=_relay, args=(orders, ours), daemon=True).start()
        with ours, ours.makefile("rb") as answers, suppress(ConnectionError):
            for line in answers:
                if line.endswith(b"\n"):
                    self._hear(*json.loads(line))
        orders.put(None)
        return warden.wait()

    def _hear(self, news: str, name: int, detail: int | str | None = None) -> None:
        with self._lock:
            run = self._live.pop(name, None) if news == "gone" else self._live.get(name)
        if run is None:
            return
        if isinstance(detail, str):
            logger.warning("%s cannot start: %s", run.slot, detail)
            run.last_words = f"peerfold: cannot start: {detail}\n"
        elif news == "gone":
            self._bury(run, detail)
        else:
            self._post(WorkerReady(run.slot, run.token))

    def _bury(self, run: _Run, status: int | None) -> None:
        """Its output is whole on the disk before anyone can learn that it has ended."""
        if run.pipe is None:
            self._output.record(run.slot, run.last_words)
        else:
            self._output.close(run.pipe, run.last_words)
        self._post(WorkerGone(run.slot, run.token, status))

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
    with suppress(OSError):
        while (order := orders.get()) is not None:
            link.sendall(json.dumps(order).encode() + b"\n")
        link.shutdown(socket.SHUT_WR)
