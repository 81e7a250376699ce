"""The `peerfold` command. Exit status: 0 done, 1 rejected or failed, 2 usage, 3 outcome unknown."""

import logging
import sys
from typing import Annotated

import typer

from . import audit, cluster, history, jobs, maintenance, node, servers, sharing, simulation, workers
from .terminal import complain, log_to_stderr

app = typer.Typer(
    help="A masterless cluster scheduler: every node folds one log into the same allocation.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    cluster.demo,
    cluster.init,
    node.node,
    jobs.submit,
    jobs.plan,
    workers.run,
    audit.status,
    audit.explain,
    workers.logs,
    jobs.scale,
    jobs.restart,
    jobs.rollback,
    jobs.kill,
    cluster.nodes,
    maintenance.cordon,
    maintenance.uncordon,
    maintenance.drain,
    maintenance.hold,
    maintenance.rebalance,
    sharing.configure,
    sharing.queues,
    sharing.reserve,
    sharing.reservations,
    sharing.unreserve,
    audit.who,
    audit.why,
    audit.events,
    audit.diff,
    history.replay,
    history.verify,
    history.export,
    servers.serve,
    servers.grpc,
    cluster.doctor,
    cluster.trim,
    cluster.upgrade,
    simulation.sim,
):
    # So that `diff -2h` is a moment, and no option.
    app.command(context_settings={"ignore_unknown_options": command is audit.diff})(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"peerfold {version('peerfold')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    log_to_stderr("peerfold: %(message)s", logging.WARNING)
    logging.getLogger("kafka").addHandler(logging.NullHandler())  # its failures reach us as errors


def main() -> None:
    try:
        app(prog_name="peerfold")
    except Exception as error:
        status = _exit_status(error)
        if status is None:
            raise
        complain(f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error)
        sys.exit(status)


def _exit_status(error: Exception) -> int | None:
    """None for a bug, which keeps its traceback."""
    from ..client.errors import CommandRejected, InvalidFile, NoOutput, UnknownJob
    from ..log.protocol import LogError, OutcomeUnknown
    from ..replica.invariants.checks import BrokenInvariant
    from ..replica.language.schema import Invalid
    from ..replica.rules import UnsupportedRules

    if isinstance(error, OutcomeUnknown | TimeoutError):
        return 3
    expected = (
        CommandRejected,
        InvalidFile,
        UnknownJob,
        NoOutput,
        LogError,
        BrokenInvariant,
        UnsupportedRules,
        Invalid,
        OSError,
    )
    return 1 if isinstance(error, expected) else None
