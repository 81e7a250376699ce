"""Starting and stopping a node's workers, each with its output, its check and its limit."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from ..client.output.shared import Run
from ..reactions.messages import Identity, Setback, StartWorker, StopWorker, WorkerGone, WorkerReady, WorkerUnhealthy
from ..reactions.work import as_cause
from ..replica.exit_status import describe_exit
from ..replica.language.job_spec import OnDisconnect, StopScope
from ..replica.slot import Slot
from ..scheduler.model.machine import GPU, WHOLE
from . import environment, linux, ranks, secrets
from .checks import Check
from .hardware import gpu_names
from .launch import Launch
from .memory import MemoryLimits
from .output import Output, path_of
from .probes import probe_for
from .shipper import Backlog
from .warden_link import WardenLink

logger = logging.getLogger("peerfold")

_FILES_A_WORKER, _FILES_BESIDES = 3, 24
"""How many files the warden keeps open. The node keeps fewer."""
_SHARING_SECONDS = 3
"""How long the news of a worker's end waits for its output to reach the store."""

Post = Callable[[WorkerReady | WorkerUnhealthy | WorkerGone], None]


class _Worker:
    """It hears from the warden and from its check, and tells the node's loop."""

    def __init__(
        self, run: Run, shared: Backlog | None, name: int, post: Post, limits: MemoryLimits, dead: "_Dead"
    ) -> None:
        self.run, self.slot, self.token = run, run.slot, run.token
        self.shared = shared
        """None unless its output goes to the store too."""
        self.name = name
        """The warden knows it by this number."""
        self.was_stopped = False
        self.setback: Setback | None = None
        self._post, self._limits, self._dead = post, limits, dead
        self.pipe: int | None = None
        """None for a worker that has been refused."""
        self.check: Check | None = None
        self.note = ""
        """What the node adds to its output, to say why it has ended."""

    def started(self, pid: int) -> None:
        self._limits.note_start(self.name, pid)

    def notified(self) -> None:
        if self.check:
            self.check.feed()
        else:
            self.passed()

    def passed(self) -> None:
        self._post(WorkerReady(self.slot, self.token))

    def is_late(self, why: str) -> None:
        logger.warning("%s has yet to pass its check: %s", self.slot, why)

    def failed(self, why: str) -> None:
        self.note = f"peerfold: stopped, since it {why}\n"
        self._post(WorkerUnhealthy(self.slot, self.token, why))

    def cannot_start(self, why: str) -> None:
        logger.warning("%s cannot start: %s", self.slot, why)
        details = self.setback.details if self.setback else ""
        self.note = f"{details}peerfold: cannot start: {why}\n"

    def gone(self, status: int | None) -> None:
        if self.check:
            self.check.stop()
        self._dead.put((self, status))


_Dead = SimpleQueue[tuple[_Worker, int | None]]


