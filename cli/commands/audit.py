"""Commands that answer from a log who ran what, and why. They start nothing and write nothing."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from ..options import (
    MOMENT,
    ArchiveOption,
    AtOption,
    JobArgument,
    JsonOption,
    SinceOption,
    SourceOption,
    UntilOption,
    moment,
    parse_slot,
)
from ..reading import note_trimming, open_past
from ..show.progress import with_progress
from ..show.terminal import complain, print_json, say

_DOUBTS = {"unconfirmed": "this is as of its node's latest heartbeat", "unknown": "whether its worker ran is unknown"}


def explain(
    job: JobArgument, log: SourceOption, at: AtOption = None, archive: ArchiveOption = None, as_json: JsonOption = False
) -> None:
    """Say why a job waits, or why it is no larger.

    For a job that waits, it also tries what would let it start.
    """
    from ...client.dry_run.remedies import remedies
    from ...client.lookup import about_prospects
    from ...client.notes import details
    from ...replica.rules import reasons_of
    from .jobs import report

    with open_past(log, archive, reads_events=False) as past:
        replica = past.at(moment("--at", at))
        found = about_prospects(replica, job, past.time_at)
    waits_for_room = replica.jobs[job].waits_for_room
    found["would_start_if"] = list(remedies(replica, job)) if waits_for_room else []
    found["not_larger"] = reasons_of(replica).why_not_larger(job) if found["state"] == "running" else {}
    if as_json:
        print_json(found)
        return
    report(found)
    for line in details(found):
        say(f"  {line}")
    for other in found["waits_for"]:
        say(f"  {other} is {replica.jobs[other].state if other in replica.jobs else 'over'}")
    for task, reason in found["not_larger"].items():
        say(f"  {task} {reason}")
    for remedy in found["would_start_if"]:
        say(f"  it would start if {remedy}")
    if waits_for_room and not replica.members:
        say("  the cluster has no nodes")
    elif waits_for_room and not found["would_start_if"]:
        say("  neither more nodes like the present ones nor the end of one of the largest jobs would let it start")
    for node in sorted({each["peer"].rpartition("/")[0] for slots in found["tasks"].values() for each in slots}):
        if node not in replica.members:
            say(f"  its slots on {node} are held for that node, which is absent")


def who(
    slot: Annotated[str, typer.Argument(metavar="JOB/TASK/SLOT", help="The slot, as in crawl/fetch/3.")],
    log: SourceOption,
    at: AtOption = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
) -> None:
    """Name the node and token that held a slot."""
    from ...client.history import audit
    from ...replica.slot import Slot
    from ...scheduler.model.quantities import format_time

    with open_past(log, archive) as past:
        found = audit.who(past, Slot(*parse_slot(slot)), moment("--at", at))
    if as_json:
        print_json(found)
        return
    claim = found["claim"]
    say(f"{slot} at {format_time(found['time'])}, offset {found['offset']}")
    say(f"  allocated to {found['allocated'] or 'no peer'}")
    if claim:
        say(f"  claimed by {claim['node']} with token {claim['token']}, {'ready' if claim['ready'] else 'not ready'}")
    else:
        say("  claimed by no node")
    if found["doubt"]:
        say(f"  {_DOUBTS[found['certainty']]}: {found['doubt']}")


def why(
    target: Annotated[str, typer.Argument(metavar="JOB[/TASK/SLOT]", help="A job, or one of its slots.")],
    log: SourceOption,
    since: Annotated[
        str | None, typer.Option(metavar="MOMENT", help=f"Begin then, and not at the job's submission. {MOMENT}")
    ] = None,
    until: UntilOption = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tell a job's or a slot's history.

    It lists each change since the job was submitted, with the entry that caused it, its sender, and the rule applied.
    """
    from ...client.history import audit
    from ...replica.slot import Slot

    slot = Slot(*parse_slot(target)) if "/" in target else None
    first = None if since is None else moment("--since", since)
    with open_past(log, archive) as past:
        if since is None:
            note_trimming(past)
        found = audit.why(past, slot.job if slot else target, slot, first, moment("--until", until))
    if as_json:
        print_json({"events": found})
        return
    for each in found:
        _print_event(each)


