"""Commands that list jobs, and add up what they have used."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from ..options import (
    MOMENT,
    ArchiveOption,
    JsonOption,
    QueuesOption,
    SinceOption,
    SourceOption,
    StatesOption,
    UntilOption,
    UsersOption,
    moment,
    selection,
)
from ..reading import note_trimming, open_past
from ..show.terminal import print_json


def usage(
    log: SourceOption,
    by: Annotated[Literal["user", "queue", "job"], typer.Option(help="Show one row for each of these.")] = "user",
    since: SinceOption = None,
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
    if as_json:
        print_json(found)
    elif as_csv:
        print_usage_csv(found)
    else:
        print_usage(found)


def jobs(
    log: SourceOption,
    user: UsersOption = None,
    mine: Annotated[bool, typer.Option("--mine", help="Only the jobs that you have submitted.")] = False,
    queue: QueuesOption = None,
    state: StatesOption = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="MOMENT", help=f"List every job that was live at any time since then. {MOMENT}"),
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
