"""What one follower of a log has seen, for metrics and health checks."""

import threading
import time
from contextlib import suppress

from ..log.protocol import LogError
from ..replica.agreement import Agreement
from ..replica.changes import Released
from ..replica.language.commands import Operated
from ..replica.reducer import Step
from ..replica.state import Replica
from .follower import Follower

_MOST_LAG = 10_000
_ASKING_SECONDS = 1.0
_SILENT_SECONDS = 4.0


class Vitals:
    """One thread notes steps, and any may read. The counts are since this process began to follow."""

    def __init__(self, follower: Follower, node: str | None = None) -> None:
        self.follower, self.node = follower, node
        self.restarts = self.rejections = self.mismatches = self.bugs = 0
        self.lease_ends = 0.0
        """When the node's lease ends, by the monotonic clock."""
        self.failure: str | None = None
        """Why the log is no longer followed."""
        self.begin_at(follower.replica)
        self._end, self._answered_at = follower.replica.offset + 1, time.monotonic()
        threading.Thread(target=self._ask_for_the_end, daemon=True).start()

    def begin_at(self, replica: Replica) -> None:
        self.replica, self.agreement = replica, Agreement.starting_at(replica)
        self.has_compared = False
        """Whether any node's digest has been compared with this follower's."""

    def note(self, step: Step) -> None:
        agreement = self.agreement.after(step, self.node)
        self.mismatches += len(set(agreement.dissenters) - set(self.agreement.dissenters))
        self.has_compared = self.has_compared or self.agreement.digest_to_compare(step, self.node) is not None
        # Nodes repeat their own requests in the normal course.
        self.rejections += step.rejected is not None and isinstance(step.command, Operated | None)
        self.bugs += step.fault is not None
        self.restarts += sum(isinstance(change, Released) and bool(change.exit) for change in step.changes)
        self.replica, self.agreement = step.replica, agreement

    def lease_left(self) -> float:
        return max(0.0, self.lease_ends - time.monotonic())

    def silence(self) -> float:
        """For how many seconds the log has not answered."""
        return time.monotonic() - self._answered_at

    def lag(self) -> int | None:
        """How many entries it has yet to fold, or None if the log does not answer. It never waits for the log."""
        if self.silence() > _SILENT_SECONDS:
            return None
        return max(0, self._end - 1 - self.replica.offset)

    def _ask_for_the_end(self) -> None:
        while True:
            with suppress(LogError):
                self._end, self._answered_at = self.follower.log.bounds().stop, time.monotonic()
            time.sleep(_ASKING_SECONDS)

    def problems(self) -> list[str]:
        lag, dissenters = self.lag(), self.agreement.dissenters
        found = [self.failure]
        if lag is None:
            found.append("the log does not answer")
        elif lag > _MOST_LAG:
            found.append(f"{lag} entries behind the log")
        if self.node and not self.lease_left():
            found.append("it has no lease")
        if dissenters:
            found.append(f"its digest differs from that of {', '.join(dissenters)}")
        return [problem for problem in (*found, self.replica.trouble) if problem is not None]
