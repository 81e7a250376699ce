"""Commands that show one job: where its workers are, and what it is and has been."""

import json
from typing import Annotated

import typer

from ..options import ArchiveOption, AtOption, JobArgument, JsonOption, SourceOption, parse_task
from ..reading import replica_at
from ..sending import connect
from ..show.terminal import print_json


def endpoints(
    target: Annotated[str, typer.Argument(metavar="JOB[/TASK]", help="A job, or one of its tasks.")],
    log: SourceOption,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print them again whenever they change.")] = False,
    at: AtOption = None,
    archive: ArchiveOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON. With --follow, one object a line.")] = False,
) -> None:
    """Show each slot's address and ports, and whether it is ready."""
    from ...client.endpoints import endpoints_of
    from ..show.job_tables import print_endpoints

    job, task = parse_task(target) if "/" in target else (target, None)
    if not follow:
        (print_json if as_json else print_endpoints)(endpoints_of(replica_at(log, at, archive), job, task))
        return
    if at is not None:
        raise typer.BadParameter("it can't be given with --follow", param_hint="--at")
    with connect(log) as client:
        for found in client.watch_endpoints(job, task):
            if not as_json:
                print_endpoints(found)
            print(json.dumps(found) if as_json else "", flush=True)


def inspect(
    job: JobArgument,
    log: SourceOption,
    revision: Annotated[
        int | None, typer.Option(min=0, metavar="REVISION", help="Print this earlier revision, which `history` lists.")
    ] = None,
    at: AtOption = None,
    archive: ArchiveOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a job as it is deployed, as a file that submit takes."""
    from ...client.lookup import as_deployed
    from ..show.job_tables import print_job_file

    (print_json if as_json else print_job_file)(as_deployed(replica_at(log, at, archive), job, revision))


def history(
    job: JobArgument, log: SourceOption, at: AtOption = None, archive: ArchiveOption = None, as_json: JsonOption = False
) -> None:
    """List a job's revisions, and what each has changed."""
    from ...client.lookup import about_revisions
    from ..show.job_tables import print_revisions

    (print_json if as_json else print_revisions)(about_revisions(replica_at(log, at, archive), job))
