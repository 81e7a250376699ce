"""Putting code into the store, fetching it, and collecting what nothing needs any more.

A job comes to name code in two ways. Either it is submitted, and then a copy that is under half an hour old is in the
store. Or it takes the code over from a revision or a schedule that names it already. So whatever is named now, or is
under an hour old, is all that can ever be needed.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import takewhile

from ...log.protocol import Blob, Log, LogError, Section, Store, Stored, Unavailable
from ...replica.language.commands import Tick
from ...replica.state import Replica
from ...scheduler.model.quantities import format_bytes
from ..connection import Connection
from .bundle import BadBundle, Bundle, decompress

STORE_BYTES = 1 << 30
_SMALLEST = 128 << 10
"""A smaller copy counts as this many bytes, which limits how many copies the store has to list."""
_PROTECTED_MS = 3_600_000


class NoCode(LogError):
    def __init__(self, code: str, problem: str = "it is not in the store") -> None:
        super().__init__(f"the code {abbreviated(code)} is gone or unusable, as {problem}; submit its folder again")


def abbreviated(code: str) -> str:
    return code[: len("sha256:") + 12]


def fetch(log: Log, code: str) -> Bundle:
    """The newest copy that has this hash. Raises `NoCode`."""
    with closing(log.store(Section.CODE)) as store:
        return _fetch(store, code)


def _fetch(store: Store, code: str) -> Bundle:
    failure = NoCode(code)
    for copy in (each for each in store.newest_first() if each.name == code):
        data = copy.read()
        if data is None and all(each.position != copy.position for each in store.newest_first()):
            raise Unavailable(f"the code {abbreviated(code)} has just been moved within the store")
        try:
            return decompress(data or b"", code)
        except BadBundle as problem:
            failure = NoCode(code, str(problem))
    raise failure


def put(connection: Connection, code: str, bundle: Bundle | None) -> None:
    """Make sure that the store has a recent copy, before a job names it. Without a bundle, an old copy is renewed."""
    now = max(connection.replica().time, time.time_ns() // 1_000_000)
    with closing(connection.log.store(Section.CODE)) as store:
        copies = list(store.newest_first())
        if any(each.name == code and each.time > now - _PROTECTED_MS // 2 for each in copies):
            return
        data = (bundle or _fetch(store, code)).compressed()
        room = STORE_BYTES - max(len(data), _SMALLEST)
        if _size_of(copies) > room:
            # A tick tells the time by the log's clock, which has stamped the copies too.
            _collect(store, copies[::-1], connection.send(Tick()).replica, room)
        store.put([Blob(name=code, data=data)])


def _size_of(copies: Sequence[Stored]) -> int:
    return sum(max(each.size, _SMALLEST) for each in copies)


def _collect(store: Store, oldest_first: Sequence[Stored], replica: Replica, room: int) -> None:
    """A store drops only its oldest blobs, so those of them that are needed are first put again."""
    old = list(takewhile(lambda each: each.time < replica.time - _PROTECTED_MS, oldest_first))
    young = oldest_first[len(old) :]
    needed = set(named_code(replica)) - {each.name for each in young}
    to_keep = list({each.name: each for each in old if each.name in needed}.values())
    if _size_of([*young, *to_keep]) > room:
        uses = f"jobs and their revisions need {format_bytes(_size_of(to_keep))}"
        recent = f"{format_bytes(_size_of(young))} were sent in the last hour"
        raise LogError(f"the store for code is full at {format_bytes(STORE_BYTES)}: {uses}, and {recent}")
    for copy in to_keep:
        if (data := copy.read()) is not None:  # or another client has done all this meanwhile
            store.put([Blob(name=copy.name, data=data)])
    store.drop_before(old[-1].position + 1)


def named_code(replica: Replica) -> Iterator[str]:
    """The code that a worker may yet be started with, as things are or after a rollback."""
    for job in replica.jobs.values():
        deployment = job.deployment
        if job.state.has_ended and deployment.previous is None:
            continue
        rolling = deployment.rollout.specs.values() if deployment.rollout else ()
        specs = job.spec, deployment.previous, *rolling, *(revision.spec for revision in job.revisions)
        yield from (spec.code for spec in specs if spec and spec.code)
