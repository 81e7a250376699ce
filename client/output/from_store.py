"""Answering a request for output from the store beside the log."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from ...log.protocol import Log, Section
from ...replica.job_state import Job
from ...replica.slot import Slot
from ...replica.state import Replica
from ..connection import Connection
from ..errors import NoOutput
from .backlog import Backlog
from .items import array_with, has_item
from .labels import Chunk, labelled, slot_label
from .request import Request
from .shared import Found, Reader, Run

_TAIL_BYTES = 32 << 10
_SKEW_MS = 60_000
"""The log and its store may be on brokers whose clocks differ."""


def read(connection: Connection, request: Request) -> Iterator[bytes]:
    """Raises `NoOutput` if the store has none, and none is to be expected."""
    with closing(connection.log.store(Section.OUTPUT)) as store:
        runs = _runs(connection, Reader(connection.log, store, request.job), request)
        if request.item is not None or request.is_for_one_worker(connection.replica().jobs.get(request.job)):
            yield from (data for _, data in runs)
        else:
            yield from labelled(_with_labels(runs, by_slot=request.slot is None))


def tail(log: Log, job: Job, request: Request, until: int | None = None) -> bytes:
    """The last lines that were stored, by a time or by now."""
    first_token, since = _beginning(job)

    def latest(pieces: Iterable[Found]) -> Iterator[Found]:
        size = 0
        for piece, stored in pieces:
            if request.asks_for(piece.run) and piece.run.token >= first_token and stored.time <= (until or stored.time):
                yield piece, stored
                if (size := size + piece.stop - piece.start) >= _TAIL_BYTES:
                    return

    with closing(log.store(Section.OUTPUT)) as store:
        reader = Reader(log, store, request.job)
        reader.find(latest, since)
        reader.begin_with_the_chosen()
        data = b"".join(labelled(_with_labels(reader.read(), by_slot=request.slot is None)))
    return data if len(data) <= _TAIL_BYTES else data[-_TAIL_BYTES:].split(b"\n", 1)[-1] or data[-_TAIL_BYTES:]


def _runs(connection: Connection, reader: Reader, request: Request) -> Iterator[tuple[Run, bytes]]:
    replica = connection.replica()
    job = replica.jobs.get(request.job)
    if job and (item := request.item) is not None and request.token is None:
        array = array_with(job, request.task, item)
        request = request._replace(task=array.name)
        # A job that runs only some items again leaves the others' output as that of the job before it.
        job = job if has_item(array, item) else None
    first_token, since = (0, 0) if job is None or request.token is not None else _beginning(job)

    def wanted(pieces: Iterable[Found]) -> Iterator[Found]:
        return (found for found in pieces if request.asks_for(found[0].run) and found[0].run.token >= first_token)

    if (slot := request.slot) and request.token is None and request.is_for_one_worker(job):
        has_found = reader.find(
            lambda pieces: _of_one_run(replica, slot, wanted(pieces), previous=request.previous), since
        )
    else:
        has_found = reader.find(wanted, since)
    if not has_found and (request.previous or request.is_over(replica)):
        _raise_if_output_was_expected(request, job)

    backlog = Backlog[Run](request.tail, slot_of=lambda run: run.slot)

    def read_on() -> Iterator[tuple[Run, bytes]]:
        if request.follow:
            reader.find(wanted)
        return backlog.shorten(reader.read())

    yield from request.polled(read_on, is_over=lambda: request.is_over(connection.replica()))


def _beginning(job: Job) -> tuple[int, int]:
    """The token and the time before which any output is of an earlier job of its name."""
    return job.number, (job.tenure.submitted_at or 0) - _SKEW_MS


def _of_one_run(replica: Replica, slot: Slot, newest_first: Iterable[Found], *, previous: bool) -> list[Found]:
    """The pieces of a slot's latest run, or of the one before. It reads no further back than that."""
    count, holder = 2 if previous else 1, replica.claims.get(slot)
    runs: dict[int, list[Found]] = {holder.token: []} if holder else {}
    for piece, stored in newest_first:
        runs.setdefault(piece.run.token, []).append((piece, stored))
        if piece.start == 0 and sum(token >= piece.run.token for token in runs) >= count:
            break
    return runs[sorted(runs)[-count]] if len(runs) >= count else []


def _raise_if_output_was_expected(request: Request, job: Job | None) -> None:
    if request.previous:
        raise NoOutput(f"the store has no earlier run of {request}")
    if request.token is not None:
        why = 'it is kept for jobs with output = "shared", and only for so long'
        raise NoOutput(f"the store has no output of {request} under token {request.token}: {why}")
    if request.item is not None:
        raise NoOutput(f"the store has no output of item {request.item} of {request}: it printed none, or that is gone")
    if job is None or request.slot:
        raise NoOutput(f"the store has no output of {request}")


def _with_labels(runs: Iterable[tuple[Run, bytes]], *, by_slot: bool) -> Iterator[Chunk]:
    """Label each piece. Where a slot's next worker begins, add a line with the tokens of both."""
    latest: dict[Slot, Run] = {}
    for run, data in runs:
        label = (slot_label(run.slot) if by_slot else b"") + (b"" if run.item is None else b"[item %d] " % run.item)
        before = latest.setdefault(run.slot, run)
        if run.token > before.token and run.item is None:
            latest[run.slot] = run
            news = f"peerfold: token {before.token} on {before.node} is followed by token {run.token} on {run.node}\n"
            data = news.encode() + data
        yield Chunk(slot=run.slot, label=label, data=data, token=run.token)
