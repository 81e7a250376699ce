"""Commands about jobs."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .history import present_replica, show
from .options import JsonOption, LogOption, parsed
from .terminal import say


def submit(
    file: Annotated[Path, typer.Argument(help="A job in TOML, YAML or JSON.")],
    log: LogOption,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for it to end; exit 0 only if it completes.")] = False,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Wait, but no longer than this.")] = None,
) -> None:
    """Submit a job."""
    from ..client.client import connect
    from ..client.files import load
    from ..replica.spec import JOB
    from ..replica.units import parse_duration

    limit = parsed("--timeout", parse_duration, timeout)
    spec = load(file, JOB)  # first, so that a mistake in it is reported even without a log
    with connect(log) as client:
        _report(job := client.submit(JOB.write(spec)))
        if wait or limit is not None:
            _report(job := client.wait(spec.id, None if limit is None else limit / 1000))
            raise typer.Exit(job["state"] != "completed")


def _report(job: dict[str, Any]) -> None:
    slots = sum(map(len, job["tasks"].values()))
    say(f"{job['id']} {job['state']}: {job['reason'] or f'{slots} slot' + 's' * (slots != 1)}")


def kill(job: Annotated[str, typer.Argument(help="The job's id.")], log: LogOption) -> None:
    """End a job and stop its workers."""
    from ..client.client import connect

    with connect(log) as client:
        client.kill(job)
    say(f"{job} killed")


def status(log: LogOption, as_json: JsonOption = False) -> None:
    """Show the nodes and jobs, and why a job waits."""
    show(present_replica(log), as_json)
