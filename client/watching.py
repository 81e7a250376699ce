"""Following a log for a program, until that closes the watch or its time is up."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Generic, Self, TypeVar

from ..log.protocol import Log, LogError, Unavailable
from ..replica.language.schema import Invalid, shown
from ..replica.reducer import Step
from ..replica.state import Replica
from . import snapshots
from .follower import Follower

T = TypeVar("T")
GoesOn = Callable[[], bool]

_RETRY_SECONDS = 0.5


class Watch(Generic[T]):
    """An iterator with its own connection to the log, so that one thread may watch while another uses the client."""

    def __init__(self, log: Log, follow: Callable[[Log, GoesOn], Iterator[T]], timeout: float | None) -> None:
        self._closed = closed = threading.Event()
        self._running = threading.Lock()
        deadline = math.inf if timeout is None else time.monotonic() + timeout

        def items() -> Generator[T]:
            with closing(log.reopened()) as own:
                yield from follow(own, lambda: not closed.is_set() and time.monotonic() < deadline)

        self._items = items()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        with self._running:
            try:
                if not self._closed.is_set():
                    return next(self._items)
            except Unavailable:
                if not self._closed.is_set():
                    raise
            self._items.close()
            raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """End it. Any thread may call this, and one that is waiting for the next item stops within a second."""
        self._closed.set()
        if self._running.acquire(blocking=False):  # or else it will see the event
            try:
                self._items.close()
            finally:
                self._running.release()


def steps_from(since: int | None, present: Replica) -> Callable[[Log, GoesOn], Iterator[Step]]:
    """What `Client.watch` follows. The steps up to the `present` replica are yielded even after the timeout."""
    if since is not None and (type(since) is not int or since < 0):
        raise Invalid(f"since is an offset, which is a whole number from 0, and not {shown(since)}")

    def follow(log: Log, goes_on: GoesOn) -> Iterator[Step]:
        expected = present.offset + 1 if since is None else since
        before = partial(snapshots.load_newest, log, until=expected - 1)
        follower = Follower(log, present if expected > present.offset else _patiently(before, goes_on) or Replica())
        while (is_behind := follower.replica.offset < present.offset) or goes_on():
            # Once the time is up, it no longer waits out an outage.
            for step in follower.poll_surely() if is_behind and not goes_on() else follower.poll_patiently():
                if step.entry.offset >= expected:
                    expected += 1
                    yield step
            if follower.replica.offset >= expected:  # it has leapt to a snapshot
                if since is not None:
                    raise LogError(f"{log.address} has been trimmed, and can't be watched from offset {expected}")
                expected = follower.replica.offset + 1

    return follow


def _patiently(read: Callable[[], T], goes_on: GoesOn) -> T:
    while goes_on():
        with suppress(Unavailable):
            return read()
        time.sleep(_RETRY_SECONDS)
    return read()
