"""What a `function` task is called with."""

import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NoReturn

READY_VARIABLE = "PEERFOLD_READY_FD"
SWITCHBOARD_VARIABLE, TICKET_VARIABLE = "PEERFOLD_SWITCHBOARD", "PEERFOLD_TICKET"
ADVERTISED_VARIABLE, INPUTS_VARIABLE = "PEERFOLD_ADVERTISED", "PEERFOLD_INPUTS"
PORTS_VARIABLE, STOP_SIGNAL_VARIABLE = "PEERFOLD_PORTS", "PEERFOLD_STOP_SIGNAL"
NO_POSITION = object()
_SECONDS_BETWEEN_FEEDS = 0.02
"""Well under a check's shortest interval."""

Hook = Callable[[], object]


class Interrupted(BaseException):
    """Raised by `send` and `messages` when the worker is to stop, or its function to be called again. Let it pass."""


class Stopping(threading.Event):
    """An event that can also be tested directly: `while not ctx.stopping:` does what it says."""

    def __bool__(self) -> bool:
        return self.is_set()


class Context:
    """One worker's view of the cluster."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.job = environment["PEERFOLD_JOB"]
        self.task = environment["PEERFOLD_TASK"]
        self.slot = int(environment["PEERFOLD_SLOT"])
        self.token = int(environment["PEERFOLD_TOKEN"])
        """Higher than that of any earlier worker of this slot. Give it to stores that check fencing tokens."""
        self.node = environment["PEERFOLD_NODE"]
        self.size = int(environment["PEERFOLD_SIZE"]) if "PEERFOLD_SIZE" in environment else None
        """How many items the task has, or how many slots if that is fixed."""
        self.item = int(environment["PEERFOLD_ITEM"]) if "PEERFOLD_ITEM" in environment else None
        """In an array, the item that this worker is to run."""
        self.leader = environment.get("PEERFOLD_LEADER")
        """If the size is fixed, the address of the node that had slot 0 when this worker started."""
        self.address = environment.get("PEERFOLD_ADDRESS", "127.0.0.1")
        """At which to listen."""
        self.ports: dict[str, int] = json.loads(environment.get(PORTS_VARIABLE, "{}"))
        """The number that its node has picked for each name in the task's `ports`."""
        self.params: dict[str, Any] = json.loads(environment.get("PEERFOLD_PARAMS", "{}"))
        self.stopping = Stopping()
        """Set when the worker is to stop. It then has its job's grace time to return."""
        self.position: Any = None
        """In an input of a stream, its slot's last checkpointed position."""
        self.version: int | None = None
        """In a stream, the allocation version under which values are being sent and received."""
        self.epoch: int | None = None
        """In a stream, a number that rises each time that the inputs go back to a checkpoint."""
        self._ready_descriptor = environment.get(READY_VARIABLE)
        self._notified_at: float | None = None

    def ready(self) -> None:
        """Tell the cluster that this worker is serving."""
        if self._notified_at is None:
            self._notify_node()

    def feed_watchdog(self) -> None:
        """Tell the node that this worker is still making progress. It is cheap enough for an inner loop."""
        if self._notified_at is None or time.monotonic() - self._notified_at >= _SECONDS_BETWEEN_FEEDS:
            self._notify_node()

    def _notify_node(self) -> None:
        self._notified_at = time.monotonic()
        if self._ready_descriptor is not None:
            with suppress(OSError):
                os.write(int(self._ready_descriptor), b"\n")

    def send(self, value: object, position: object = NO_POSITION) -> None:
        """Send a value to each task that comes after this one. It waits while they are behind.

        An input gives the `position` from which it would go on after this value.
        """
        self._no_stream()

    def messages(self) -> Iterator[Any]:
        """The values sent to this worker, each at least once, until the job's inputs have ended."""
        self._no_stream()

    def on_flush(self, hook: Hook) -> Hook:
        """Have `hook` called at each barrier, to store or send whatever is held in memory. Also a decorator."""
        self._no_stream()

    @property
    def dropped(self) -> Counter[str]:
        """How many frames this worker has dropped, by cause."""
        return Counter()

    def _no_stream(self) -> NoReturn:
        raise RuntimeError(f"job {self.job} is no stream: for that, every task is a function and one is after another")


class WorkerContext(Context):
    """It adds the methods that the worker's process calls, which are not for a task to use."""

    def run(self, call: Callable[[], object]) -> None:
        """Call the task's function."""
        call()

    def stop(self) -> None:
        """It is called when the job's stop signal comes."""
        self.stopping.set()
