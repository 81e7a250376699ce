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
    item: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Of this item of an array. Then name only JOB or JOB/TASK.")
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The node's, if it had its own and has left the cluster.")
    ] = None,
) -> None:
    """Print a worker's output.

    It is kept on the worker's node. On another machine, this names that node.
    """
    from ...client import item_output, output
    from ...client.errors import NoOutput
    from ...replica.slot import Slot

    if item is not None:
        if follow or previous:
            raise typer.BadParameter("--item prints all of an item's runs so far, so leave out --follow and --previous")
        _item_logs(slot, item, log, data_dir)
        return
    wanted = Slot(*parse_slot(slot))
    with connect(log) as client:
        job = (replica := client.replica()).jobs.get(wanted.job)
        array = job if job and wanted.task in job.arrays else None
        if array and previous:
            raise NoOutput(f"{wanted} has run many items; `peerfold logs {wanted.job} --item N` prints the runs of one")
        path, node = output.locate(replica, client.address, wanted, previous=previous, given=data_dir)
        if previous and not path.exists():
            raise NoOutput(f"node {node} has no earlier run of {wanted}")
        is_followed = follow and not previous
        chunks = output.follow(path, lambda: has_left(client, wanted, node)) if is_followed else output.read(path)
        print_chunks(item_output.with_items(chunks, array) if array else chunks)


def _item_logs(array: str, item: int, log: str, data_dir: Path | None) -> None:
    from ...client.item_output import read_item
    from ...client.lookup import find_job

    name, _, task = array.partition("/")
    if "/" in task:
        raise typer.BadParameter(f"an item may run in any slot, so with --item name only the job, as in {name}")
    with connect(log) as client:
        replica = client.replica()
        print_chunks([read_item(replica, client.address, find_job(replica, name), task or None, item, data_dir)])


def has_left(client: Client, slot: Slot, node: str) -> bool:
    """Whether the node neither runs the slot nor is going to."""
    replica = client.replica()
    job, holder = replica.jobs.get(slot.job), replica.claims.get(slot)
    if holder is not None and holder.node == node:
        return False
    peer = job.peer_of(replica.schedule, slot) if job and not job.has_finished(slot) else None
    return peer is None or peer.node != node
