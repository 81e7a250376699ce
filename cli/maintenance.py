"""Commands that take nodes out of service, and bring them back."""

from typing import Annotated

import typer

from .commanding import operating, stop_if_rehearsed
from .options import DryRunOption, LogOption, ReasonOption, TimeoutOption, seconds
from .terminal import say

NodeArgument = Annotated[str, typer.Argument(help="The node's name.")]


def _report(node: dict[str, str]) -> None:
    say(f"{node['name']} is {node['state']}" + (f": {node['reason']}" if node["reason"] else ""))


def cordon(node: NodeArgument, log: LogOption, reason: ReasonOption = None, dry_run: DryRunOption = False) -> None:
    """Put no new worker on a node. Those that it has stay."""
    with operating(log, reason) as client:
        stop_if_rehearsed(dry_run, found := client.cordon(node, dry_run=dry_run))
    _report(found)


def uncordon(node: NodeArgument, log: LogOption, reason: ReasonOption = None, dry_run: DryRunOption = False) -> None:
    """Put a node back in service: end its cordon or drain, and let jobs that avoid it try it again."""
    with operating(log, reason) as client:
        stop_if_rehearsed(dry_run, found := client.uncordon(node, dry_run=dry_run))
    _report(found)


def drain(
    node: NodeArgument,
    log: LogOption,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until its last worker has stopped.")] = False,
    timeout: TimeoutOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Move all workers off a node, within their jobs' budgets, and leave it cordoned."""
    limit = seconds(timeout)
    with operating(log, reason) as client:
        stop_if_rehearsed(dry_run, found := client.drain(node, dry_run=dry_run))
        _report(found)
        if found["state"] == "draining" and (wait or limit is not None):
            _report(found := client.wait_drained(node, limit))
            raise typer.Exit(found["state"] != "drained")


def hold(
    node: NodeArgument,
    log: LogOption,
    duration: Annotated[str, typer.Option("--for", metavar="TIME", help="From now; 0s ends a hold.")] = "5m",
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Keep a node's slots for it while it restarts. They don't run meanwhile."""
    seconds(duration, "--for")
    with operating(log, reason) as client:
        stop_if_rehearsed(dry_run, found := client.hold(node, duration, dry_run=dry_run))
    _report(found)


def rebalance(
    log: LogOption,
    job: Annotated[str | None, typer.Argument(help="By default every job.")] = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Spread workers evenly again, as after nodes have joined, within their jobs' budgets."""
    with operating(log, reason) as client:
        stop_if_rehearsed(dry_run, found := client.rebalance(job, dry_run=dry_run))
    say(f"rebalancing {', '.join(found['jobs'])}" if found["jobs"] else "no worker is left to move")