def events(
    log: SourceOption,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing new entries. Without --since, begin now.")
    ] = False,
    since: SinceOption = None,
    until: UntilOption = None,
    job: Annotated[str | None, typer.Option(metavar="JOB", help="Only entries about this job.")] = None,
    node: Annotated[str | None, typer.Option(metavar="NODE", help="Only entries about this node.")] = None,
    command: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Only entries of this command, such as submit.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="USER", help="Only entries that this user has sent.")] = None,
    rejected: Annotated[bool, typer.Option("--rejected", help="Only entries that were rejected.")] = False,
    heartbeats: Annotated[bool, typer.Option("--heartbeats", help="List heartbeats too.")] = False,
    archive: ArchiveOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, one event a line.")] = False,
) -> None:
    """List the log's entries, and what each has changed."""
    from ...client.history import audit
    from ...client.history.moment import Moment, Past
    from ...replica.language.schema import suggestion
    from ...replica.rules import COMMANDS
    from ...replica.views.events import Filter

    if command is not None and (command := command.lower()) not in COMMANDS:
        raise typer.BadParameter(
            f"there is no command {command}; {suggestion(command, COMMANDS)}", param_hint="--command"
        )
    if follow and until is not None:
        raise typer.BadParameter("it can't be given with --follow", param_hint="--until")
    wanted = Filter(job=job, node=node, command=command, user=user, rejected=rejected, heartbeats=heartbeats)
    start, matches = moment("--since", since), 0
    with Past(log, archive, iter if follow else with_progress) as past:
        if since is None and not follow:
            start = Moment(note_trimming(past))
        last = moment("--until", until)
        found = audit.follow_events(past, wanted, start) if follow else audit.events(past, wanted, start, last)
        for event in found:
            matches += 1
            if as_json:
                print(json.dumps(event), flush=True)
            else:
                _print_event(event)
    if not matches:
        complain("no entry matches")


def _print_event(event: dict[str, Any]) -> None:
    from ...scheduler.model.quantities import format_time

    what = " ".join(filter(None, [event["command"] or "no command", event["job"], event["node"]]))
    sender = (f" by {event['user']}" if event["user"] else "") + (f" ({event['reason']})" if event["reason"] else "")
    say(f"{format_time(event['time'])}  {event['offset']}  {what}{sender}")
    if event["rejected"]:
        say(f"    rejected: {event['rejected']}")
    elif event["bug"]:
        say(f"    met a bug: {event['bug']}")
    for change in event["changes"]:
        say(f"    {change['text']}")


def diff(
    earlier: Annotated[str, typer.Argument(metavar="A", help=f"The earlier moment. {MOMENT}")],
    log: SourceOption,
    later: Annotated[
        str | None, typer.Argument(metavar="B", help="The later moment. By default the log's end.")
    ] = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what differs between two moments."""
    from ...client.history import audit
    from ...scheduler.model.quantities import format_time
    from ..show.grid import print_table

    def cell(state: dict[str, Any] | None) -> str:
        return ", ".join(f"{key} {value}" for key, value in state.items() if value is not None) if state else "-"

    with open_past(log, archive) as past:
        found = audit.diff(past.at(moment("A", earlier)), past.at(moment("B", later)))
    if as_json:
        print_json(found)
        return
    say(" ".join(f"{end} offset {found[end]['offset']} ({format_time(found[end]['time'])})" for end in ("from", "to")))
    rows = [
        (kind, name, cell(change["from"]), cell(change["to"]))
        for kind in ("node", "job", "slot")
        for name, change in found[f"{kind}s"].items()
    ]
    print_table(["", "NAME", "FROM", "TO"], rows) if rows else say("no node, job or slot differs")