class Workers:
    """No method but `run` waits."""

    def __init__(
        self,
        me: Identity,
        warden: WardenLink,
        output: Output,
        limits: MemoryLimits,
        secrets_dir: Path | None,
        post: Post,
        spawn: Callable[[Callable[[], None]], object],
    ) -> None:
        self._me, self._warden, self._output, self._limits = me, warden, output, limits
        self._secrets_dir, self._post, self._spawn = secrets_dir, post, spawn
        self._dead = _Dead()
        self._gpus = gpu_names(dict(me.machine.resources).get(GPU, 0) // WHOLE)
        self._lock = threading.Lock()
        self._live: dict[tuple[Slot, int], _Worker] = {}
        files = linux.allow_files(_FILES_A_WORKER * me.machine.peers + _FILES_BESIDES)
        self._most_workers = (files - _FILES_BESIDES) // _FILES_A_WORKER
        self._too_many = (
            f"the limit of {files} open files allows this node {self._most_workers} workers; "
            "raise it with `ulimit -Hn` or LimitNOFILE"
        )
        if self._most_workers < me.machine.peers:
            logger.warning("it has %d peers, but %s", me.machine.peers, self._too_many)

    def start(self, order: StartWorker, more_variables: dict[str, str]) -> None:
        run = Run(slot=order.slot, token=order.token, node=self._me.name, item=order.item)
        task, shared = order.task, Backlog(run) if order.job.shares_output else None
        worker = _Worker(run, shared, self._warden.new_name(), self._post, self._limits, self._dead)
        with self._lock:
            self._live[order.slot, order.token] = worker
        if isinstance(order.code, Setback):
            worker.setback = order.code
            self._warden.refuse(worker.name, f"it {order.code.why}", worker)
            return
        try:
            self._check_room(order)
            if order.rank:
                ranks.check_reach(order.rank)
            values = {secret: secrets.resolve(secret, self._secrets_dir) for secret in task.secrets}
            worker.pipe = self._output.open(run, list(map(os.fsencode, values.values())), shared)
        except (secrets.MissingSecret, OSError) as problem:
            self._warden.refuse(worker.name, str(problem), worker)
            return
        launch = Launch(
            argv=environment.arguments(order),
            env=environment.variables(order, self._me.name, self._gpus) | more_variables | values,
            cwd=environment.folder(order),
            output=path_of(worker.pipe),
            keep=order.job.on_disconnect is OnDisconnect.KEEP,
            stop_signal=signal.Signals[order.job.stop_signal],
            signals_main_only=order.job.stop_scope is StopScope.MAIN,
            control_group=self._limits.impose(worker.name, task.memory_limit) if task.memory_limit else None,
        )
        if task.check:
            probe = probe_for(task.check, order, launch, self._warden)
            worker.check = Check(task.check, probe, order.job.ready_timeout, worker)
        self._warden.start(worker.name, launch, worker)
        if worker.check:
            self._spawn(worker.check.run)

    def _check_room(self, order: StartWorker) -> None:
        # Were the last descriptors to go to workers, the node could no longer reach its log.
        if self._output.open_pipes >= self._most_workers:
            raise OSError(self._too_many)
        if len(order.location.ports) < len(order.task.ports):
            raise OSError("the node has too few free ports in its --port-range")

    def stop(self, order: StopWorker) -> None:
        with self._lock:
            worker = self._live.get((order.slot, order.token))
        if worker is not None:
            worker.was_stopped = True
            if worker.check:
                worker.check.stop()
            self._warden.stop(worker.name, order.grace)

    def run(self) -> None:
        """Report the workers that have died. It has its own thread, so that a slow disk delays no news of checks."""
        while True:
            worker, status = self._dead.get()
            gone = WorkerGone(worker.slot, worker.token, status, self._clean_up_after(worker, status))
            if (shared := worker.shared) and not shared.is_sent.is_set():
                self._spawn(partial(self._post_once_sent, gone, shared))
            else:
                self._post(gone)

    def _post_once_sent(self, gone: WorkerGone, shared: Backlog) -> None:
        """Whoever learns of a worker's end can then read all its output, unless the store is slow."""
        shared.is_sent.wait(_SHARING_SECONDS)
        self._post(gone)

    def _clean_up_after(self, worker: _Worker, status: int | None) -> str | None:
        """Finish its output before anyone can learn that it has ended. Returns why it ended, if the node knows."""
        with self._lock:
            del self._live[worker.slot, worker.token]
        if why := self._limits.lift(worker.name):
            worker.note = f"peerfold: killed, since it {why}\n"
        if worker.run.item is not None and status and not (worker.note or worker.was_stopped):
            worker.note = f"peerfold: {describe_exit(status)}\n"
        if worker.pipe is None:
            self._output.record(worker.run, worker.note, worker.shared)
        else:
            self._output.close(worker.pipe, worker.note)
        return as_cause(worker.setback.why) if worker.setback else why
