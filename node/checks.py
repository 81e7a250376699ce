"""A worker's health check. Each has a thread of its own, so that none delays the node's loop or another check."""

import threading
from collections.abc import Callable

from ..replica.language.check_spec import CheckSpec
from ..scheduler.model.quantities import format_duration
from . import linux
from .probes import Failure, Probe

_FIRST_PAUSE = 50
_LONGEST_PAUSE_AT_START = 1000
"""A worker that has yet to pass is asked more often, so that a rollout does not wait an interval for each."""


class Check:
    """It tells of its first pass, and of the failure that is one too many. Of any other probe it says nothing."""

    def __init__(
        self,
        spec: CheckSpec,
        probe: Probe | None,
        time_to_start: int,
        on_pass: Callable[[], None],
        on_failure: Callable[[str], None],
    ) -> None:
        """Without a probe, it is a watchdog."""
        self._spec, self._probe, self._is_watchdog = spec, probe or self._was_fed, probe is None
        self._on_pass, self._on_failure = on_pass, on_failure
        self._starts_until = linux.now() + time_to_start
        self._has_passed = False
        self._fed, self._stopped = threading.Event(), threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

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
            self._on_pass()

    def _run(self) -> None:
        spec, failures, pause = self._spec, 0, _FIRST_PAUSE
        while not self._stopped.wait(pause / 1000):
            failure = self._probe()
            if failure is None:
                failures, pause = 0, spec.interval
                self._pass()
            elif failure.may_be_starting and not self._has_passed and linux.now() < self._starts_until:
                pause = min(pause * 3 // 2, _LONGEST_PAUSE_AT_START, spec.interval)
            elif (failures := failures + 1) < spec.failures:
                pause = spec.interval
            elif not self._stopped.is_set():
                times = f" {failures} times in a row" * (failures > 1)
                self._on_failure(f"failed its check{times}: {failure.what}")
                return
