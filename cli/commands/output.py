"""Commands that show what workers print."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import LogOption, parse_slot
from ..sending import connect
from ..show.terminal import plain

if TYPE_CHECKING:
    from ...client.client import Client
    from ...replica.slot import Slot


def print_chunks(chunks: Iterable[bytes]) -> None:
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
            print_chunks(output.follow(path, lambda: has_left(client, wanted, node)))
        else:
            print_chunks(output.read(path))


def has_left(client: Client, slot: Slot, node: str) -> bool:
    """Whether the node neither runs the slot nor is going to."""
    replica = client.replica()
    job, holder = replica.jobs.get(slot.job), replica.claims.get(slot)
    if holder is not None and holder.node == node:
        return False
    peer = job.peer_of(replica.schedule, slot) if job and not job.has_finished(slot) else None
    return peer is None or peer.node != node
