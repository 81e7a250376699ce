"""The coordinator's part: start a barrier, and once every worker has passed it, make a checkpoint."""

from collections.abc import Iterable
from typing import NamedTuple


class Report(NamedTuple):
    """How far one worker is. Positions are JSON."""

    barrier: int = 0
    position: str | None = None
    """Where an input was when it passed that barrier."""
    done: bool = False
    last_position: str | None = None
    """Where an input was when it was done."""


class Checkpoint(NamedTuple):
    barrier: int
    positions: dict[str, str]
    final: bool


class Coordinator:
    """One barrier is under way at a time. Times are in seconds."""

    def __init__(self, workers: Iterable[str], interval: float, now: float) -> None:
        self._reports = dict.fromkeys(workers, Report())
        self._awaited: set[str] = set()
        self._running = set(self._reports)
        self._interval, self._positions = interval, dict[str, str]()
        self.barrier = 0
        self.due: float | None = now + interval
        """When to start the next barrier. None while one is under way."""

    def start_if_due(self, now: float) -> bool:
        if self.due is None or now < self.due:
            return False
        self.barrier, self.due, self._awaited = self.barrier + 1, None, set(self._running)
        return True

    def hear(self, worker: str, report: Report, now: float) -> Checkpoint | None:
        earlier = self._reports[worker]
        if (report.done, report.barrier) <= (earlier.done, earlier.barrier):
            return None
        self._reports[worker] = report
        if report.done:
            self._running.discard(worker)
        if not self._running:
            self.due = None
            return self._checkpoint(self.barrier + 1, final=True)
        if worker in self._awaited and (report.done or report.barrier == self.barrier):
            self._awaited.remove(worker)
            if not self._awaited:
                self.due = now + self._interval
                return self._checkpoint(self.barrier, final=False)
        return None

    def _checkpoint(self, barrier: int, *, final: bool) -> Checkpoint | None:
        """An input that was done before the barrier gives its last position, since its end stands for the barrier."""
        found = (
            (worker, report.position if report.barrier == barrier else report.last_position)
            for worker, report in self._reports.items()
        )
        earlier, self._positions = self._positions, {worker: at for worker, at in found if at is not None}
        return Checkpoint(barrier, self._positions, final) if final or self._positions != earlier else None
