"""A program's handle on a cluster."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from weakref import WeakSet

from ..log.address import Address
from ..log.protocol import Log
from ..replica.budget import Budget
from ..replica.handlers.maintenance import why_unknown
from ..replica.job_state import Job, JobState
from ..replica.language import commands
from ..replica.language.commands import Operated
from ..replica.language.job_spec import OutputMode
from ..replica.language.schema import record
from ..replica.reducer import Step
from ..replica.revisions import Origin
from ..replica.rules import newest_rules
from ..replica.state import Replica
from ..replica.views.cluster import describe_settings
from ..replica.views.sharing import describe_reservation
from .connection import TIMEOUT, Connection, log_at
from .dry_run.rehearsal import Rehearsal, rehearse
from .endpoints import endpoints_of, follow_endpoints
from .errors import CommandRejected
from .files import spelling
from .files.specs import Written, read_reservation, read_settings
from .follower import Follower
from .identity import signed
from .lookup import about_job, about_node, about_revisions, about_slots, as_deployed, find_job
from .notes import crash_note
from .retrying import job_to_retry
from .submission import Submission, provide_for, read_submission, require_output_store
from .takeover import takeover
from .watching import GoesOn, Watch, steps_from

logger = logging.getLogger("peerfold")

T = TypeVar("T")
Table = dict[str, Any]


def connect(log: Address | Log | None = None, *, timeout: float = TIMEOUT, reason: str | None = None) -> Client:
    """A client of the cluster on this log, by default the one that `PEERFOLD_LOG` names.

    A command whose outcome is still unknown after `timeout` seconds raises `OutcomeUnknown`. The `reason` is
    recorded with each command.
    """
    opened = log_at(log)
    try:
        return Client(Connection(opened, timeout), reason)
    except BaseException:
        opened.close()
        raise


class Client:
    """Made by `connect`. It keeps a replica of its own, so use it from one thread at a time.

    With `dry_run`, a method changes nothing, and returns what would `start`, `stop`, `restart` and `wait` by the time
    that the cluster is at rest.
    """

    def __init__(self, connection: Connection, reason: str | None = None) -> None:
        self._connection, self.address = connection, connection.log.address
        self._watches = WeakSet[Watch[Any]]()
        self.reason = reason
        """Recorded with each command, beside who has sent it."""

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """This also ends its watches, from whichever thread it is called."""
        for watch in list(self._watches):
            watch.close()
        self._connection.log.close()

    # Jobs. Each of these returns the job's `id` and its part of `status`.

    def submit(self, job: Written | Submission, *, if_version: int | None = None, dry_run: bool = False) -> Table:
        """Submit or update a job, given as a table or a file's path. If its `code` is a folder, that is sent first."""
        submission = job if isinstance(job, Submission) else read_submission(job, self.address)
        if not dry_run:
            provide_for(submission, self._connection)
        return self._on_job(submission.spec.id, commands.Submit(job=submission.spec, if_version=if_version), dry_run)

    def scale(self, job: str, task: str, peers: int, *, if_version: int | None = None, dry_run: bool = False) -> Table:
        """Give a task a fixed size, and leave its other slots alone."""
        command = _command(commands.Scale, job=job, task=task, peers=peers, if_version=if_version)
        return self._on_job(command.job, command, dry_run)

    def rollback(
        self, job: str, *, to: int | None = None, if_version: int | None = None, dry_run: bool = False
    ) -> Table:
        """Go back to what a job was before its last update, or at the revision `to`."""
        command = _command(commands.Rollback, job=job, to=to, if_version=if_version)
        return self._on_job(command.job, command, dry_run)

    def promote(self, job: str, *, if_version: int | None = None, dry_run: bool = False) -> Table:
        """Let a rollout go on past its canaries."""
        command = _command(commands.Promote, job=job, if_version=if_version)
        return self._on_job(command.job, command, dry_run)

    def restart(self, job: str, task: str | None = None, slot: int | None = None, *, dry_run: bool = False) -> Table:
        """Restart a job's workers within its budget, or given a task and a slot, that one at once."""
        command = _command(commands.Restart, job=job, task=task, slot=slot)
        return self._on_job(command.job, command, dry_run)

    def kill(self, job: str, *, dry_run: bool = False) -> Table:
        """End a job. Its workers stop soon after, each within the job's grace time."""
        command = _command(commands.Kill, job=job)
        return self._on_job(command.job, command, dry_run)

    def retry(self, job: str, *, code: Address | None = None, dry_run: bool = False) -> Table:
        """Submit a job that has ended again, less the items that have succeeded. `code` is a folder with new code."""
        new_code = {} if code is None else {"code": os.fspath(code)}
        return self.submit(job_to_retry(self.replica(), job) | new_code, if_version=0, dry_run=dry_run)

    def wait(self, job: str, timeout: float | None = None) -> Table:
        """Wait for a job to end. Raises `TimeoutError`, as all waits do."""
        return self._wait(job, lambda _replica, _job: False, timeout)

    def wait_ready(self, job: str, timeout: float | None = None) -> Table:
        """Wait until all of a job's slots are ready at its latest revision, or its rollout can't go on, or it ends."""
        return self._wait(job, _is_settled, timeout)

    def _wait(self, job: str, condition: Callable[[Replica, Job], bool], timeout: float | None) -> Table:
        def is_over(replica: Replica) -> bool:
            return (found := find_job(replica, job)).state.has_ended or condition(replica, found)

        found = about_job(replica := self._connection.follow(is_over, timeout), job)
        if not is_over(replica):
            unready = found["unavailable"] and f"{found['unavailable']} of its slots are not ready"
            unplaced = found["unplaced"] and f"{len(found['unplaced'])} have no peer"
            why = "; ".join(filter(None, [found["reason"] or unready, unplaced, crash_note(job, found["crashing"])]))
            state = "not ready" if condition is _is_settled and found["state"] == "running" else found["state"]
            raise TimeoutError(f"job {job} is still {state} after {timeout:g} s" + (f": {why}" if why else ""))
        return found

    def slots(self, job: str) -> Table:
        """The job's part of `status`, and how each of its `slots` is doing."""
        return about_slots(self.replica(), job)

    # More about one job.

    def inspect(self, job: str, revision: int | None = None) -> Table:
        """The job as it is deployed, or as it was at a revision, in the form that `submit` takes."""
        return as_deployed(self.replica(), job, revision)

    def history(self, job: str) -> Table:
        """Its `id`, and the `revisions` that it keeps, oldest first."""
        return about_revisions(self.replica(), job)

    def endpoints(self, job: str, task: str | None = None) -> Table:
        """Each slot's node, token, readiness, address and ports, under the key `endpoints`."""
        return endpoints_of(self.replica(), job, task)

    def watch_endpoints(self, job: str, task: str | None = None, *, timeout: float | None = None) -> Watch[Table]:
        """The job's endpoints now, and again after every change. It ends as `watch` does."""
        replica = self.replica()
        return self._watch(lambda log, goes_on: follow_endpoints(Follower(log, replica), job, task, goes_on), timeout)

    # Nodes. All but the last of these return the node's `name`, `state`, `reason` and `cordoned_gpus`.

    def cordon(self, node: str, *, gpu: int | None = None, dry_run: bool = False) -> Table:
        """Put no new worker on a node, or only on the GPU with this number."""
        return self._on_node(_command(commands.Cordon, node=node, gpu=gpu), dry_run)

    def uncordon(self, node: str, *, gpu: int | None = None, dry_run: bool = False) -> Table:
        """Put a node back in service, or the GPU with this number."""
        return self._on_node(_command(commands.Uncordon, node=node, gpu=gpu), dry_run)

    def drain(self, node: str, *, dry_run: bool = False) -> Table:
        """Move all workers off a node, within their jobs' budgets."""
        return self._on_node(_command(commands.Drain, node=node), dry_run)

    def hold(self, node: str, duration: str = "5m", *, dry_run: bool = False) -> Table:
        """Keep a node's slots for it if it goes within this time."""
        return self._on_node(_command(commands.Hold, node=node, duration=duration), dry_run)

    def wait_drained(self, node: str, timeout: float | None = None) -> Table:
        """Wait until a node's drain has ended, or has been called off."""
        if problem := why_unknown(self.replica(), node):
            raise CommandRejected(problem)
        replica = self._connection.follow(lambda replica: node not in dict(replica.operations.drains), timeout)
        found = about_node(replica, node)
        if node in dict(replica.operations.drains):
            raise TimeoutError(f"node {node} is still draining after {timeout:g} s: {found['reason']}")
        return found

    def rebalance(self, job: str | None = None, *, dry_run: bool = False) -> Table:
        """Spread workers evenly again. Returns the `jobs` that have yet to move some."""
        command = _command(commands.Rebalance, job=job)
        return self._operate(command, dry_run, lambda replica: {"jobs": list(replica.operations.rebalancing)})

    # The cluster.

    def configure(self, settings: Written, *, dry_run: bool = False) -> Table:
        """Change the settings that a table or a file names, and return them all. `queues` replaces the whole tree."""
        if (command := read_settings(settings)).output is OutputMode.SHARED:
            require_output_store(self._connection.log)
        return self._operate(command, dry_run, describe_settings)

    def reserve(self, reservation: Written, *, update: bool = False, dry_run: bool = False) -> Table:
        """Reserve capacity, or with `update` replace a reservation. Returns its `id` and its part of `status`.

        A dry run returns that too, since planning stops no worker.
        """
        spec = read_reservation(reservation)
        command = signed(commands.Reserve(reservation=spec, update=update), self.reason)
        step = Rehearsal(self.replica()).send(command) if dry_run else self._connection.send(command)
        return {"id": spec.id, **describe_reservation(step.replica, spec.id)}

    def unreserve(self, reservation: str, *, dry_run: bool = False) -> Table:
        """Delete a reservation. Returns its `id`."""
        command = _command(commands.Unreserve, reservation=reservation)
        return self._operate(command, dry_run, lambda _: {"id": command.reservation})

    def upgrade(self, rules: int | None = None, *, dry_run: bool = False) -> Table:
        """Move the log to a rules version, by default the newest that this release knows. Returns it as `rules`."""
        command = _command(commands.Upgrade, rules=newest_rules() if rules is None else rules)
        if command.rules > newest_rules():
            raise CommandRejected(f"this release of peerfold knows rules versions up to {newest_rules()}")
        return self._operate(command, dry_run, lambda replica: {"rules": replica.settings.rules})

    def status(self) -> Table:
        """The whole cluster as plain data."""
        return self.replica().to_dict()

    def replica(self) -> Replica:
        """The replica at the log's present end."""
        return self._connection.replica()

    def watch(self, since: int | None = None, *, timeout: float | None = None) -> Watch[Step]:
        """The step of every entry from the offset `since`, or else from now on.

        To miss none after `status`, give one more than its `offset`. It ends after `timeout` seconds, or when it or
        this client is closed.
        """
        return self._watch(steps_from(since, self.replica()), timeout)

    def _watch(self, follow: Callable[[Log, GoesOn], Iterator[T]], timeout: float | None) -> Watch[T]:
        self._watches.add(watch := Watch(self._connection.log, follow, timeout))
        return watch

    def _on_job(self, job: str, command: Operated, dry_run: bool) -> Table:
        try:
            return self._operate(command, dry_run, lambda replica: about_job(replica, job))
        except CommandRejected:
            if not isinstance(command, commands.Submit):
                find_job(self.replica(), job)  # this raises the more specific `UnknownJob`, if that is the cause
            raise

    def _on_node(self, command: commands.AboutNode, dry_run: bool) -> Table:
        return self._operate(command, dry_run, lambda replica: about_node(replica, command.node))

    def _operate(self, command: Operated, dry_run: bool, answer: Callable[[Replica], Table]) -> Table:
        command = signed(command, self.reason)
        if dry_run:
            return rehearse(self.replica(), command)
        step = self._connection.send(command)
        if warning := takeover(step):
            logger.warning("warning: %s", warning)
        return answer(step.replica)


def _command(kind: type[T], **fields: object) -> T:
    return spelling.read(record(kind), fields)


def _is_settled(replica: Replica, job: Job) -> bool:
    if replica.has_work_left:  # it may yet gain slots
        return False
    if rollout := job.deployment.rollout:
        return rollout.halted is not None or rollout.awaits_promotion
    if job.state is not JobState.RUNNING:
        return job.state is JobState.SCHEDULED
    budget = Budget(replica, replica.schedule, job)
    # Unplaced shards may be why it was reverted, and are then not worth waiting for.
    return not (budget.unready() if job.revisions[-1].origin is Origin.AUTO_REVERT else budget.unavailable())
