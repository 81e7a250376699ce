"""Telling the log that a node's process has died, so that its slots need not wait for its lease."""

from contextlib import closing
from typing import NamedTuple


class CrashReport(NamedTuple):
    """The node prepares it while it lives. It may be sent only once all of that node's workers are dead."""

    address: str
    log: str
    """The log's identity."""
    entry: str
    """The entry to append, in hexadecimal."""

    def send(self) -> None:
        """If this raises `LogError`, the other nodes evict this one later, as they would a dead machine."""
        from ..log.address import open_log  # a warden stays small until it needs this
        from ..log.protocol import Diverged

        with closing(open_log(self.address)) as log:
            if log.identity() != self.log:
                raise Diverged(self.address, "it has another identity")
            log.append([bytes.fromhex(self.entry)])
