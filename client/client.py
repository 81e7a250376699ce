"""A program's handle on a cluster."""

from __future__ import annotations

import itertools
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ..log.address import Address, open_log, refuse_if_unsafe
from ..log.protocol import Log, LogError, OutcomeUnknown, Unavailable
from ..replica.commands import CONFIGURE, Command, Configure, Kill, Reserve, Submit, Unreserve, Upgrade
from ..replica.entry import Envelope, encode
from ..replica.reducer import Step
from ..replica.rules import newest_rules
from ..replica.schema import NAME, Kind, suggestion
from ..replica.sharing_view import describe_reservation
from ..replica.spec import JOB
from ..replica.state import Job, Replica
from ..replica.view import describe_job
from ..scheduler.explain import Reasons
from ..scheduler.model import JobScheduler
from .errors import CommandRejected, UnknownJob
from .files import load
from .follower import Follower
from .identity import sender
from .times import WRITTEN_RESERVATION

T = TypeVar("T")

KAFKA_LEASE = 20_000
"""Long enough to outlast the failover of a broker."""
SQLITE_LEASE = 5_000
MAX_TIME_STEP = 600_000
_POLL_SECONDS = 0.5


def connect(log: Address | Log | None = None, *, timeout: float = 15.0) -> Client:
    """A client of the cluster on this log, by default the one that `PEERFOLD_LOG` names.

    A command whose outcome is still unknown after `timeout` seconds raises `OutcomeUnknown`.
    """
    if log is None and not (log := os.environ.get("PEERFOLD_LOG")):
        raise LogError("no log was given, and PEERFOLD_LOG is not set")
    opened = open_log(log) if isinstance(log, str | os.PathLike) else log
    try:
        return Client(opened, timeout)
    except BaseException:
        opened.close()
        raise


def default_lease(log: Log) -> int:
    return KAFKA_LEASE if "://" in log.address else SQLITE_LEASE


def initialise(log: Log, lease: int | None = None, job_scheduler: JobScheduler | None = None) -> bool:
    """Create a log and write its settings. Returns False, and changes nothing, if it has entries already."""
    log.create()
    refuse_if_unsafe(log)
    if log.bounds().stop:
        return False
    settings = Configure(
        rules=newest_rules(),
        job_scheduler=job_scheduler,
        lease=lease or default_lease(log),
        max_time_step=MAX_TIME_STEP,
    )
    Client(log).send(settings)
    return True


class Client:
    """Keeps a replica of its own. Use it from one thread at a time."""

    def __init__(self, log: Log, timeout: float = 15.0) -> None:
        self._log, self._timeout = log, timeout
        self._follower = Follower(log)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._log.close()

    def submit(self, job: Mapping[str, Any] | Address) -> dict[str, Any]:
        """Submit a job, given as a table or a file's path. Returns its `id` and its part of `status`."""
        spec, (user, groups) = _read(job, JOB), sender()
        replica = self.send(Submit(job=spec, user=user, groups=groups)).replica
        return _describe(replica, replica.jobs[spec.id])

    def kill(self, job: str) -> None:
        """End a job. Its workers stop soon after, each within the job's grace time."""
        self.send(Kill(job=NAME.read(job)))

    def configure(self, settings: Mapping[str, Any] | Address) -> None:
        """Change the settings that a table or a file names. `queues` replaces the whole tree."""
        self.send(_read(settings, CONFIGURE))

    def reserve(self, reservation: Mapping[str, Any] | Address, *, update: bool = False) -> dict[str, Any]:
        """Reserve capacity, or with `update` replace a reservation. Returns its `id` and its part of `status`."""
        spec = _read(reservation, WRITTEN_RESERVATION)
        return {
            "id": spec.id,
            **describe_reservation(self.send(Reserve(reservation=spec, update=update)).replica, spec.id),
        }

    def unreserve(self, reservation: str) -> None:
        self.send(Unreserve(reservation=NAME.read(reservation)))

    def upgrade(self, rules: int | None = None) -> int:
        """Move the log to a rules version, by default the newest that this release knows. Returns it."""
        rules = rules or newest_rules()
        if rules > newest_rules():
            raise CommandRejected(f"this release of peerfold knows rules versions up to {newest_rules()}")
        self.send(Upgrade(rules=rules))
        return rules

    def replica(self) -> Replica:
        """The replica at the log's present end."""
        return self._follower.catch_up()

    def status(self) -> dict[str, Any]:
        return self.replica().to_dict()

    def wait(self, job: str, timeout: float | None = None) -> dict[str, Any]:
        """Wait for a job to end, and return it as `submit` does. Raises `TimeoutError`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        replica = self.replica()
        while not (found := _find(replica, job)).state.has_ended:
            if deadline is not None and time.monotonic() >= deadline:
                described = _describe(replica, found)
                reason = f": {described['reason']}" if described["reason"] else ""
                raise TimeoutError(f"job {job} is still {found.state} after {timeout:g} s{reason}")
            for step in _poll(self._follower):
                if _find(step.replica, job).state.has_ended:
                    break
            replica = self._follower.replica
        return _describe(replica, found)

    def watch(self) -> Iterator[Step]:
        """The step of every entry from now on, without end."""
        follower = Follower(self._log, self.replica())  # its own, or other calls would take its steps
        return (step for _ in itertools.count() for step in _poll(follower))

    def send(self, command: Command) -> Step:
        """Append a command and fold up to it. It is sent again if need be, and takes effect at most once."""
        envelope = Envelope(uuid.uuid4().hex, self.replica().offset + 1)
        entry, deadline = encode(command, envelope), time.monotonic() + self._timeout
        sent, doubt = False, None
        while time.monotonic() < deadline:
            try:
                sent = sent or self._log.append([entry]) >= 0
            except Unavailable as error:
                if doubt is None and not isinstance(error, OutcomeUnknown):
                    raise
                doubt = error
            for step in _poll(self._follower):
                if step.id == envelope.id:
                    if step.rejected:
                        raise CommandRejected(step.rejected)
                    return step
        cause = doubt or f"no answer from {self._log.address}"
        raise OutcomeUnknown(f"the {command.name} may or may not take effect; see `peerfold status` ({cause})")


def _read(given: Mapping[str, Any] | Address, kind: Kind[T]) -> T:
    return kind.read(dict(given)) if isinstance(given, Mapping) else load(Path(given), kind)


def _poll(follower: Follower) -> Iterator[Step]:
    """Rides out an outage."""
    try:
        yield from follower.poll(_POLL_SECONDS)
    except Unavailable:
        time.sleep(_POLL_SECONDS)


def _find(replica: Replica, job: str) -> Job:
    found = replica.jobs.get(job)
    if found is None:
        raise UnknownJob(job, f"; {suggestion(job, replica.jobs)}" if replica.jobs else "")
    return found


def _describe(replica: Replica, job: Job) -> dict[str, Any]:
    return {"id": job.spec.id, **describe_job(replica, job, Reasons(replica.schedule))}
