"""How far an array has come. Its size follows the items that run or have crashed, and not how many there are."""

from __future__ import annotations

from typing import NamedTuple

from attrs import evolve, field

from ..scheduler.base.lean import lean
from ..scheduler.base.maps import Map
from .exit_status import describe_exit
from .language.item_ranges import Ranges, count_items, includes, merged, ranges_of


class Crash(NamedTuple):
    """The latest crash of an item that has yet to succeed."""

    crashes: int
    """How often the item has crashed, counting this time."""
    status: int
    node: str
    why: str | None
    """What the worker did, if its status does not tell."""
    retry_at: int | None
    """The clock at which its back-off ends. None if it is past `max_restarts`, and so has failed."""

    @property
    def has_failed(self) -> bool:
        return self.retry_at is None

    @property
    def ending(self) -> str:
        return self.why or describe_exit(self.status)


@lean(kw_only=True)
class Array:
    total: int
    queue: Ranges
    """The items that wait, in the order in which they are to run."""
    running: Map[int, int] = field(factory=Map[int, int])
    """By item, the number of the slot whose claim has it."""
    succeeded: int = 0
    failed: int = 0
    crashed: Map[int, Crash] = field(factory=Map[int, Crash])

    @classmethod
    def of(cls, items: Ranges) -> Array:
        return cls(total=count_items(items), queue=items)

    @property
    def left(self) -> int:
        """How many run or wait."""
        return self.total - self.succeeded - self.failed

    @property
    def waiting(self) -> int:
        return self.left - len(self.running)

    def is_to_run(self, item: int) -> bool:
        """Whether it runs or waits."""
        return item in self.running or includes(self.queue, item)

    def failed_items(self) -> Ranges:
        return ranges_of(item for item, crash in self.crashed.items() if crash.has_failed)

    def unfinished_items(self) -> Ranges:
        """The items that wait, run or have failed."""
        return merged([*self.queue, *ranges_of(self.running), *self.failed_items()])

    def take(self, slot: int) -> tuple[Array, int]:
        """Give the first waiting item to a slot."""
        (item, stop), later = self.queue[0], self.queue[1:]
        queue = ((item + 1, stop), *later) if item + 1 < stop else later
        return evolve(self, queue=queue, running=self.running.set(item, slot)), item

    def after_success(self, item: int) -> Array:
        running, crashed = self.running.discard(item), self.crashed.discard(item)
        return evolve(self, running=running, crashed=crashed, succeeded=self.succeeded + 1)

    def after_interruption(self, item: int) -> Array:
        """The item was stopped through no fault of its own, and is the next to run."""
        return evolve(self, running=self.running.discard(item), queue=_joined(((item, item + 1),), self.queue))

    def after_crash(self, item: int, crash: Crash) -> Array:
        """It runs again last, so that a few bad items can't keep all the slots."""
        crashed = evolve(self, running=self.running.discard(item), crashed=self.crashed.set(item, crash))
        if crash.has_failed:
            return evolve(crashed, failed=self.failed + 1)
        return evolve(crashed, queue=_joined(self.queue, ((item, item + 1),)))


def _joined(first: Ranges, second: Ranges) -> Ranges:
    if first and second and first[-1][1] == second[0][0]:
        return (*first[:-1], (first[-1][0], second[0][1]), *second[1:])
    return first + second
