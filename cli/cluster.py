"""Commands that set up and keep a cluster."""

import logging
import socket
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from .history import present_replica
from .options import JsonOption, LogOption, parsed
from .terminal import complain, log_to_stderr, print_json, say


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
    from ..replica.commands import LEASE
    from ..replica.schema import choice
    from ..scheduler.model import JobScheduler

    settings = (
        parsed("--lease", LEASE.read, lease),
        parsed("--job-scheduler", choice(JobScheduler).read, job_scheduler),
    )
    with closing(open_log(log)) as opened:
        created = initialise(opened, *settings)
    say(f"created {log}" if created else f"{log} exists already, and its settings were left as they are")


def node(
    log: LogOption,
    name: Annotated[str | None, typer.Option(help="Unique in the cluster; by default the host's name.")] = None,
    peers: Annotated[int | None, typer.Option(help="The most workers to run; by default one a CPU.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="A tag that tasks can ask for. Repeatable.")] = None,
    resource: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=AMOUNT", help="Offer this, in place of any cpu, memory or gpu found. Repeatable."),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="Where other machines reach this one. Without it, streams use loopback."),
    ] = None,
    zone: Annotated[str | None, typer.Option(help="The node's failure domain.")] = None,
    lease: Annotated[str | None, typer.Option(metavar="TIME", help="By default the one that `init` set.")] = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each worker's output in a file here.")
    ] = None,
) -> None:
    """Join the cluster and run workers, until SIGTERM or Ctrl-C."""
    if sys.platform != "linux":
        complain("a node needs Linux")
        raise typer.Exit(1)
    from ..log.address import open_log
    from ..node import hardware
    from ..node.loop import run_node
    from ..replica.commands import Join
    from ..replica.schema import Invalid, record

    name = socket.gethostname() if name is None else name
    resources = hardware.detect()
    peers = hardware.default_peers(resources) if peers is None else peers
    for each in resource or ():
        key, equals, amount = each.partition("=")
        if not equals:
            raise typer.BadParameter(f"{each!r} is not of the form NAME=AMOUNT, as in gpu=8", param_hint="--resource")
        resources[key] = amount
    offer = {"node": name, "peers": peers, "tags": tag, "zone": zone, "resources": resources, "lease": lease}
    try:
        join = record(Join).read({**offer, "address": address or socket.gethostname()})
    except Invalid as invalid:
        field, *inside = map(str, invalid.path)
        option = {"node": "name", "tags": "tag", "resources": " ".join(["resource", *inside])}.get(field, field)
        raise typer.BadParameter(invalid.problem, param_hint=f"--{option}") from None
    log_to_stderr(f"%(asctime)s %(levelname)s {name.replace('%', '%%')}: %(message)s", logging.INFO)
    # The log is left open: a thread may be waiting on it, and the process is about to end.
    if not run_node(open_log(log, unfreezable=True), join, data_dir, advertise=bool(address)):
        complain("the workers have stopped, but the log could not be told; the others will evict this node")
        raise typer.Exit(3)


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
) -> None:
    """Move the log to a newer rules version, once every node supports it."""
    from ..client.client import connect

    with connect(log) as client:
        say(f"the log is now at rules version {client.upgrade(rules)}")
