"""Commands that list jobs, and add up what they have used."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from ..options import (
    MOMENT,
    ArchiveOption,
    JsonOption,
    QueuesOption,
    SourceOption,
    StatesOption,
    UsersOption,
    moment,
    selection,
)
from ..reading import note_trimming, open_past
from ..show.terminal import print_json

UntilOption = Annotated[
    str | None, typer.Option(metavar="MOMENT", help="Where the period ends. By default the log's end.")
]


def usage(
    log: SourceOption,
    by: Annotated[Literal["user", "queue", "job"], typer.Option(help="What to give a row each.")] = "user",
    since: Annotated[str | None, typer.Option(metavar="MOMENT", help=f"{MOMENT} By default the log's start.")] = None,
    until: UntilOption = None,
    user: UsersOption = None,
    queue: QueuesOption = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
) -> None:
    """Add up resource-hours, waits and preemptions."""
    from ...client.history.usage import Grouping, usage_in
    from ..show.usage_tables import print_usage, print_usage_csv

    if as_json and as_csv:
        raise typer.BadParameter("give one of --json and --csv")
    first, last = None if since is None else moment("--since", since), moment("--until", until)
    wanted = selection(users=user, queues=queue)
    with open_past(log, archive) as past:
        if since is None:
            note_trimming(past)
        found = usage_in(past, Grouping(by), first, last, wanted)
    (print_json if as_json else print_usage_csv if as_csv else print_usage)(found)


def jobs(
    log: SourceOption,
    user: UsersOption = None,
    mine: Annotated[bool, typer.Option("--mine", help="Only those that you have submitted.")] = False,
    queue: QueuesOption = None,
    state: StatesOption = None,
    since: Annotated[
        str | None, typer.Option(metavar="MOMENT", help=f"Read the log for all that were live since then. {MOMENT}")
    ] = None,
    until: UntilOption = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
) -> None:
    """List jobs, with when they were submitted, started and ended."""
    from ...client.history.job_list import jobs_in, jobs_of
    from ..show.job_list import print_jobs

    if mine and user:
        raise typer.BadParameter("give one of --mine and --user")
    wanted = selection(users=user, queues=queue, states=state, mine=mine)
    first, last = moment("--since", since), moment("--until", until)
    with open_past(log, archive) as past:
        found = jobs_of(past.at(last), wanted) if since is None else jobs_in(past, first, last, wanted)
    print_json({"jobs": found}) if as_json else print_jobs(found)
