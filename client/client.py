"""A program's handle on a cluster."""

from __future__ import annotations

import itertools
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from attrs import evolve

from ..log.address import Address, open_log, refuse_if_unsafe
from ..log.protocol import Log, LogError, OutcomeUnknown, Unavailable
from ..replica.budget import unavailable
from ..replica.language.commands import (
    CONFIGURE,
    Command,
    Configure,
    Cordon,
    Drain,
    Hold,
    Kill,
    Operated,
    Rebalance,
    Reserve,
    Restart,
    Rollback,
    Scale,
    Submit,
    Uncordon,
    Unreserve,
    Upgrade,
)
from ..replica.language.entry import Envelope, encode
from ..replica.language.job_spec import JOB
from ..replica.language.schema import NAME, Kind, record, suggestion
from ..replica.reducer import Step
from ..replica.rules import newest_rules
from ..replica.state import Job, JobState, Replica
from ..replica.views.cluster import describe_job
from ..replica.views.operations import describe_service
from ..replica.views.sharing import describe_reservation
from ..scheduler.explain import Reasons
from ..scheduler.model import JobScheduler
from .errors import CommandRejected, UnknownJob
from .files import load
from .follower import Follower
from .identity import sender
from .rehearsal import rehearse
from .times import WRITTEN_RESERVATION

T = TypeVar("T")
Table = dict[str, Any]

KAFKA_LEASE = 20_000
"""Long enough to outlast the failover of a broker."""
SQLITE_LEASE = 5_000
MAX_TIME_STEP = 600_000


