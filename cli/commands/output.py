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
    """Into a pipe as it is. On a terminal it stays text, like all that comes from elsewhere."""
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    for chunk in chunks:
        if sys.stdout.isatty():
            lines = decoder.decode(chunk).replace("\r\n", "\n").expandtabs().split("\n")
            chunk = "\n".join(map(plain, lines)).encode()
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def logs(
    slot: Annotated[str, typer.Argument(metavar="JOB[/TASK[/SLOT]]")],
    log: LogOption,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing what comes.")] = False,
    previous: Annotated[bool, typer.Option("--previous", help="Of a slot's run before the latest.")] = False,
    tail: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Begin with only the last N lines of each slot.")
    ] = None,
    token: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Of the run with this token, if the output is shared.")
    ] = None,
    item: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Of this item of an array. Then name only JOB or JOB/TASK.")
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The node's, if it had its own and has left the cluster.")
    ] = None,
) -> None:
    """Print the output of a job's workers.

    If it is shared, any machine can read it. Otherwise it is kept on each worker's node, and this names that node.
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
