"""Commands about jobs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .commanding import operating, print_plan, stop_if_rehearsed
from .options import (
    DryRunOption,
    JobArgument,
    JsonOption,
    LogOption,
    ReasonOption,
    TimeoutOption,
    parse_slot,
    parse_task,
    seconds,
)
from .terminal import print_json, say

if TYPE_CHECKING:
    from ..client.client import Client

JobFile = Annotated[Path, typer.Argument(help="A job in TOML, YAML or JSON.")]
IfVersionOption = Annotated[
    int | None,
    typer.Option(min=0, metavar="REVISION", help="Only if the job is still at this revision; 0 if there is none."),
]
RolloutOption = Annotated[
    bool, typer.Option("--wait", help="Wait until every slot is ready; exit 1 if the rollout halts.")
]


def submit(
    file: JobFile,
    log: LogOption,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for it to end; exit 0 only if it completes.")] = False,
    wait_ready: Annotated[
        bool, typer.Option("--wait-ready", help="Wait until every slot is ready; exit 1 if the rollout halts.")
    ] = False,
    timeout: TimeoutOption = None,
    if_version: IfVersionOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Submit a job, or update the one with its id."""
    from ..client.files import load
    from ..replica.language.job_spec import JOB

    limit, spec = seconds(timeout), load(file, JOB)  # first, so that a mistake is reported even without a log
    with operating(log, reason) as client:
        earlier = client.replica().jobs.get(spec.id)
        stop_if_rehearsed(dry_run, job := client.submit(JOB.write(spec), if_version=if_version, dry_run=dry_run))
        updates = earlier is not None and not earlier.state.has_ended
        report(job, "" if not updates else "unchanged" if earlier and earlier.spec == spec else "updated")
        if wait_ready:
            _wait_ready(client, spec.id, limit)
        elif wait or limit is not None:
            report(job := client.wait(spec.id, limit))
            raise typer.Exit(job["state"] != "completed")


def plan(file: JobFile, log: LogOption, as_json: JsonOption = False) -> None:
    """Show what submitting a job would start, stop and leave waiting. Nothing is changed."""
    from ..client.files import load
    from ..replica.language.job_spec import JOB

    spec = load(file, JOB)
    with operating(log, None) as client:
        earlier = client.replica().jobs.get(spec.id)
        found = client.submit(JOB.write(spec), dry_run=True)
    found["revision"] = earlier.deployment.revision if earlier and not earlier.state.has_ended else 0
    if as_json:
        print_json(found)
    else:
        print_plan(found)
        say(f"to submit it only if nobody has changed the job since, add --if-version {found['revision']}")


def report(job: dict[str, Any], done: str = "") -> None:
    from ..scheduler.quantities import counted
    from .tables import job_note

    slots = counted(sum(map(len, job["tasks"].values())), "slot")
    detail = job["reason"] or "; ".join(filter(None, [slots, job_note(job)]))
    change = f"{done} at revision {job['revision']}, and " if done else ""
    say(f"{job['id']} {change}{job['state']}: {detail}")


def _wait_ready(client: Client, name: str, limit: float | None) -> None:
    report(job := client.wait_ready(name, limit))
    raise typer.Exit(job["state"] not in ("running", "completed") or job["rollout"] is not None)


def scale(
    task: Annotated[str, typer.Argument(metavar="JOB/TASK")],
    peers: Annotated[int, typer.Argument(min=1, help="Its new, fixed size.")],
    log: LogOption,
    wait: RolloutOption = False,
    timeout: TimeoutOption = None,
    if_version: IfVersionOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Change how many slots a task has, and leave the others alone."""
    (name, task), limit = parse_task(task), seconds(timeout)
    with operating(log, reason) as client:
        stop_if_rehearsed(dry_run, job := client.scale(name, task, peers, if_version=if_version, dry_run=dry_run))
        report(job, "scaled")
        if wait or limit is not None:
            _wait_ready(client, name, limit)


def rollback(
    job: JobArgument,
    log: LogOption,
    wait: RolloutOption = False,
    timeout: TimeoutOption = None,
    if_version: IfVersionOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Go back to what a job was before its last update."""
    limit = seconds(timeout)
    with operating(log, reason) as client:
        stop_if_rehearsed(dry_run, found := client.rollback(job, if_version=if_version, dry_run=dry_run))
        report(found, "rolled back")
        if wait or limit is not None:
            _wait_ready(client, job, limit)


def restart(
    target: Annotated[str, typer.Argument(metavar="JOB[/TASK/SLOT]")],
    log: LogOption,
    wait: RolloutOption = False,
    timeout: TimeoutOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Restart a job's workers a few at a time, or one slot's at once."""
    limit, (job, task, slot) = seconds(timeout), parse_slot(target) if "/" in target else (target, None, 0)
    with operating(log, reason) as client:
        stop_if_rehearsed(dry_run, client.restart(job, task, slot, dry_run=dry_run))
        say(f"{target} is restarting")
        if wait or limit is not None:
            _wait_ready(client, job, limit)


def kill(job: JobArgument, log: LogOption, reason: ReasonOption = None, dry_run: DryRunOption = False) -> None:
    """End a job and stop its workers."""
    with operating(log, reason) as client:
        stop_if_rehearsed(dry_run, client.kill(job, dry_run=dry_run))
    say(f"{job} killed")
