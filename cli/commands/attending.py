"""Staying with a job that `run` has submitted: showing how it goes, and exiting as it ends."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

import typer

from ..sending import Table
from ..show.progress import ProgressLine
from ..show.terminal import complain
from .output import print_chunks

if TYPE_CHECKING:
    from ...client.client import Client
    from ...client.connection import Connection
    from ...client.output.request import Request
    from ...replica.language.job_spec import JobSpec
    from ...replica.slot import Slot
    from ...replica.state import Replica

_ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_TIMED_OUT = 124
"""The status with which the `timeout` command exits. A lower one is more likely to be the command's own."""


@contextmanager
def killing_if_interrupted(client: Client, spec: JobSpec, after: int, limit: float | None) -> Generator[None]:
    """Kill the job that is submitted inside, after that offset, on a signal, a timeout or a closed pipe."""
    from ...client.errors import CommandRejected
    from ...scheduler.model.quantities import format_duration

    name = spec.id
    _interrupt_once()
    try:
        yield
    except (KeyboardInterrupt, TimeoutError, BrokenPipeError) as error:
        job = client.replica().jobs.get(name)
        if job is None or job.number <= after or job.revisions[0].spec.tasks != spec.tasks:
            raise  # the submit has not landed
        with suppress(CommandRejected):
            client.kill(name)
        last_words = f"; `peerfold logs {name}` has what it prints as it stops" if job.spec.shares_output else ""
        hint = f"; {_retry_hint(name)}" if spec.arrays else last_words
        if isinstance(error, TimeoutError) and limit is not None:
            complain(f"{name} had not ended after {format_duration(round(limit * 1000))}, and has been killed{hint}")
            raise typer.Exit(_TIMED_OUT) from None
        complain(f"{name} has been killed{hint}")
        raise


def _interrupt_once() -> None:
    """The first signal raises `KeyboardInterrupt`. A later one would interrupt the kill, and `timeout` sends two."""

    def interrupt(_number: int, _frame: object) -> None:
        for number in _ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)


def attend(client: Client, connection: Connection, spec: JobSpec, since: float, limit: float | None) -> None:
    """Follow a job of one task, submitted at the time `since`, to its end or for `limit` seconds."""
    from ...client.errors import NoOutput
    from ...client.output import from_store
    from ...client.output.request import Request
    from ...log.protocol import OutcomeUnknown, Unavailable
    from ...replica.slot import Slot

    name, [task], is_shared = spec.id, spec.tasks, spec.shares_output
    deadline = math.inf if limit is None else time.monotonic() + limit
    request = Request(job=name, task=task.name, number=0, follow=True, deadline=deadline)
    try:
        if task.items:
            _show_progress(connection, name, deadline)
        elif is_shared:
            with suppress(NoOutput):  # as when it fails before any worker has started
                print_chunks(from_store.read(connection, request if task.high == 1 else request._replace(number=None)))
        else:
            _show_local_output(connection, request, Slot(name, task.name, 0), since)
        job = client.wait(name, _seconds_left(deadline))
    except Unavailable as error:
        raise OutcomeUnknown(f"{name} goes on unattended, and `peerfold status {name}` tells how ({error})") from None
    if job["state"] != "completed":
        fail = _fail_with_items if task.items else _fail_with_status
        fail(job)


def _seconds_left(deadline: float) -> float:
    return max(0, deadline - time.monotonic())


def _show_local_output(connection: Connection, request: Request, slot: Slot, since: float) -> None:
    """Follow one slot's output, if its node is on this machine."""
    from ...client.errors import NoOutput
    from ...client.output import from_files

    def has_begun(replica: Replica) -> bool:
        found = replica.jobs[slot.job]
        return slot in replica.claims or slot in found.last_runs or found.state.has_ended

    replica = connection.follow(has_begun, _seconds_left(request.deadline))
    if slot not in replica.claims and slot not in replica.jobs[slot.job].last_runs:
        return
    try:
        print_chunks(from_files.of_slot(connection, request, slot, since))
    except NoOutput as elsewhere:
        if _seconds_left(request.deadline):
            complain(f"{elsewhere}, or next time give --output shared")


def _show_progress(connection: Connection, name: str, deadline: float) -> None:
    from ...client.lookup import about_job, find_job
    from ...client.notes import items_note

    def has_ended(replica: Replica) -> bool:
        return find_job(replica, name).state.has_ended

    with ProgressLine() as line:
        while True:
            replica = connection.follow_on(has_ended, min(line.interval, _seconds_left(deadline)))
            line.show(f"{name}: {items_note(about_job(replica, name))}")
            if has_ended(replica) or not _seconds_left(deadline):
                return


def _fail_with_status(job: Table) -> NoReturn:
    from ...client.notes import reason_note

    failed = next((each for each in job["exits"] if each["status"]), {"slot": 0, "status": 1})
    hint = f"; see `peerfold logs {job['id']}/{failed['task']}/{failed['slot']}`" if failed["slot"] else ""
    complain(f"{job['id']} {job['state']}: {reason_note(job['reason'])}{hint}")
    raise typer.Exit(failed["status"] if failed["status"] > 0 else 128 - failed["status"])


def _fail_with_items(job: Table) -> NoReturn:
    from ...client.notes import failure_lines, reason_note

    complain(f"{job['id']} {job['state']}: {reason_note(job['reason'])}")
    for line in *failure_lines(job), _retry_hint(job["id"]):
        complain(line)
    raise typer.Exit(1)


def _retry_hint(name: str) -> str:
    return f"`peerfold retry {name}` runs the items that have not succeeded"
