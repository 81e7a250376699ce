"""Commands that set up and keep a cluster."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ..options import (
    ArchiveOption,
    DryRunOption,
    JsonOption,
    LogOption,
    ReasonOption,
    SinceOption,
    SourceOption,
    moment,
    parsed,
)
from ..reading import open_past
from ..sending import Table, answer, connect
from ..show.terminal import print_json, say

RulesOption = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="The rules version. By default the newest of this release.")
]


def demo(
    log: Annotated[
        str | None, typer.Option(metavar="LOG", help="A log that no cluster uses. By default a temporary one.")
    ] = None,
) -> None:
    """Run shards on three real nodes, and kill one."""
    from .demo import run_demo

    run_demo(log)


def init(
    log: LogOption,
    lease: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="How long a silent node keeps its slots. By default 20s on Kafka, and 5s on SQLite.",
        ),
    ] = None,
    job_scheduler: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="How jobs share peers: balanced (the default), greedy or percentage."),
    ] = None,
    rules: RulesOption = None,
) -> None:
    """Create the log of a new cluster."""
    from ...client import creation
    from ...replica.language.commands import LEASE
    from ...replica.language.schema import choice
    from ...scheduler.model.demand import JobScheduler

    parsed("--lease", LEASE, lease)
    parsed("--job-scheduler", choice(JobScheduler), job_scheduler)
    parsed("--rules", creation.KNOWN_RULES, rules)
    created = creation.init(log, lease=lease, job_scheduler=job_scheduler, rules=rules)
    say(f"created {log}" if created else f"{log} exists already, and its settings were left as they are")


def doctor(log: LogOption, as_json: JsonOption = False) -> None:
    """Check that a log is fit to run a cluster.

    That covers its settings, access to it, clock skew, the lease against the cluster's size, and whether
    priorities can defeat the queues' guarantees.
    """
    from ...client.doctor import Verdict, examine
    from ...log.address import open_log
    from ..show.grid import print_table

    with closing(open_log(log)) as opened:
        checks = list(examine(opened))
    if as_json:
        print_json({"checks": [check._asdict() for check in checks]})
    else:
        print_table(["CHECK", "RESULT", "DETAIL"], checks)
    raise typer.Exit(any(check.verdict is Verdict.FAILED for check in checks))


def trim(
    log: LogOption,
    archive: Annotated[
        Path,
        typer.Option(
            envvar="PEERFOLD_ARCHIVE", metavar="DIR", help="The archive's folder. Give the same one each time."
        ),
    ],
) -> None:
    """Move the log's old entries to an archive.

    Nothing is dropped until the archive and a snapshot have been read back and found to agree.
    """
    from ...client.history import trim as trimming
    from ...log.address import open_log

    with closing(open_log(log)) as opened:
        offsets = trimming.trim(opened, archive)
    say(f"archived offsets {offsets[0]} to {offsets[-1]} in {archive}" if offsets else "nothing new to archive")


def index(
    log: SourceOption,
    since: SinceOption = None,
    archive: ArchiveOption = None,
) -> None:
    """Build the index of history from the log.

    Nodes write it as they go, so this is for a log or archive that is older than its index, or whose index is damaged.
    """
    from ...client.history.reindex import build
    from ...scheduler.model.quantities import counted

    first = None if since is None else moment("--since", since)
    with open_past(log, archive) as past:
        offsets, written = build(past, first)
    outcome = f"{counted(written, 'block')} had to be written" if written else "it was right already"
    say(f"the index has offsets {offsets[0]} to {offsets[-1]}; {outcome}" if offsets else "there is nothing to index")


def upgrade(
    log: LogOption,
    rules: RulesOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Move the log to a newer rules version.

    Every node has to support it first.
    """

    def tell(found: Table) -> None:
        say(f"the log is now at rules version {found['rules']}")

    with connect(log, reason) as client:
        answer(client.upgrade(rules, dry_run=dry_run), tell, as_json, dry_run)
