"""The command that compares a log with what other settings, nodes or rules would have done."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from ..options import MOMENT, ArchiveOption, JsonOption, SourceOption, count, moment, parsed
from ..reading import ProblemReporter
from ..show.terminal import complain, print_json, say

_REFUSALS_SHOWN = 10


def what_if(
    log: SourceOption,
    settings: Annotated[
        Path | None,
        typer.Option("--with", metavar="FILE", help="Use the settings in this file, written as for `configure`."),
    ] = None,
    rules: Annotated[int | None, typer.Option(metavar="N", min=1, help="Use this rules version throughout.")] = None,
    placement: Annotated[
        str | None,
        typer.Option(metavar="STRATEGY", help="Use this placement for every job, even one that names its own."),
    ] = None,
    add_node: Annotated[
        list[str] | None, typer.Option(metavar="NODE[=N]", help="Add a node like this one, or N of them. Repeatable.")
    ] = None,
    remove_node: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Leave this node out. Repeatable.")
    ] = None,
    start_over: Annotated[
        bool, typer.Option("--start-over", help="Assume that a job loses its work when it is preempted.")
    ] = False,
    since: Annotated[
        str | None, typer.Option(metavar="MOMENT", help=f"Make the change only from then on. {MOMENT}")
    ] = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare what other settings, nodes or rules would have done.

    Jobs arrive when they really did, and run for as long as they really did.
    """
    from attrs import evolve

    from ...client.files.specs import read_settings
    from ...client.history.moment import Moment, Past
    from ...client.history.what_if import compare
    from ...replica.language.commands import Configure
    from ...replica.language.schema import choice
    from ...scheduler.model.task import Placement

    if not (settings or rules or placement or add_node or remove_node):
        raise typer.BadParameter("say what is to differ: --with, --rules, --placement, --add-node or --remove-node")
    strategy, added = parsed("--placement", choice(Placement), placement), _counts(add_node or [])
    other_settings = evolve(read_settings(settings) if settings else Configure(), rules=rules)
    with Past(log, archive, ProblemReporter()) as past:
        if since is None and (earliest := past.earliest()):
            complain(f"the log has been trimmed; to begin before offset {earliest}, add --archive")
        start = past.before(Moment(offset=past.earliest()) if since is None else moment("--since", since))
        found = compare(
            past.after(start),
            other_settings,
            start=start,
            placement=strategy,
            add_nodes=added,
            remove_nodes=remove_node or (),
            start_over=start_over,
        )
    (print_json if as_json else _print_comparison)(found)


def _counts(given: list[str]) -> Counter[str]:
    counts = Counter[str]()
    for each in given:
        node, digits = each.rsplit("=", 1) if "=" in each else (each, "1")
        counts[node] += count("--add-node", digits)
    return counts


def _print_comparison(found: dict[str, Any]) -> None:
    from ...scheduler.model.quantities import counted
    from ..show.grid import print_table
    from ..show.tables import roughly

    actual, imagined = sides = found["actual"], found["what_if"]
    rows = [
        [f"{name} in use", *(f"{side['utilisation'].get(name, 0):.1%}" for side in sides)]
        for name in actual["utilisation"]
    ]
    for key in "jobs", "mean_wait", "longest_wait", "still_waiting", "workers_moved", "preemptions":
        show = roughly if key.endswith("_wait") else str
        rows.append([key.replace("_", " "), *(show(side[key]) for side in sides)])
    print_table(["", "ACTUAL", "WHAT IF"], rows)
    if imagined["overrun"]:
        say(f"the same work would have gone on for {roughly(imagined['overrun'])} after the end of the log")
    if imagined["still_waiting"] > actual["still_waiting"]:
        say("more jobs are left waiting than really were, so the waits would be longer than these")
    if unknown := found["unknown_run_times"]:
        say(f"the log does not show the whole run time of {counted(unknown, 'job')}")
    for each in found["refused"][:_REFUSALS_SHOWN]:
        say(f"the {each['command']} at offset {each['offset']} would have been refused: {each['why']}")
    if more := len(found["refused"][_REFUSALS_SHOWN:]):
        say(f"and so would {more} more")
    say(found["caveat"])
