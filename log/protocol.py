"""What every log promises, and the ways in which one can fail."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ..errors import Error

BATCH = 2000
"""The most records that one read returns."""


class Record(NamedTuple):
    offset: int
    time: int
    """Milliseconds since 1970, by the log's clock and not the sender's."""
    data: bytes


class StoredSnapshot(NamedTuple):
    offset: int
    data: bytes | None
    """None if only part of it was written."""


class LogError(Error):
    """The log cannot be used as it is. The message says why, and what to do."""


class Unavailable(LogError):
    """The log cannot be reached for now. Nothing was appended."""


class OutcomeUnknown(Unavailable):
    """An append got no answer. It may be in the log, or land there later."""


class Trimmed(LogError):
    def __init__(self, address: str, offset: int, start: int) -> None:
        super().__init__(f"{address} no longer has offset {offset}: its entries begin at {start}")
        self.start = start


class Diverged(LogError):
    def __init__(self, address: str, evidence: str) -> None:
        super().__init__(
            f"{address} is not the log that it was: {evidence}. It has been truncated, restored or created anew, so "
            "tokens may repeat. Stop every node, and run `peerfold recover` to go on from what it has now."
        )


class Finding(NamedTuple):
    """A setting that could lose entries, and how to mend it."""

    problem: str
    fatal: bool


class Log(Protocol):
    """Offsets are dense from 0. One thread may read while others use the rest."""

    address: str

    def create(self) -> None:
        """Make the log if it doesn't exist, so that it loses nothing."""
        ...

    def inspect(self) -> Sequence[Finding]:
        """What is unsafe about the log. Raises `LogError` if there is none at this address."""
        ...

    def identity(self) -> str:
        """Differs between two logs that were created, one after the other, at the same address."""
        ...

    def bounds(self) -> range:
        """The offsets that the log has."""
        ...

    def append(self, entries: Sequence[bytes]) -> int:
        """Append in order, durably, and return the offset of the last."""
        ...

    def read(self, offset: int, timeout: float) -> Sequence[Record]:
        """Records from `offset` on, or none if there are none within `timeout` seconds."""
        ...

    def put_snapshot(self, offset: int, data: bytes) -> None: ...

    def snapshots(self) -> Iterator[StoredSnapshot]:
        """The newest first."""
        ...

    def trim(self, start: int) -> None:
        """Drop the entries and snapshots before `start`, which must be one of the log's offsets."""
        ...

    def close(self) -> None: ...


def check_trim(log: Log, start: int) -> None:
    # The last entry always stays: it is what a snapshot is checked against, and what SQLite counts on from.
    if start not in (bounds := log.bounds()):
        raise LogError(f"cannot trim {log.address} to {start}: it has offsets {bounds.start} to {bounds.stop - 1}")
