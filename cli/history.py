"""Commands that read a log from its start, and start nothing."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import ArchiveOption, JsonOption, SourceArgument
from .progress import with_progress
from .terminal import complain, print_json, say

if TYPE_CHECKING:
    from ..replica.reducer import Step
    from ..replica.state import Replica

_REJECTIONS_SHOWN = 10


def replay(
    log: SourceArgument,
    settings: Annotated[
        Path | None,
        typer.Option("--with", metavar="FILE", help="Compare what these settings, as for configure, would have done."),
    ] = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fold a log from its first entry, and show where that leads."""
    from ..client import files, history, what_if
    from ..replica.language.commands import CONFIGURE
    from .sharing_tables import print_comparison

    steps = history.replay(log, archive=archive)
    if settings is None:
        show(last_replica(steps), as_json)
    else:
        found = what_if.compare(with_progress(steps), files.load(settings, CONFIGURE))
        (print_json if as_json else print_comparison)(found)


def verify(log: SourceArgument, archive: ArchiveOption = None) -> None:
    """Replay with every invariant checked, and name the first offset that breaks one."""
    from ..client import history

    replica = last_replica(history.verify(log, archive=archive))
    say(f"{replica.offset + 1} entries keep every invariant; digest {replica.digest}")


def export(
    log: SourceArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file.")] = None,
    archive: ArchiveOption = None,
) -> None:
    """Write a log as JSON, one command a line."""
    from ..client.history import lines
    from ..client.jsonl import to_line

    source = lines(log, archive)
    first = list(islice(source, 1))  # so that a wrong address leaves no empty file
    with output.open("x", encoding="ascii") if output else nullcontext(sys.stdout) as file:
        file.writelines(to_line(entry) + "\n" for entry, _ in chain(first, source))


def last_replica(steps: Iterable[Step]) -> Replica:
    """Reports rejections on the way, but for the stale requests that nodes make in the normal course."""
    from ..replica.language.commands import Evict
    from ..replica.state import Replica

    replica, rejections = Replica(), 0
    for step in with_progress(steps):
        replica = step.replica
        if step.fault:
            complain(f"offset {replica.offset}: scheduling failed on a bug: {step.fault}")
        if step.rejected and not getattr(step.command, "process", None) and not isinstance(step.command, Evict):
            rejections += 1
            if rejections <= _REJECTIONS_SHOWN:
                complain(f"offset {replica.offset} was rejected: {step.rejected}")
    if rejections > _REJECTIONS_SHOWN:
        complain(f"{rejections - _REJECTIONS_SHOWN} more entries were rejected")
    return replica


def present_replica(log: str) -> Replica:
    """By the shortest way: from the newest snapshot, where the log can have one."""
    from ..client import history
    from ..client.client import connect
    from ..log.address import is_export

    if is_export(log) or Path(log).is_dir():
        return last_replica(history.replay(log))
    with connect(log) as client:
        return client.replica()


def show(replica: Replica, as_json: bool) -> None:
    from .tables import print_status

    (print_json if as_json else print_status)(replica.to_dict())
