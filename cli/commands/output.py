"""Commands that show what workers print."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ..options import LogOption, parse_slots
from ..show.terminal import plain


def print_chunks(chunks: Iterable[bytes]) -> None:
    """A pipe gets the bytes unchanged. On a terminal, control characters are escaped."""
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    for chunk in chunks:
        if sys.stdout.isatty():
            lines = decoder.decode(chunk).replace("\r\n", "\n").expandtabs().split("\n")
            chunk = "\n".join(map(plain, lines)).encode()
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def logs(
    slot: Annotated[str, typer.Argument(metavar="JOB[/TASK[/SLOT]]", help="A job, one of its tasks, or one slot.")],
    log: LogOption,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new output.")] = False,
    previous: Annotated[
        bool, typer.Option("--previous", help="Print the slot's run before the latest, such as one that crashed.")
    ] = False,
    tail: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Begin with only the last N lines of each slot.")
    ] = None,
    token: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Print the run with this token. The output must be shared.")
    ] = None,
    item: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Print this item of an array. Name only JOB or JOB/TASK.")
    ] = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The node's --data-dir. Needed only if the node has left the cluster."),
    ] = None,
) -> None:
    """Print the output of a job's workers.

    Shared output can be read from any machine. Other output is kept on each worker's node, and if that is another
    machine, this says which.
    """
    from ...client.connection import Connection
    from ...client.output import reading
    from ...client.output.request import Request
    from ...log.address import open_log

    job, task, number = parse_slots(slot)
    if item is not None and number is not None:
        raise typer.BadParameter(f"an item may run in any slot, so with --item name only the job, as in {job}")
    if previous and item is not None:
        raise typer.BadParameter("--item prints all of an item's runs so far, so leave out --previous")
    if previous and (number is None or token is not None):
        raise typer.BadParameter("it takes one slot, as in JOB/TASK/SLOT, and no --token", param_hint="--previous")
    request = Request(
        job=job,
        task=task,
        number=number,
        item=item,
        token=token,
        previous=previous,
        follow=follow,
        tail=tail,
        data_dir=data_dir,
    )
    with closing(open_log(log)) as opened:
        print_chunks(reading.read(Connection(opened), request))
