"""Commands that take nodes out of service, and bring them back."""

from functools import partial
from typing import Annotated

import typer

from ..options import DryRunOption, JsonOption, LogOption, ReasonOption, TimeoutOption, milliseconds, seconds
from ..sending import Table, Wait, answer, connect, has_state
from ..show.terminal import say

NodeArgument = Annotated[str, typer.Argument(metavar="NODE", help="The node's name.")]
GpuOption = Annotated[int | None, typer.Option(metavar="N", min=0, help="Only this one of its GPUs, counted from 0.")]


def _report(node: Table) -> None:
    from ..show.tables import node_note

    say(f"{node['name']} is {node['state']}" + (f": {note}" if (note := node_note(node)) else ""))


def cordon(
    node: NodeArgument,
    log: LogOption,
    gpu: GpuOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Put no new worker on a node, or on one of its GPUs."""
    with connect(log, reason) as client:
        answer(client.cordon(node, gpu=gpu, dry_run=dry_run), _report, as_json, dry_run)


def uncordon(
    node: NodeArgument,
    log: LogOption,
    gpu: GpuOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Put a node back in service.

    That ends its cordon or drain, and lets the jobs that avoid it try it again. A GPU that was cordoned by
    itself comes back only with --gpu.
    """
    with connect(log, reason) as client:
        answer(client.uncordon(node, gpu=gpu, dry_run=dry_run), _report, as_json, dry_run)


def drain(
    node: NodeArgument,
    log: LogOption,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the node's last worker has stopped.")] = False,
    timeout: TimeoutOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Move all workers off a node, and leave it cordoned.

    No job has more slots down at a time than its max_unavailable.
    """
    limit = seconds(timeout, "--wait", wait)
    with connect(log, reason) as client:
        found = client.drain(node, dry_run=dry_run)
        drained = Wait(partial(client.wait_drained, node, limit), has_state("drained"))
        answer(found, _report, as_json, dry_run, drained if wait and found.get("state") == "draining" else None)


def hold(
    node: NodeArgument,
    log: LogOption,
    duration: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="How long to hold them, from now. 0s ends a hold.")
    ] = "5m",
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Keep a node's slots for it while it restarts.

    They don't run meanwhile.
    """
    milliseconds("--for", duration)
    with connect(log, reason) as client:
        answer(client.hold(node, duration, dry_run=dry_run), _report, as_json, dry_run)


def rebalance(
    log: LogOption,
    job: Annotated[str | None, typer.Argument(metavar="JOB", help="Only this job. By default every job.")] = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Spread workers evenly again, as after nodes have joined."""

    def tell(found: Table) -> None:
        say(f"rebalancing {', '.join(found['jobs'])}" if found["jobs"] else "no worker is left to move")

    with connect(log, reason) as client:
        answer(client.rebalance(job, dry_run=dry_run), tell, as_json, dry_run)
