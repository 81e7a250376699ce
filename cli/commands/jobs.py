"""Commands about jobs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import (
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
from ..sending import Table, Wait, answer, connect, has_state, print_plan, tell_of_code
from ..show.terminal import complain, print_json, say
from ..show.warnings import warn_of_job, warn_of_remapping

if TYPE_CHECKING:
    from ...client.client import Client

JobFile = Annotated[Path, typer.Argument(metavar="FILE", help="A job in TOML, YAML or JSON.")]
IfVersionOption = Annotated[
    int | None,
    typer.Option(
        min=0,
        metavar="REVISION",
        help="Only if the job is still at this revision. With 0, only if there is no such job.",
    ),
]
WaitOption = Annotated[
    bool, typer.Option("--wait", help="Wait for the job to end. Exit with status 0 only if it completes.")
]
WaitReadyOption = Annotated[
    bool,
    typer.Option(
        "--wait-ready", help="Wait until every slot is ready. Exit with status 1 if the rollout halts or is reverted."
    ),
]


def submit(
    file: JobFile,
    log: LogOption,
    wait: WaitOption = False,
    wait_ready: WaitReadyOption = False,
    timeout: TimeoutOption = None,
    if_version: IfVersionOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Submit a job, or update the one with its id."""
    from ...client.submission import read_submission

    if wait and wait_ready:
        raise typer.BadParameter("give one of --wait and --wait-ready")
    # First, so that a mistake is reported even without a log.
    limit, submission = seconds(timeout, "--wait or --wait-ready", wait or wait_ready), read_submission(file, log)
    spec = submission.spec
    if wait and spec.schedule:
        raise typer.BadParameter("a job with a schedule never completes; only its runs do", param_hint="--wait")
    with connect(log, reason) as client:
        earlier = (replica := client.replica()).jobs.get(spec.id)
        tell_of_code(submission, dry_run=dry_run)
        found = client.submit(submission, if_version=if_version, dry_run=dry_run)
        warn_of_job(replica, spec)
        if earlier is None or earlier.state.has_ended:
            tell = report
        else:
            warn_of_remapping(replica, client.replica(), spec.id)
            tell = _revised("unchanged" if earlier.deployment.revision == found.get("revision") else "updated")
        if wait_ready:
            waiting = _until_ready(client, spec.id, found, limit)
        else:
            waiting = _until_ended(client, spec.id, limit) if wait else None
        answer(found, tell, as_json, dry_run, waiting)


def plan(file: JobFile, log: LogOption, as_json: JsonOption = False) -> None:
    """Show what submitting a job would start and stop."""
    from ...client.submission import read_submission

    submission = read_submission(file, log)
    spec = submission.spec
    with connect(log) as client:
        earlier = (replica := client.replica()).jobs.get(spec.id)
        tell_of_code(submission, dry_run=True)
        found = client.submit(submission, dry_run=True)
    warn_of_job(replica, spec)
    found["revision"] = earlier.deployment.revision if earlier and not earlier.state.has_ended else 0
    if as_json:
        print_json(found)
    else:
        print_plan(found)
        say(f"to submit it only if nobody has changed the job since, add --if-version {found['revision']}")


def report(job: Table) -> None:
    from ..show.tables import job_summary

    say(job_summary(job))


def _after(news: Callable[[Table], str]) -> Callable[[Table], None]:
    """Returns a function that reports a job. Its first call begins with the `news` of what was done to the job."""
    untold = [news]

    def tell(job: Table) -> None:
        if untold:
            say(untold.pop()(job))
        report(job)

    return tell


def _revised(done: str) -> Callable[[Table], None]:
    return _after(lambda job: f"{job['id']} {done}, at revision {job['revision']}")


def _until_ended(client: Client, job: str, limit: float | None) -> Wait:
    return Wait(partial(client.wait, job, limit), has_state("completed"))


