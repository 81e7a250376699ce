"""Commands that show what workers print."""

from __future__ import annotations

import codecs
import math
import signal
import sys
import time
import uuid
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..options import LogOption, ReasonOption, pairs, parse_slot, seconds
from ..sending import connect
from ..show.terminal import complain, plain
from ..show.warnings import warn_of_unoffered

if TYPE_CHECKING:
    from ...client.client import Client
    from ...client.connection import Connection
    from ...replica.slot import Slot
    from ...replica.state import Replica

_TIMED_OUT = 124
"""As the `timeout` command exits. Any lower status could be the command's own."""


def _print(chunks: Iterable[bytes]) -> None:
    """Into a pipe as it is. On a terminal it stays text, like all that comes from elsewhere."""
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    for chunk in chunks:
        if sys.stdout.isatty():
            lines = decoder.decode(chunk).replace("\r\n", "\n").expandtabs().split("\n")
            chunk = "\n".join(map(plain, lines)).encode()
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def logs(
    slot: Annotated[str, typer.Argument(metavar="JOB/TASK/SLOT")],
    log: LogOption,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing what comes.")] = False,
    previous: Annotated[bool, typer.Option("--previous", help="Of the run before the latest.")] = False,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The node's, if it had its own and has left the cluster.")
    ] = None,
) -> None:
    """Print a worker's output.

    It is kept on the worker's node. On another machine, this names that node.
    """
    from ...client import output
    from ...client.errors import NoOutput
    from ...replica.slot import Slot

    wanted = Slot(*parse_slot(slot))
    with connect(log) as client:
        path, node = output.locate(client.replica(), client.address, wanted, previous=previous, given=data_dir)
        if previous and not path.exists():
            raise NoOutput(f"node {node} has no earlier run of {wanted}")
        if follow and not previous:
            _print(output.follow(path, lambda: _has_left(client, wanted, node)))
        else:
            _print(output.read(path))


def _has_left(client: Client, slot: Slot, node: str) -> bool:
    """Whether the node neither runs the slot nor is going to."""
    replica = client.replica()
    job, holder = replica.jobs.get(slot.job), replica.claims.get(slot)
    if holder is not None and holder.node == node:
        return False
    peer = job.peer_of(replica.schedule, slot) if job and not job.has_finished(slot) else None
    return peer is None or peer.node != node


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="With its arguments. No shell reads it.")],
    log: LogOption,
    name: Annotated[str | None, typer.Option("--id", metavar="JOB", help="By default a new one.")] = None,
    peers: Annotated[int, typer.Option(metavar="N", min=1, help="How many copies to run.")] = 1,
    resource: Annotated[list[str] | None, typer.Option(metavar="NAME=AMOUNT", help="For each. Repeatable.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="TAG", help="That its node must have. Repeatable.")] = None,
    node: Annotated[str | None, typer.Option(metavar="NODE", help="Run it on this one.")] = None,
    queue: Annotated[str | None, typer.Option(metavar="QUEUE", help="By default root.default.")] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Repeatable.")] = None,
    secret: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeatable.")] = None,
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="On its node.")] = None,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Then kill it, and exit with 124.")] = None,
    reason: ReasonOption = None,
) -> None:
    """Run a command once, and exit with its status.

    Ctrl-C or the timeout kills it.
    """
    from ...client.client import Client
    from ...client.connection import Connection
    from ...client.errors import CommandRejected
    from ...log.address import open_log

    name, limit = name or f"run-{uuid.uuid4().hex[:8]}", seconds(timeout)
    task = {
        "name": "main",
        "command": command,
        "peers": peers,
        "tags": tag,
        "node": node,
        "cwd": cwd,
        "secrets": secret,
    }
    task |= {"resources": pairs("--resource", resource), "env": pairs("--env", env)}
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    with closing(open_log(log)) as opened:
        client, since = Client(connection := Connection(opened), reason), time.time()
        job = client.submit({"id": name, "queue": queue, "max_restarts": 0, "tasks": [task]}, if_version=0)
        warn_of_unoffered(replica := client.replica(), [replica.jobs[name].spec.tasks[0].resources])
        try:
            job = _attend(client, connection, job, since, math.inf if limit is None else time.monotonic() + limit)
        except (KeyboardInterrupt, TimeoutError, BrokenPipeError) as error:
            with suppress(CommandRejected):
                client.kill(name)
            if isinstance(error, TimeoutError):
                complain(f"{name} had not ended after {timeout}, and has been killed")
                raise typer.Exit(_TIMED_OUT) from None
            complain(f"{name} has been killed")
            raise
    if job["state"] != "completed":
        failed = next((each for each in job["exits"] if each["status"]), {"slot": 0, "status": 1})
        hint = f"; see `peerfold logs {name}/main/{failed['slot']}`" if failed["slot"] else ""
        complain(f"{name} {job['state']}: {job['reason']}{hint}")
        raise typer.Exit(failed["status"] if failed["status"] > 0 else 128 - failed["status"])


def _attend(
    client: Client, connection: Connection, job: dict[str, Any], since: float, deadline: float
) -> dict[str, Any]:
    """Wait for its end, and meanwhile print the output of its first slot if that is on this machine."""
    from ...client import output
    from ...client.errors import NoOutput
    from ...replica.slot import Slot

    def left() -> float:
        return max(0, deadline - time.monotonic())

    def has_begun(replica: Replica) -> bool:
        found = replica.jobs[slot.job]
        return slot in replica.claims or slot in found.last_runs or found.state.has_ended

    slot = Slot(job["id"], "main", 0)
    if job["state"] == "waiting":
        complain(f"{slot.job} is waiting: {job['reason']}")
    replica = connection.follow(has_begun, left())
    try:
        path, node = output.locate(replica, client.address, slot, previous=False)
        _print(output.follow(path, lambda: not left() or _has_left(client, slot, node), since))
    except NoOutput as elsewhere:
        if left():
            complain(elsewhere)
    return client.wait(slot.job, left())
