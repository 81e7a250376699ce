"""Telling a program which slots it owns. This stands in for the warden, but can't kill: it only asks for a stop."""

import json
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ...reactions import messages
from ...reactions.messages import Event, StartWorker, WorkEffect, WorkerGone, WorkerReady, WorkerUnhealthy
from ...reactions.work import as_cause
from ...replica.slot import Slot
from .. import linux
from ..context import Stopping

logger = logging.getLogger("peerfold")

_CRASHED, _OVERDUE = 1, -9
"""The statuses that are reported, like those of a process that has crashed, or been killed."""
_LONGEST_WAIT_MS = 1000
"""The clock of a wait, unlike the node's, stands still during suspend."""


class Ownership:
    """A program's right to one slot, under one token. Any thread may use it."""

    def __init__(self, order: StartWorker, ends_at: Callable[[], int], post: Callable[[Event], None]) -> None:
        self.job, self.task, self.slot = order.slot
        self.token = order.token
        """Higher than that of any earlier owner of this slot. Give it to stores that check fencing tokens."""
        self.size = order.task.size
        """How many slots the task has, if that is fixed."""
        self.params: dict[str, Any] = json.loads(order.task.params)
        self.stopping = Stopping()
        """Set when the slot is to be given up, even if `on_gain` has yet to return."""
        self._ends_at, self._post = ends_at, post

    def __repr__(self) -> str:
        return f"<Ownership of {self.job}/{self.task}/{self.slot}, token {self.token}>"

    def is_held(self) -> bool:
        """Whether nobody else has been given the slot, as of this call. Once false, it stays so. It does no I/O."""
        return linux.now() < self._ends_at()

    def fail(self, why: str) -> None:
        """Give the slot up as a worker does that crashes. `why` follows its name, as in "lost its database"."""
        self._post(WorkerUnhealthy(Slot(self.job, self.task, self.slot), self.token, why or "failed"))


Callback = Callable[[Ownership], object]


class _Run:
    def __init__(self, order: StartWorker) -> None:
        self.slot, self.token, self.grace = order.slot, order.token, order.job.grace
        self.release_at = linux.FOREVER
        """When its grace time ends."""
        self.is_told = False
        """Whether `on_gain` is called for it."""
        self.has_lapsed = False
        """Whether the lease has ended while it ran."""
        self.is_over = False
        self.ownership: Ownership


class Owner:
    """Each ownership has a thread for its two calls. They wait for those of the slot's last ownership."""

    def __init__(self, on_gain: Callback, on_give_up: Callback, post: Callable[[Event], None]) -> None:
        self._on_gain, self._on_give_up, self._post = on_gain, on_give_up, post
        self._changed = threading.Condition()
        self._until = 0
        self._runs: dict[Slot, _Run] = {}
        self._in_use: set[Slot] = set()
        """A slot is in use from the call of `on_gain` until `on_give_up` returns, which may be after its run's end."""
        self._is_closed = False

    def held(self) -> list[Ownership]:
        with self._changed:
            return [run.ownership for _, run in sorted(self._runs.items()) if run.is_told and run.ownership.is_held()]

    def carry_out(self, effect: WorkEffect) -> None:
        with self._changed:
            match effect:
                case messages.ExtendLease(until):
                    self._enforce()  # a new lease must not revive what has lapsed
                    self._until = until
                case messages.StartWorker():
                    self._start(effect)
                case messages.StopWorker(slot, token, grace) if slot in self._runs and self._runs[slot].token == token:
                    self._stop(self._runs[slot], grace)
                case _:
                    pass  # an embedded task has no ports, code or stream
            self._changed.notify_all()

    def _start(self, order: StartWorker) -> None:
        run = self._runs[order.slot] = _Run(order)
        run.ownership = Ownership(order, partial(self._end_of, run), self._post)
        threading.Thread(target=self._own, args=[run], name=f"peerfold {order.slot}", daemon=True).start()

    def _end_of(self, run: _Run) -> int:
        with self._changed:
            return 0 if run.has_lapsed or run.is_over else min(self._until, run.release_at)

    def _stop(self, run: _Run, grace: int) -> None:
        run.release_at = min(run.release_at, linux.now() + grace)
        run.ownership.stopping.set()

    def _own(self, run: _Run) -> None:
        with self._changed:
            seconds = max(run.grace, _LONGEST_WAIT_MS) / 1000
            is_free = self._changed.wait_for(lambda: run.slot not in self._in_use, seconds)
            run.is_told = is_free and run.ownership.is_held() and not run.ownership.stopping
            if run.is_told:
                self._in_use.add(run.slot)
        if not is_free:  # as a crash, so that the slot is tried on another node
            self._end(run, _CRASHED, "is still in a callback for its last token")
        elif not run.is_told:
            self._end(run, None)
        else:
            self._call_back(run)
            with self._changed:
                self._in_use.remove(run.slot)
                self._changed.notify_all()

    def _call_back(self, run: _Run) -> None:
        if failure := _call("on_gain", self._on_gain, run.ownership):
            self._end(run, _CRASHED, failure)
            return
        self._post(WorkerReady(run.slot, run.token))
        run.ownership.stopping.wait()
        _call("on_give_up", self._on_give_up, run.ownership)
        self._end(run, 0)

    def _end(self, run: _Run, status: int | None, why: str | None = None) -> None:
        """`is_held` is false before the claim can be released."""
        with self._changed:
            if not run.is_over:
                run.is_over = True
                run.ownership.stopping.set()
                del self._runs[run.slot]
                self._post(WorkerGone(run.slot, run.token, None if run.has_lapsed else status, why))
                self._changed.notify_all()

    def _enforce(self) -> None:
        now = linux.now()
        for run in list(self._runs.values()):
            if now >= self._until and not run.has_lapsed:
                run.has_lapsed = True
                self._stop(run, run.grace)
            if now >= run.release_at:
                self._end(run, _OVERDUE)

    def keep_time(self) -> None:
        """Enforce the lease and the grace times, until it is closed and every slot has been given up."""
        with self._changed:
            while self._runs or not self._is_closed:
                runs = self._runs.values()
                deadlines = [*(run.release_at for run in runs), *(self._until for run in runs if not run.has_lapsed)]
                self._changed.wait(min([_LONGEST_WAIT_MS, *(each - linux.now() for each in deadlines)]) / 1000)
                self._enforce()

    def close(self) -> None:
        """Whatever is still held is lost, since nothing renews the lease."""
        with self._changed:
            self._until, self._is_closed = 0, True
            self._enforce()
            self._changed.notify_all()


def _call(name: str, callback: Callback, ownership: Ownership) -> str | None:
    """Returns what went wrong, if anything."""
    try:
        callback(ownership)
    except BaseException as error:  # in this thread, even `sys.exit` ends only the ownership
        logger.exception("%s failed for %r", name, ownership)
        return as_cause(f"raised {type(error).__name__} in {name}")
    return None