def _until_ready(client: Client, job: str, before: Table, limit: float | None) -> Wait:
    """`before` is the job as the command returned it, by which a later revert is told from an earlier one."""

    def is_ready(found: Table) -> bool:
        was_reverted = found["reverted"] and found["revision"] != before["revision"]
        has_halted = found["rollout"] and found["rollout"]["halted"]
        return found["state"] in ("running", "completed", "scheduled") and not (was_reverted or has_halted)

    return Wait(partial(client.wait_ready, job, limit), is_ready)


def scale(
    target: Annotated[
        str, typer.Argument(metavar="JOB[/TASK]", help="The task, as in crawl/fetch, or a job that has only one.")
    ],
    peers: Annotated[int, typer.Argument(min=1, metavar="PEERS", help="The task's new, fixed number of slots.")],
    log: LogOption,
    wait_ready: WaitReadyOption = False,
    timeout: TimeoutOption = None,
    if_version: IfVersionOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Change how many slots a task has."""
    from ...client.lookup import only_task

    job, task = parse_task(target) if "/" in target else (target, None)
    limit = seconds(timeout, "--wait-ready", wait_ready)
    with connect(log, reason) as client:
        before = client.replica()
        found = client.scale(job, task or only_task(before, job), peers, if_version=if_version, dry_run=dry_run)
        warn_of_remapping(before, client.replica(), job)
        wait = _until_ready(client, job, found, limit) if wait_ready else None
        answer(found, _revised("scaled"), as_json, dry_run, wait)


def rollback(
    job: JobArgument,
    log: LogOption,
    to: Annotated[
        int | None, typer.Option(min=0, metavar="REVISION", help="Go back to this revision, which `history` lists.")
    ] = None,
    wait_ready: WaitReadyOption = False,
    timeout: TimeoutOption = None,
    if_version: IfVersionOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Go back to what a job was before its last update."""
    limit = seconds(timeout, "--wait-ready", wait_ready)
    with connect(log, reason) as client:
        found = client.rollback(job, to=to, if_version=if_version, dry_run=dry_run)
        wait = _until_ready(client, job, found, limit) if wait_ready else None
        answer(found, _revised("rolled back"), as_json, dry_run, wait)


def promote(
    job: JobArgument,
    log: LogOption,
    wait_ready: WaitReadyOption = False,
    timeout: TimeoutOption = None,
    if_version: IfVersionOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Let a rollout go on past its canaries."""
    limit = seconds(timeout, "--wait-ready", wait_ready)
    with connect(log, reason) as client:
        found = client.promote(job, if_version=if_version, dry_run=dry_run)
        wait = _until_ready(client, job, found, limit) if wait_ready else None
        answer(found, _revised("promoted"), as_json, dry_run, wait)


def retry(
    job: JobArgument,
    log: LogOption,
    code: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Send this folder in place of the code that the job had.")
    ] = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a job again that has failed or was killed.

    Of an array, only the items that have not succeeded are run.
    """
    from ...client.retrying import failed_with

    limit = seconds(timeout, "--wait", wait)
    with connect(log, reason) as client:
        before = client.replica()
        found = client.retry(job, code=code, dry_run=dry_run)
        if code is None and before.jobs[job].spec.code:
            complain(f"{job} runs the code that it had before; --code DIR would send a new version")
        for other in failed_with(before, job):
            complain(f"{other} depends on {job} and has failed too; `peerfold retry {other}` has it wait again")
        answer(found, report, as_json, dry_run, _until_ended(client, job, limit) if wait else None)


def restart(
    target: Annotated[str, typer.Argument(metavar="JOB[/TASK/SLOT]", help="A job, or one of its slots.")],
    log: LogOption,
    wait_ready: WaitReadyOption = False,
    timeout: TimeoutOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Restart a job's workers in turn, or one slot's."""
    job, task, slot = parse_slot(target) if "/" in target else (target, None, None)
    limit = seconds(timeout, "--wait-ready", wait_ready)
    with connect(log, reason) as client:
        found = client.restart(job, task, slot, dry_run=dry_run)
        tell = _after(lambda _: f"{target} is restarting")
        answer(found, tell, as_json, dry_run, _until_ready(client, job, found, limit) if wait_ready else None)
