"""A log, a replica that follows it, and sending commands to it at most once."""

import math
import os
import time
import uuid
from collections.abc import Callable

from ..log.address import Address, open_log
from ..log.protocol import Log, LogError, OutcomeUnknown, Unavailable
from ..replica.language.commands import Command
from ..replica.language.entry import Envelope, encode
from ..replica.reducer import Step
from ..replica.state import Replica
from .errors import CommandRejected
from .follower import Follower

TIMEOUT = 15.0


def log_at(log: Address | Log | None, *, unfreezable: bool = False) -> Log:
    """Open a log, by default the one that `PEERFOLD_LOG` names. One that is open already is returned as it is."""
    if log is None and not (log := os.environ.get("PEERFOLD_LOG")):
        raise LogError("no log was given, and PEERFOLD_LOG is not set")
    return open_log(log, unfreezable=unfreezable) if isinstance(log, str | os.PathLike) else log


class Connection:
    def __init__(self, log: Log, timeout: float = TIMEOUT) -> None:
        self.log, self._timeout, self._follower = log, timeout, Follower(log)

    def replica(self) -> Replica:
        """The replica at the log's present end."""
        return self._follower.catch_up()

    def follow(self, condition: Callable[[Replica], bool], timeout: float | None) -> Replica:
        """The first replica in which the condition holds, or the latest when the time is up."""
        began = time.monotonic()
        self.replica()
        return self.follow_on(condition, None if timeout is None else began + timeout - time.monotonic())

    def follow_on(self, condition: Callable[[Replica], bool], timeout: float | None) -> Replica:
        """As `follow`, but it does not catch up first, and so does not fail if the log is down when it is called."""
        deadline, replica = math.inf if timeout is None else time.monotonic() + timeout, self._follower.replica
        while not condition(replica) and time.monotonic() < deadline:
            for step in self._follower.poll_patiently():
                if condition(step.replica):
                    break
            replica = self._follower.replica
        return replica

    def send(self, command: Command) -> Step:
        """Append a command and fold up to it. It is sent again if need be, and takes effect at most once."""
        envelope = Envelope(uuid.uuid4().hex, self.replica().offset + 1)
        entry, deadline = encode(command, envelope), time.monotonic() + self._timeout
        sent, doubt = False, None
        while time.monotonic() < deadline:
            try:
                if not sent:
                    self.log.append([entry])
                    sent = True
            except Unavailable as error:
                if doubt is None and not isinstance(error, OutcomeUnknown):
                    raise
                doubt = error
            for step in self._follower.poll_patiently():
                if step.id == envelope.id:
                    if step.rejected:
                        raise CommandRejected(step.rejected)
                    return step
        cause = doubt or f"no answer from {self.log.address}"
        raise OutcomeUnknown(f"the {command.name} may or may not take effect; see `peerfold status` ({cause})")
