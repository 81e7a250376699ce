"""Commands that read a log from its start, and start nothing."""

import os
import sys
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from ..options import SOURCE, ArchiveOption, JsonOption
from ..reading import ProblemReporter
from ..show.terminal import print_json, say
from .what_if import what_if

LogArgument = Annotated[str | None, typer.Argument(metavar="LOG", help=f"{SOURCE} By default PEERFOLD_LOG.")]
SameLogOption = Annotated[str | None, typer.Option("--log", metavar="LOG", help="Another way to give LOG.")]


def _source(argument: str | None, option: str | None) -> str:
    if argument and option:
        raise typer.BadParameter("give the log once, as the argument or as --log")
    if not (source := argument or option or os.environ.get("PEERFOLD_LOG")):
        raise typer.BadParameter("give a log, or set PEERFOLD_LOG")
    return source


def replay(
    source: LogArgument = None,
    settings: Annotated[
        Path | None,
        typer.Option("--with", metavar="FILE", help="The same as `what-if --with FILE`."),
    ] = None,
    log: SameLogOption = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a whole log, and show the cluster at its end."""
    from ...client.history.replay import last_replica, replay
    from ..show.tables import print_status

    if settings is None:
        steps = ProblemReporter(thorough=True)(replay(_source(source, log), archive=archive))
        (print_json if as_json else print_status)(last_replica(steps).to_dict())
    else:
        what_if(_source(source, log), settings, archive=archive, as_json=as_json)


def verify(
    source: LogArgument = None, log: SameLogOption = None, archive: ArchiveOption = None, as_json: JsonOption = False
) -> None:
    """Replay a log, and check every invariant.

    It names the first offset that breaks one, or at which a node had another digest.
    """
    from ...client.history.replay import last_replica, replay

    replica = last_replica(ProblemReporter()(replay(_source(source, log), archive=archive, check=True)))
    if as_json:
        print_json({"offset": replica.offset, "digest": replica.digest})
    else:
        say(f"{replica.offset + 1} entries keep every invariant; digest {replica.digest}")


def export(
    source: LogArgument = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write to this file, which must not exist. By default standard output.",
        ),
    ] = None,
    log: SameLogOption = None,
    archive: ArchiveOption = None,
) -> None:
    """Write a log as JSON, one command a line."""
    from ...client.files.jsonl import to_line
    from ...client.history.replay import lines

    entries = lines(_source(source, log), archive)
    first = list(islice(entries, 1))  # so that a wrong address leaves no empty file
    with output.open("x", encoding="ascii") if output else nullcontext(sys.stdout) as file:
        file.writelines(to_line(entry) + "\n" for entry, _ in chain(first, entries))
