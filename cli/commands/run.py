"""The command that runs a program without a job file."""

from __future__ import annotations

import sys
import time
import uuid
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..options import LogOption, ReasonOption, listed, pairs, seconds
from ..sending import Table, tell_of_code
from ..show.terminal import complain, say
from ..show.warnings import warn_of_job

if TYPE_CHECKING:
    from ...client.submission import Submission

_OPTIONS = {
    "tags": "--tag",
    "resources": "--resource",
    "secrets": "--secret",
    "max_peers": "--peers",
    "command": "COMMAND",
}
"""The option for each field of a job, where their names differ."""


def _text(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning)


def _number(least: int, meaning: str) -> Any:
    return typer.Option(metavar="N", min=least, help=meaning)


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="The program and its arguments. No shell reads them.")
    ],
    log: LogOption,
    name: Annotated[
        str | None, typer.Option("--id", metavar="JOB", help="The job's id. By default a new one is made up.")
    ] = None,
    peers: Annotated[int | None, _number(1, "How many copies to run, or with --items the most at once.")] = None,
    items: Annotated[int | None, _number(1, "Run it for each item from 0 to N-1, which is in PEERFOLD_ITEM.")] = None,
    only_items: Annotated[str | None, _text("ITEMS", "Only these of the items, as in 3,17-20.")] = None,
    distributed: Annotated[bool, typer.Option("--distributed", help="Set RANK, MASTER_ADDR and the like.")] = False,
    max_restarts: Annotated[
        int, _number(0, "How often to restart it after a crash. With --items, that is for each item.")
    ] = 0,
    resource: Annotated[
        list[str] | None, _text("NAME=AMOUNT", "What each copy needs, as in gpu=1. Repeatable.")
    ] = None,
    tag: Annotated[list[str] | None, _text("TAG", "A tag that its node must have. Repeatable.")] = None,
    node: Annotated[str | None, _text("NODE", "Run it on this node.")] = None,
    placement: Annotated[str | None, _text("STRATEGY", "How to choose nodes, such as spread or tightly-pack.")] = None,
    queue: Annotated[
        str | None,
        typer.Option(envvar="PEERFOLD_QUEUE", metavar="QUEUE", help="The queue to submit it to, or else root.default."),
    ] = None,
    priority: Annotated[
        int | None, typer.Option(metavar="N", help="A job of higher priority starts first. By default 0.")
    ] = None,
    time_limit: Annotated[str | None, _text("DURATION", "How long the job may run.")] = None,
    depends_on: Annotated[list[str] | None, _text("JOB", "Start only once this job has completed. Repeatable.")] = None,
    env: Annotated[list[str] | None, _text("NAME=VALUE", "Set a variable in its environment. Repeatable.")] = None,
    secret: Annotated[
        list[str] | None, _text("NAME", "Pass it this secret of the node, as a variable. Repeatable.")
    ] = None,
    code: Annotated[str | None, _text("DIR", "Send this folder, and run the command in it.")] = None,
    output: Annotated[
        str | None, _text("MODE", "local, or shared to read it from any machine. By default shared with --code.")
    ] = None,
    cwd: Annotated[str | None, _text("DIR", "The folder to run it in: on its node, or within --code.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id, and leave it to run.")] = False,
    timeout: Annotated[str | None, _text("DURATION", "Kill the job after this long, and exit with status 124.")] = None,
    reason: ReasonOption = None,
) -> None:
    """Run a command once, or for each of many items.

    It exits with the command's status, or with 1 if an item has failed. Ctrl-C or the timeout kills the job.
    """
    from attrs import evolve

    from ...client.client import Client
    from ...client.connection import Connection
    from ...client.notes import start_note
    from ...log.address import open_log
    from ...replica.language.job_spec import OutputMode
    from .attending import attend, killing_if_interrupted

    if detach and timeout is not None:
        raise typer.BadParameter("it can't be given with --detach; use --time-limit", param_hint="--timeout")
    if only_items is not None and items is None:
        raise typer.BadParameter("it needs --items", param_hint="--only-items")
    name, limit = name or f"run-{uuid.uuid4().hex[:8]}", seconds(timeout)
    task = {
        "name": "main",
        "command": command,
        "peers": None if items else peers or 1,
        "max_peers": peers if items else None,
        "items": items,
        "only_items": only_items,
        "distributed": distributed,
        "resources": pairs("--resource", resource),
        "tags": tag,
        "node": node,
        "env": pairs("--env", env),
        "secrets": secret,
        "cwd": cwd,
    }
    job = {
        "id": name,
        "tasks": [task],
        "max_restarts": max_restarts,
        "placement": placement,
        "queue": queue,
        "priority": priority,
        "time_limit": time_limit,
        "depends_on": listed(depends_on),
        "code": code,
        "output": output,
    }
    submission = _checked(job, log)
    with closing(open_log(log)) as opened:
        client, since = Client(connection := Connection(opened), reason), time.time()
        before = client.replica()
        if code and output is None and before.settings.output is None:
            # Whoever sends code is likely to be on another machine.
            submission = submission._replace(spec=evolve(submission.spec, output=OutputMode.SHARED))
        tell_of_code(submission, dry_run=False)
        with killing_if_interrupted(client, submission.spec, before.offset, limit):
            found = client.submit(submission, if_version=0)
            warn_of_job(before, submission.spec)
            if found["state"] == "waiting":
                estimate = start_note(client.slots(name))
                complain(f"{name} is waiting{estimate and f', {estimate}'}: {found['reason']}")
            elif sys.stderr.isatty() and not detach:
                complain(f"submitted as {name}")
            if detach and found["state"] != "failed":
                say(name)
                return
            attend(client, connection, client.replica().jobs[name].spec, since, limit)


def _checked(job: Table, log: str) -> Submission:
    """Read the job. An error names the option that was typed, and not the job's field."""
    from ...client.submission import read_submission
    from ...replica.language.schema import Invalid

    try:
        return read_submission(job, log)
    except Invalid as invalid:
        fields = [each for each in invalid.path if isinstance(each, str) and each != "tasks"]
        if not fields:
            raise
        option = _OPTIONS.get(fields[0], f"--{fields[0].replace('_', '-')}")
        raise Invalid(f"{' '.join([option, *fields[1:]])}: {invalid.problem}") from None
