"""Simulated time, and the one log in it."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from random import Random

from ..replica.language.entry import Entry
from ..replica.reducer import Step, apply
from ..replica.state import Replica

LEASE = 10_000
"""In ms, as all times here."""
MAX_LAG = 2 * LEASE
"""Far shorter than a real node's, so that runs reach it."""


class World:
    def __init__(self, seed: int) -> None:
        self.draw = Random(seed)
        self.now = 0
        self.story: list[str] = []
        self.steps: list[Step] = []
        """The log, folded."""
        self.on_entry: list[Callable[[Step], None]] = []
        self.clock_error = 1_700_000_000_000
        """What the log's timestamps add to the true time."""
        self.down_until = 0
        self.disturbed_until = 0
        """When the last fault ends, or the last append that one delayed lands."""
        self._agenda: list[tuple[int, int, Callable[[], object]]] = []
        self._order = count()

    @property
    def replica(self) -> Replica:
        return self.steps[-1].replica if self.steps else Replica()

    def at(self, time: int, action: Callable[[], object]) -> None:
        heappush(self._agenda, (max(time, self.now), next(self._order), action))

    def run_until(self, end: Callable[[], int]) -> None:
        while self._agenda and self._agenda[0][0] <= end():
            self.now, _, action = heappop(self._agenda)
            action()
        self.now = end()

    def run_for(self, duration: int) -> None:
        end = self.now + duration
        self.run_until(lambda: end)

    def tell(self, text: str) -> None:
        self.story.append(f"{self.now / 1000:8.3f}  {text}")

    def disturb(self, until: int) -> None:
        """Note that the cluster can't be expected to begin to settle before then."""
        self.disturbed_until = max(self.disturbed_until, until)

    def land(self, data: bytes) -> None:
        """An append arrives. If the log is down, it is lost, or waits in a buffer until the log is back."""
        if self.now < self.down_until:
            if self.draw.random() < 0.3:
                self.at(self.down_until, lambda: self.land(data))
            return
        step = apply(self.replica, Entry(len(self.steps), self.now + self.clock_error, data))
        self.steps.append(step)
        for listener in self.on_entry:
            listener(step)
