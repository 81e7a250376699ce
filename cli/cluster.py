"""Commands that set up and keep a cluster."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from .commanding import operating
from .history import present_replica
from .options import JsonOption, LogOption, ReasonOption, parsed
from .terminal import print_json, say


def demo(
    log: Annotated[
        str | None, typer.Option(metavar="LOG", help="A log that no cluster uses; by default a temporary one.")
    ] = None,
) -> None:
    """Run shards on three real nodes, kill one, and watch them move."""
    from .demo import run_demo

    run_demo(log)


def init(
    log: LogOption,
    lease: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="How long a silent node keeps its slots: 20s on Kafka, 5s on SQLite."),
    ] = None,
    job_scheduler: Annotated[
        str | None, typer.Option(metavar="NAME", help="balanced (the default), greedy or percentage.")
    ] = None,
) -> None:
    """Create a log that loses nothing."""
    from ..client.client import initialise
    from ..log.address import open_log
    from ..replica.language.commands import LEASE
    from ..replica.language.schema import choice
    from ..scheduler.model import JobScheduler

    settings = (
        parsed("--lease", LEASE.read, lease),
        parsed("--job-scheduler", choice(JobScheduler).read, job_scheduler),
    )
    with closing(open_log(log)) as opened:
        created = initialise(opened, *settings)
    say(f"created {log}" if created else f"{log} exists already, and its settings were left as they are")


def nodes(log: LogOption, as_json: JsonOption = False) -> None:
    """Show how much of each node's resources is requested, and the average."""
    from .tables import print_efficiency

    view = present_replica(log).to_dict()
    (print_json if as_json else print_efficiency)({key: view[key] for key in ("nodes", "efficiency")})


def doctor(log: LogOption) -> None:
    """Check the log's settings, access to it, clock skew, and the lease against the cluster's size."""
    from ..client.doctor import Verdict, examine
    from ..log.address import open_log
    from .tables import print_table

    with closing(open_log(log)) as opened:
        checks = list(examine(opened))
    print_table(["CHECK", "RESULT", "DETAIL"], checks)
    raise typer.Exit(any(check.verdict is Verdict.FAILED for check in checks))


def trim(
    log: LogOption,
    archive: Annotated[Path, typer.Option(envvar="PEERFOLD_ARCHIVE", metavar="DIR", help="The same folder each time.")],
) -> None:
    """Move the log's head to an archive, behind a verified snapshot."""
    from ..client import trim as trimming
    from ..log.address import open_log

    with closing(open_log(log)) as opened:
        offsets = trimming.trim(opened, archive)
    say(f"archived offsets {offsets[0]} to {offsets[-1]} in {archive}" if offsets else "nothing new to archive")


def upgrade(
    log: LogOption,
    rules: Annotated[int | None, typer.Option(min=1, help="By default the newest that this release knows.")] = None,
    reason: ReasonOption = None,
) -> None:
    """Move the log to a newer rules version, once every node supports it."""
    with operating(log, reason) as client:
        say(f"the log is now at rules version {client.upgrade(rules)}")
