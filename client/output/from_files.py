"""Answering a request for output from the files of this machine's nodes."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from ...replica.job_state import Job
from ...replica.slot import Slot
from ...replica.state import Replica
from ...scheduler.model.quantities import counted
from ..connection import Connection
from ..errors import NoOutput
from ..lookup import find_job
from . import files, items
from .backlog import Backlog
from .labels import Chunk, labelled, slot_label
from .request import Request


def read(connection: Connection, request: Request) -> Iterator[bytes]:
    """Raises `NoOutput` for what is elsewhere, after all that is here."""
    replica = connection.replica()
    if request.slot:
        return of_slot(connection, request, request.slot)
    job = find_job(replica, request.job)
    if request.item is None:
        return labelled(_of_job(connection, request, job))
    if request.follow:
        raise NoOutput('only with output = "shared" can one item be followed; leave out --follow')
    output = items.read_item(replica, connection.log.address, job, request.task, request.item, request.data_dir)
    return (data for _, data in Backlog[int](request.tail).shorten([(request.item, output)]))


def of_slot(connection: Connection, request: Request, slot: Slot, since: float = 0) -> Iterator[bytes]:
    """One slot's output. With `follow`, it ends when the slot leaves its node."""
    replica = connection.replica()
    path, node = files.locate(replica, connection.log.address, slot, previous=request.previous, given=request.data_dir)
    if request.previous and not path.exists():
        raise NoOutput(f"node {node} has no earlier run of {slot}")
    backlog = Backlog[Slot](request.tail)

    def read_on() -> Iterator[bytes]:
        return (data for _, data in backlog.shorten((slot, data) for data in tail.read()))

    with closing(files.Tail(path, since)) as tail:
        chunks = request.polled(read_on, lambda: _has_left(connection.replica(), slot, node))
        job = replica.jobs.get(slot.job)
        yield from items.with_items(chunks, job) if job and slot.task in job.arrays else chunks


def _has_left(replica: Replica, slot: Slot, node: str) -> bool:
    """Whether the node neither runs the slot nor is going to."""
    job, holder = replica.jobs.get(slot.job), replica.claims.get(slot)
    if holder is not None and holder.node == node:
        return False
    peer = job.peer_of(replica.schedule, slot) if job and not job.has_finished(slot) else None
    return peer is None or peer.node != node


def _of_job(connection: Connection, request: Request, job: Job) -> Iterator[Chunk]:
    """The latest run of each slot."""
    tails: dict[Path, files.Tail] = {}
    elsewhere: dict[Slot, NoOutput] = {}
    backlog = Backlog[Slot](request.tail)

    def read_all() -> Iterator[tuple[Slot, bytes]]:
        replica = connection.replica()
        for slot in sorted(filter(request.covers, _started(replica, request.job))):
            try:
                path, _ = files.locate(replica, connection.log.address, slot, previous=False, given=request.data_dir)
            except NoOutput as where:
                elsewhere[slot] = where
                continue
            if path not in tails and request.follow:
                tails[path] = stack.enter_context(closing(files.Tail(path)))
            chunks = tails[path].read() if request.follow else files.read(path)
            shown = items.with_items(chunks, job) if slot.task in job.arrays else chunks
            yield from ((slot, data) for data in shown)

    with ExitStack() as stack:
        for slot, data in request.polled(
            lambda: backlog.shorten(read_all()), lambda: request.is_over(connection.replica())
        ):
            yield Chunk(slot=slot, label=slot_label(slot), data=data)
    if elsewhere:
        others = f", and likewise {counted(len(elsewhere) - 1, 'more slot')}" if len(elsewhere) > 1 else ""
        raise NoOutput(f'{next(iter(elsewhere.values()))}{others}. With output = "shared", any machine can read it')


def _started(replica: Replica, name: str) -> set[Slot]:
    if (job := replica.jobs.get(name)) is None:
        return set()
    slots = *job.last_runs, *filter(replica.claims.__contains__, job.slots(replica.schedule))
    embedded = {task.name for task in job.spec.tasks if task.embedded}
    return {slot for slot in slots if slot.task not in embedded}
