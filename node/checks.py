"""A worker's health check. Each has a thread of its own, so that none delays the node's loop or another check."""

import threading
from typing import Protocol

from ..replica.language.check_spec import CheckSpec
from ..scheduler.model.quantities import format_duration
from . import linux
from .probes import Failure, Probe

_FIRST_PAUSE_MS = 50
_LONGEST_PAUSE_AT_START_MS = 1000
"""A worker that has yet to pass is asked more often, so that a rollout does not wait an interval for each."""


class Checked(Protocol):
    """What a check tells its worker. Each method is called at most once."""

    def passed(self) -> None: ...

    def is_late(self, why: str) -> None:
        """It has yet to pass, and may still be warming up."""

    def failed(self, why: str) -> None:
        """It has failed as many probes in a row as its check allows."""


class Check:
    def __init__(self, spec: CheckSpec, probe: Probe | None, time_to_start: int, worker: Checked) -> None:
        """A check without a probe is a watchdog, which the worker has to `feed` in every interval."""
        self._spec, self._probe, self._is_watchdog = spec, probe or self._was_fed, probe is None
        self._worker, self._starts_until = worker, linux.now() + time_to_start
        self._late_at: int | None = linux.now() + spec.interval * spec.failures
        self._has_passed = False
        self._fed, self._stopped = threading.Event(), threading.Event()

    def stop(self) -> None:
        self._stopped.set()

    def feed(self) -> None:
        if self._is_watchdog:
            self._fed.set()
            self._pass()

    def _was_fed(self) -> Failure | None:
        if not self._fed.is_set():
            return Failure(f"its watchdog was not fed for {format_duration(self._spec.interval)}")
        self._fed.clear()
        return None

    def _pass(self) -> None:
        if not self._has_passed:
            self._has_passed = True
            self._worker.passed()

    def _tell_if_late(self, failure: Failure) -> None:
        if self._late_at is not None and linux.now() >= self._late_at:
            self._late_at = None
            self._worker.is_late(failure.what)

    def run(self) -> None:
        spec, failures, pause = self._spec, 0, _FIRST_PAUSE_MS
        while not self._stopped.wait(pause / 1000):
            failure = self._probe()
            if failure is None:
                failures, pause = 0, spec.interval
                self._pass()
            elif not failure.is_verdict:
                pause = spec.interval
            elif failure.may_be_starting and not self._has_passed and linux.now() < self._starts_until:
                pause = min(pause * 3 // 2, _LONGEST_PAUSE_AT_START_MS, spec.interval)
                self._tell_if_late(failure)
            elif (failures := failures + 1) < spec.failures:
                pause = spec.interval
            elif not self._stopped.is_set():
                times = f" {failures} times in a row" * (failures > 1)
                self._worker.failed(f"failed its check{times}: {failure.what}")
                return
