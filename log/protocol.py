"""What every log promises, and the store beside it, and the ways in which they can fail."""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from ..errors import Error

BATCH = 2000
"""The most records that one read returns."""
LAST_POSITION = 2**63 - 1


class Record(NamedTuple):
    offset: int
    time: int
    """Milliseconds since 1970, by the log's clock and not the sender's."""
    data: bytes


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


class Section(StrEnum):
    """A part of the store, which keeps what is too large or too plentiful to be an entry."""

    SNAPSHOTS = "snapshots"
    CODE = "code"
    OUTPUT = "output"
    INDEX = "index"


OPTIONAL_SECTIONS = Section.CODE, Section.OUTPUT, Section.INDEX
"""A cluster runs without these."""


class Retention(NamedTuple):
    """Once a section passes either limit, its oldest blobs are dropped."""

    size: int
    milliseconds: int


RETENTION = {Section.OUTPUT: Retention(size=1 << 30, milliseconds=7 * 86_400_000)}
"""The other sections lose nothing but by `drop_before`."""


class Blob(NamedTuple):
    name: str
    """It need not be unique. A snapshot's name is its offset."""
    data: bytes
    group: str = ""
    """Blobs are listed by group. Snapshots have none."""


class Stored(NamedTuple):
    """A blob as it is listed. Its data is fetched only when it is asked for."""

    position: int
    """Higher for each later blob of its list, and never used twice."""
    time: int
    """Milliseconds since 1970, by the log's clock. 0 for a snapshot in an SQLite file."""
    name: str
    size: int
    read: Callable[[], bytes | None]
    """Fetches the data. It returns None if only a part was written, or the blob has been dropped since."""
    group: str = ""


class NoStore(LogError):
    def __init__(self, section: Section, address: str) -> None:
        super().__init__(f"there is no store for {section} at {address}; `peerfold init` makes it")


class Store(Protocol):
    """One section, for one thread. Until it has been created, all methods but `create` raise `NoStore`."""

    def create(self) -> None: ...

    def require(self) -> None:
        """Raise `NoStore` if it has not been created."""
        ...

    def inspect(self) -> Sequence[Finding]:
        """What is wrong with its settings."""
        ...

    def put(self, blobs: Sequence[Blob]) -> None:
        """Store the blobs in order. After a failure, some of them may have been stored."""
        ...

    def newest_first(self, group: str = "", after: int = -1, before: int = LAST_POSITION) -> Iterator[Stored]:
        """The group's blobs whose positions are higher than `after` and lower than `before`.

        On Kafka, blobs of other groups come in between. They are read anyway, and show the caller how far back it is.
        """
        ...

    def drop_before(self, position: int) -> None:
        """In a section without groups, drop the blobs whose positions are lower."""
        ...

    def close(self) -> None: ...


class Log(Protocol):
    """Offsets are dense from 0. One thread may read while others use the rest."""

    address: str

    def create(self) -> None:
        """Make the log and its store for snapshots if they don't exist, so that they lose nothing."""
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

    def reopened(self) -> "Log":
        """Another handle on the same log, for a second reader."""
        ...

    def store(self, section: Section) -> Store:
        """A new handle on the section, which the caller closes. However busy a store is, the log never waits for it."""
        ...

    def trim(self, start: int) -> None:
        """Drop the entries before `start`, which must be one of the log's offsets."""
        ...

    def close(self) -> None: ...


def check_trim(log: Log, start: int) -> None:
    # The last entry always stays: it is what a snapshot is checked against, and what SQLite counts on from.
    if start not in (bounds := log.bounds()):
        raise LogError(f"cannot trim {log.address} to {start}: it has offsets {bounds.start} to {bounds.stop - 1}")
