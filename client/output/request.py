"""Which output is asked for, and for how long to follow it."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from ...log.protocol import Unavailable
from ...replica.job_state import Job
from ...replica.slot import Slot
from ...replica.state import Replica, Tally
from ..outage import Outage
from .shared import Run

T = TypeVar("T")

_POLL_SECONDS, _RETRY_SECONDS = 0.05, 0.5


class Request(NamedTuple):
    job: str
    task: str | None = None
    number: int | None = None
    item: int | None = None
    token: int | None = None
    previous: bool = False
    follow: bool = False
    tail: int | None = None
    """How many of each slot's last lines to begin with. By default all."""
    data_dir: Path | None = None
    deadline: float = math.inf
    """By `time.monotonic`, when to stop following."""

    def __str__(self) -> str:
        return "/".join(str(part) for part in (self.job, self.task, self.number) if part is not None)

    @property
    def slot(self) -> Slot | None:
        """The slot, if the request is for only one."""
        return None if self.task is None or self.number is None else Slot(self.job, self.task, self.number)

    def is_for_one_worker(self, job: Job | None) -> bool:
        """Whether it is for one worker at a time. A slot of an array stands for all the items that it has run."""
        return (slot := self.slot) is not None and (
            job is None or slot.task not in job.arrays or self.token is not None
        )

    def covers(self, slot: Slot) -> bool:
        return slot.job == self.job and self.task in (None, slot.task) and self.number in (None, slot.number)

    def asks_for(self, run: Run) -> bool:
        return self.covers(run.slot) and self.item in (None, run.item) and self.token in (None, run.token)

    def is_over(self, replica: Replica) -> bool:
        """Whether no more output can come. A node stores a worker's output before it releases the claim."""
        job = replica.jobs.get(self.job)
        if self.token is not None:
            return not any(self.covers(slot) and held.token == self.token for slot, held in replica.claims.items())
        if job is None or job.state.has_ended:
            return not replica.tallies.get(self.job, Tally()).claims
        if self.item is not None:
            arrays = [array for task, array in job.arrays.items() if self.task in (None, task)]
            return not any(array.is_to_run(self.item) for array in arrays)
        return (slot := self.slot) is not None and slot not in replica.claims and job.has_finished(slot)

    def polled(self, read: Callable[[], Iterator[T]], is_over: Callable[[], bool]) -> Iterator[T]:
        """Yield what `read` gives. With `follow`, call it until `is_over` or the deadline, and through outages."""
        outage = Outage("follow the output")
        while self.follow and time.monotonic() < self.deadline:
            try:
                is_last = is_over()
                yield from read()
            except Unavailable as error:
                outage.note(error)
                time.sleep(_RETRY_SECONDS)
            else:
                if is_last:
                    return
                outage.note(None)
                time.sleep(_POLL_SECONDS)
        yield from read()
