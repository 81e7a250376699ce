"""What a `function` task is called with."""

import json
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

READY_VARIABLE = "PEERFOLD_READY_FD"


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
        """How many slots the task has, if that is fixed."""
        self.leader = environment.get("PEERFOLD_LEADER")
        """If the size is fixed, the address of the node that had slot 0 when this worker started."""
        self.params: dict[str, Any] = json.loads(environment.get("PEERFOLD_PARAMS", "{}"))
        self.stopping = Stopping()
        """Set when the worker is to stop. It then has its job's grace time to return."""
        self._bell = environment.get(READY_VARIABLE)

    def ready(self) -> None:
        """Tell the cluster that this worker is serving."""
        bell, self._bell = self._bell, None
        if bell is not None:
            with suppress(OSError):
                os.write(int(bell), b"\n")
