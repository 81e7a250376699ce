"""What the benchmarks share: a timed fold, and rows for the table."""

import gc
import statistics
import time
from typing import NamedTuple

from peerfold.replica.language.entry import Entry, pack
from peerfold.replica.reducer import apply
from peerfold.replica.rules import newest_rules
from peerfold.replica.state import Replica, Settings
from peerfold.scheduler.model.schedule import Move


class Row(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: bool | None = None


class Fold:
    """Applies commands as a node does, from their bytes."""

    def __init__(self, replica: Replica | None = None, rules: int | None = None) -> None:
        self.replica, self.time = replica or Replica(settings=Settings(rules=rules or newest_rules())), 0

    def do(self, command: str, **fields: object) -> float:
        """Returns the CPU seconds that `apply` took, with any further entries that it takes to come to rest."""
        self.entries, self.moves = [], []
        self._apply(command, fields)
        while not self.replica.at_rest:
            self._apply("tick", {})
        return sum(self.entries)

    def _apply(self, command: str, fields: dict[str, object]) -> None:
        """Freeing the replica before it is timed too."""
        entry = Entry(self.replica.offset + 1, self.time, pack({"command": command, **fields}))
        started = time.process_time()
        self.step = apply(self.replica, entry)
        self.replica = self.step.replica
        self.entries.append(time.process_time() - started)
        if self.step.rejected or self.step.fault:
            raise RuntimeError(self.step.rejected or self.step.fault)
        self.moves += [change for change in self.step.changes if isinstance(change, Move)]

    def started(self) -> int:
        """How many workers the last command started."""
        return sum(move.started for move in self.moves)


def task(name: str = "t", **fields: object) -> dict[str, object]:
    return {"name": name, "command": ["true"], **fields}


def settle() -> None:
    """Collect the garbage of setting up. The collector stays on, as it is in a node."""
    gc.collect()


def median_ms(seconds: list[float]) -> float:
    return statistics.median(seconds) * 1000


def p99_ms(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=100)[-1] * 1000
