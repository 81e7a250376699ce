"""What the benchmarks share: a timed fold, and rows for the table."""

import gc
import statistics
import time
from typing import NamedTuple

from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply
from peerfold.replica.state import Replica
from peerfold.scheduler.model.schedule import Move


class Row(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: bool | None = None


class Fold:
    """Applies commands as a node does, from their bytes."""

    def __init__(self, replica: Replica | None = None) -> None:
        self.replica, self.time = replica or Replica(), 0

    def do(self, command: str, **fields: object) -> float:
        """Returns the seconds that `apply` took, freeing the replica before it included."""
        entry = Entry(self.replica.offset + 1, self.time, pack({"command": command, **fields}))
        started = time.perf_counter()
        self.step = apply(self.replica, entry)
        self.replica = self.step.replica
        seconds = time.perf_counter() - started
        if self.step.rejected or self.step.fault:
            raise RuntimeError(self.step.rejected or self.step.fault)
        return seconds

    def started(self) -> int:
        """How many workers the last entry started."""
        return sum(isinstance(change, Move) and change.started for change in self.step.changes)


def task(name: str = "t", **fields: object) -> dict[str, object]:
    return {"name": name, "command": ["true"], **fields}


def settle() -> None:
    """Collect the garbage of setting up. The collector stays on, as it is in a node."""
    gc.collect()


def median_ms(seconds: list[float]) -> float:
    return statistics.median(seconds) * 1000


def p99_ms(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=100)[-1] * 1000
