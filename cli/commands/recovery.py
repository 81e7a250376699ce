"""Commands for after a restore of the log, and after a node's crash."""

from __future__ import annotations

import sys
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import ArchiveOption, LogOption, ReasonOption
from ..show.progress import with_progress
from ..show.terminal import complain, say

if TYPE_CHECKING:
    from ...client.recovery.recover import Survey

_NAMES_SHOWN = 10


def recover(
    log: LogOption,
    highest_token: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="The highest token that was handed out. By default it is read from the nodes' folders.",
        ),
    ] = None,
    data_dir: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR", exists=True, file_okay=False, help="A node's --data-dir, or a copy of it. Repeatable."
        ),
    ] = None,
    archive: ArchiveOption = None,
    reason: ReasonOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say how far the log had gone, and change nothing.")
    ] = False,
) -> None:
    """Go on from a log that was restored from a backup.

    It makes every later token higher than any that was handed out. Stop every node first.
    """
    from ...client.recovery.recover import recover, survey
    from ...log.address import open_log

    with closing(open_log(log)) as opened:
        found = survey(opened, data_dir or (), archive)
        say(f"the log ends at offset {found.replica.offset}, and had reached at least {found.reached}")
        if found.witnesses:
            say(f"read the bookmarks of {_some([each.node for each in found.witnesses])}")
        if dry_run:
            return
        if highest_token is None:
            highest_token = found.reached if found.is_certain else _ask_for_highest_token(found)
        [last] = deque(with_progress(recover(opened, found, highest_token, archive, reason)), maxlen=1)
    say(f"recovered: every later token is above {last.entry.offset}. Start the nodes again")
    if found.lost_jobs:
        say(f"the backup lacks the last submission of {_some(found.lost_jobs)}")


def _ask_for_highest_token(found: Survey) -> int:
    from ...replica.language.units import parse_count

    whose = f"the bookmark of {_some(found.unheard)}" if found.unheard else "the bookmark of a node that ran to the end"
    complain(f"without {whose}, there is no telling how high the tokens were")
    complain("see what `peerfold recover --dry-run` finds on each node's machine; the highest offset will do")
    if not sys.stdin.isatty():
        complain("nothing was changed: give that number as --highest-token, or the nodes' folders as --data-dir")
        raise typer.Exit(1)
    return parse_count(typer.prompt("The highest token"))


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def report_crash(
    data_dir: Annotated[Path, typer.Option(metavar="DIR", help="The node's --data-dir.")],
) -> None:
    """Tell the log that a node under systemd has died.

    It is for ExecStopPost, since systemd kills the warden that would do so. After a clean stop it does nothing.
    """
    from ...node.service import report_crashes

    for node in report_crashes(data_dir):
        say(f"told the log that node {node} and its workers are dead")
