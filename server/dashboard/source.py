"""What the dashboard reads, and how fresh that is: a live log that it follows, or a file or archive that it watches."""

import logging
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ...client.follower import Follower
from ...client.history.moment import Past
from ...client.vitals import Vitals
from ...errors import Error
from ...log.address import Address, open_log
from ...log.protocol import LogError
from ...replica.bugs import describe_error
from ...replica.event import is_routine
from ...replica.reducer import Step
from .scene import Scene

logger = logging.getLogger("peerfold")

_RETRY_SECONDS = 2
_PROMPT_SECONDS = 1.5
_FAR_BEHIND = 2000
"""In entries. The largest cluster writes this many in several seconds."""


def wall_time() -> int:
    return time.time_ns() // 1_000_000


class Staleness(NamedTuple):
    since: int
    cause: str


class Source(Protocol):
    past: Past

    def newest(self) -> Scene: ...

    def staleness(self) -> Staleness | None:
        """Why the newest scene may not be the log's end."""
        ...

    def describe(self) -> dict[str, Any]:
        """Its `version` changes with every event, and its `reading` whenever the log is read afresh."""
        ...

    def check_readable(self) -> None:
        """Raises `LogError` if it is known that reading the past would only wait in vain."""
        ...


class LiveLog:
    """It is followed in a thread, which begins afresh whenever that has failed."""

    def __init__(self, past: Past, archive: Address | None) -> None:
        self.past, self._archive = past, archive
        self.vitals = Vitals(Follower(open_log(past.source), past.at()))
        self._last_event, self._failed_at, self._readings = self.vitals.replica.offset, 0, 1
        self._skew = 0
        """How far this machine's clock is ahead of the log's."""
        threading.Thread(target=self._keep_following, daemon=True).start()

    def newest(self) -> Scene:
        """While the log can't be read, nothing is known of the nodes, so time stands still for them."""
        replica, stale = self.vitals.replica, self.staleness()
        now = replica.time if stale else max(replica.time, wall_time() - self._skew)
        return Scene(replica, now=now, past=None if stale else self.past)

    def staleness(self) -> Staleness | None:
        vitals = self.vitals
        if vitals.failure:
            return Staleness(self._failed_at, f"The log can't be followed: {vitals.failure}")
        if (lag := vitals.lag()) is None:
            return Staleness(wall_time() - round(vitals.silence() * 1000), "The log does not answer.")
        if lag > _FAR_BEHIND:
            return Staleness(vitals.replica.time, f"The server is catching up, and has {lag:,} entries to go.")
        return None

    def describe(self) -> dict[str, Any]:
        vitals = self.vitals
        return {
            "version": self._last_event,
            "reading": self._readings,
            "is_compared": vitals.has_compared and bool(vitals.replica.members),
            "dissenters": vitals.agreement.dissenters,
        }

    def check_readable(self) -> None:
        if self.vitals.failure or self.vitals.lag() is None:
            raise LogError("the log can't be read just now; this appears by itself once it can")

    def _keep_following(self) -> None:
        while True:
            try:
                if self.vitals.failure:
                    self._begin_afresh()
                self._follow()
            except LogError as error:
                self._fail(str(error))
            except Exception as error:  # such as rules that this release does not know, which no retry would mend
                self._fail(str(error) if isinstance(error, Error) else describe_error(error))
                return
            time.sleep(_RETRY_SECONDS)

    def _fail(self, cause: str) -> None:
        if not self.vitals.failure:
            logger.error("%s", cause)
            self._failed_at = wall_time()
        self.vitals.failure = cause

    def _begin_afresh(self) -> None:
        """It may be another log by now, of which nothing that was learnt before is true."""
        vitals = self.vitals
        vitals.follower.log.close()
        self.past.close()
        self.past = Past(self.past.source, self._archive)
        replica = self.past.at()
        vitals.follower = Follower(open_log(self.past.source), replica)
        vitals.begin_at(replica)
        self._last_event, self._skew = replica.offset, 0
        self._readings += 1
        vitals.failure = None

    def _follow(self) -> None:
        """Only an entry that is read as soon as it is written tells the time. A backlog would turn the clock back."""
        vitals, was_up_to_date, polled_at = self.vitals, False, time.monotonic()
        while True:
            before = vitals.replica
            for step in vitals.follower.poll_patiently():
                self._note(step)
            now, wall = time.monotonic(), wall_time()
            is_prompt, polled_at = now - polled_at < _PROMPT_SECONDS, now
            if is_prompt and was_up_to_date and vitals.replica is not before:
                self._skew = wall - vitals.replica.time
            was_up_to_date = is_prompt and vitals.lag() == 0 and vitals.silence() < _PROMPT_SECONDS

    def _note(self, step: Step) -> None:
        if step.entry.offset == self.vitals.replica.offset + 1:
            self.vitals.note(step)
        else:  # the log was trimmed past it
            self.vitals.begin_at(step.replica)
        if not is_routine(step):
            self._last_event = step.entry.offset


class Recording:
    """A `.jsonl` file or an archive. It is read again, in a thread, whenever it has changed."""

    def __init__(self, past: Past) -> None:
        self._path, self._staleness = Path(past.source), None
        self._stamp = self._present_stamp() if self._path.exists() else None
        self.past, self._replica = past, past.at()
        threading.Thread(target=self._watch, daemon=True).start()

    def newest(self) -> Scene:
        replica = self._replica
        return Scene(replica, now=replica.time, past=None if self._staleness else self.past)

    def staleness(self) -> Staleness | None:
        return self._staleness

    def describe(self) -> dict[str, Any]:
        return {"version": str(self._stamp), "reading": str(self._stamp), "is_compared": False, "dissenters": ()}

    def check_readable(self) -> None:
        if self._staleness:
            raise LogError("the file is no longer as it was read; this appears by itself once it has been read again")

    def _present_stamp(self) -> tuple[int, int, int]:
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _watch(self) -> None:
        while True:
            time.sleep(0.5)
            try:
                if (stamp := self._present_stamp()) != self._stamp:
                    self._become_stale("The file has changed, and is being read again.")
                    past = Past(self._path)
                    self._replica, self.past, self._stamp = past.at(), past, stamp
                self._staleness = None
            except (Error, OSError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                self._become_stale(f"The file can no longer be read: {cause}.")
                time.sleep(_RETRY_SECONDS)

    def _become_stale(self, cause: str) -> None:
        self._staleness = Staleness(self._staleness.since if self._staleness else wall_time(), cause)