def connect(log: Address | Log | None = None, *, timeout: float = 15.0, reason: str | None = None) -> Client:
    """A client of the cluster on this log, by default the one that `PEERFOLD_LOG` names.

    A command whose outcome is still unknown after `timeout` seconds raises `OutcomeUnknown`. The `reason` is
    recorded with each command.
    """
    if log is None and not (log := os.environ.get("PEERFOLD_LOG")):
        raise LogError("no log was given, and PEERFOLD_LOG is not set")
    opened = open_log(log) if isinstance(log, str | os.PathLike) else log
    try:
        return Client(opened, timeout, reason)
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
    """Keeps a replica of its own. Use it from one thread at a time.

    A method with `dry_run` then changes nothing, and returns what would `start`, `stop`, `restart` and `wait`.
    """

    def __init__(self, log: Log, timeout: float = 15.0, reason: str | None = None) -> None:
        self._log, self._timeout, self.address = log, timeout, log.address
        self.reason = reason
        """Recorded with each command, beside who has sent it."""
        self._follower = Follower(log)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._log.close()

    def submit(
        self, job: Mapping[str, Any] | Address, *, if_version: int | None = None, dry_run: bool = False
    ) -> Table:
        """Submit or update a job, given as a table or a file's path. Returns its `id` and its part of `status`."""
        spec = _read(job, JOB)
        return self._about_job(spec.id, Submit(job=spec, if_version=if_version), dry_run)

    def scale(self, job: str, task: str, peers: int, *, if_version: int | None = None, dry_run: bool = False) -> Table:
        return self._about_job(job, _command(Scale, job=job, task=task, peers=peers, if_version=if_version), dry_run)

    def rollback(self, job: str, *, if_version: int | None = None, dry_run: bool = False) -> Table:
        return self._about_job(job, _command(Rollback, job=job, if_version=if_version), dry_run)

    def restart(self, job: str, task: str | None = None, slot: int = 0, *, dry_run: bool = False) -> Table:
        """Restart a job's workers within its budget, or with a task, one slot's at once."""
        return self._about_job(job, _command(Restart, job=job, task=task, slot=slot), dry_run)

    def kill(self, job: str, *, dry_run: bool = False) -> Table:
        """End a job. Its workers stop soon after, each within the job's grace time."""
        return self._about_job(job, _command(Kill, job=job), dry_run)

    def cordon(self, node: str, *, dry_run: bool = False) -> Table:
        """Returns the node's `name`, `state` and the `reason` for that, as the next three do."""
        return self._about_node(node, _command(Cordon, node=node), dry_run)

    def uncordon(self, node: str, *, dry_run: bool = False) -> Table:
        return self._about_node(node, _command(Uncordon, node=node), dry_run)

    def drain(self, node: str, *, dry_run: bool = False) -> Table:
        return self._about_node(node, _command(Drain, node=node), dry_run)

    def hold(self, node: str, duration: str = "5m", *, dry_run: bool = False) -> Table:
        return self._about_node(node, _command(Hold, node=node, duration=duration), dry_run)

    def rebalance(self, job: str | None = None, *, dry_run: bool = False) -> Table:
        """Returns the `jobs` that have yet to move workers."""
        return self._operate(
            _command(Rebalance, job=job), dry_run, lambda replica: {"jobs": list(replica.operations.rebalancing)}
        )

    def _about_job(self, job: str, command: Operated, dry_run: bool) -> Table:
        return self._operate(command, dry_run, lambda replica: describe(replica, replica.jobs[job]))

    def _about_node(self, node: str, command: Operated, dry_run: bool) -> Table:
        return self._operate(command, dry_run, lambda replica: {"name": node, **describe_service(replica, node)})

    def _operate(self, command: Operated, dry_run: bool, answer: Callable[[Replica], Table]) -> Table:
        return rehearse(self.replica(), self._signed(command)) if dry_run else answer(self.send(command).replica)

    def _signed(self, command: Operated) -> Operated:
        (user, groups), reason = sender(), self.reason or command.reason
        return evolve(command, user=user, groups=groups, reason=_command(Operated, reason=reason or None).reason)

    def configure(self, settings: Mapping[str, Any] | Address) -> None:
        """Change the settings that a table or a file names. `queues` replaces the whole tree."""
        self.send(_read(settings, CONFIGURE))

    def reserve(self, reservation: Mapping[str, Any] | Address, *, update: bool = False) -> Table:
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

    def status(self) -> Table:
        return self.replica().to_dict()

    def wait(self, job: str, timeout: float | None = None) -> Table:
        """Wait for a job to end, and return it as `submit` does. Raises `TimeoutError`, as all waits do."""
        replica = self.wait_until(job, lambda _replica, _job: False, timeout)
        return describe(replica, replica.jobs[job])

    def wait_ready(self, job: str, timeout: float | None = None) -> Table:
        """Wait until all of a job's slots are ready at its latest revision, or its rollout halts, or it ends."""

        def is_settled(replica: Replica, found: Job) -> bool:
            if rollout := found.deployment.rollout:
                return rollout.halted is not None
            return found.state is JobState.RUNNING and not unavailable(replica, found)

        replica = self.wait_until(job, is_settled, timeout)
        return describe(replica, replica.jobs[job])

    def wait_until(self, job: str, condition: Callable[[Replica, Job], bool], timeout: float | None = None) -> Replica:
        """The first replica in which the condition holds, or the job has ended."""

        def is_over(replica: Replica) -> bool:
            return (found := find(replica, job)).state.has_ended or condition(replica, found)

        if not is_over(replica := self._follow(is_over, timeout)):
            found = describe(replica, replica.jobs[job])
            why = found["reason"] or (found["unavailable"] and f"{found['unavailable']} of its slots are not ready")
            raise TimeoutError(f"job {job} is still {found['state']} after {timeout:g} s" + (f": {why}" if why else ""))
        return replica

    def wait_drained(self, node: str, timeout: float | None = None) -> Table:
        """Wait until a node's drain has ended, or has been called off."""
        replica = self._follow(lambda replica: node not in dict(replica.operations.drains), timeout)
        found = {"name": node, **describe_service(replica, node)}
        if node in dict(replica.operations.drains):
            raise TimeoutError(f"node {node} is still draining after {timeout:g} s: {found['reason']}")
        return found

    def _follow(self, condition: Callable[[Replica], bool], timeout: float | None) -> Replica:
        deadline, replica = math.inf if timeout is None else time.monotonic() + timeout, self.replica()
        while not condition(replica) and time.monotonic() < deadline:
            any(condition(step.replica) for step in self._follower.poll_patiently())
            replica = self._follower.replica
        return replica

    def watch(self) -> Iterator[Step]:
        """The step of every entry from now on, without end."""
        follower = Follower(self._log, self.replica())  # its own, or other calls would take its steps
        return (step for _ in itertools.count() for step in follower.poll_patiently())

    def send(self, command: Command) -> Step:
        """Append a command and fold up to it. It is sent again if need be, and takes effect at most once."""
        command = self._signed(command) if isinstance(command, Operated) else command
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
            for step in self._follower.poll_patiently():
                if step.id == envelope.id:
                    if step.rejected:
                        raise CommandRejected(step.rejected)
                    return step
        cause = doubt or f"no answer from {self._log.address}"
        raise OutcomeUnknown(f"the {command.name} may or may not take effect; see `peerfold status` ({cause})")


def _command(kind: type[T], **fields: object) -> T:
    return record(kind).read(fields)


def _read(given: Mapping[str, Any] | Address, kind: Kind[T]) -> T:
    return kind.read(dict(given)) if isinstance(given, Mapping) else load(Path(given), kind)


def find(replica: Replica, job: str) -> Job:
    found = replica.jobs.get(job)
    if found is None:
        raise UnknownJob(job, f"; {suggestion(job, replica.jobs)}" if replica.jobs else "")
    return found


def describe(replica: Replica, job: Job) -> Table:
    return {"id": job.spec.id, **describe_job(replica, job, Reasons(replica.schedule))}
