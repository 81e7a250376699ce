"""The `peerfold` command."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..errors import Error
from ..log.protocol import OutcomeUnknown
from .commands import (
    accounting,
    audit,
    cluster,
    history,
    jobs,
    killing,
    maintenance,
    node,
    output,
    recovery,
    run,
    servers,
    services,
    sharing,
    simulation,
    status,
    what_if,
)
from .show.terminal import complain, log_to_stderr

_SECTIONS: dict[str, list[Callable[..., None]]] = {
    "Start": [cluster.demo, cluster.init, node.node],
    "Jobs": [
        jobs.submit,
        jobs.plan,
        run.run,
        output.logs,
        jobs.scale,
        jobs.restart,
        jobs.promote,
        jobs.rollback,
        jobs.retry,
        killing.kill,
    ],
    "Nodes": [maintenance.cordon, maintenance.uncordon, maintenance.drain, maintenance.hold, maintenance.rebalance],
    "Sharing": [sharing.configure, sharing.reserve, sharing.unreserve],
    "Looking, now or --at any moment": [
        status.status,
        services.endpoints,
        services.inspect,
        services.history,
        status.nodes,
        status.queues,
        status.reservations,
        audit.explain,
        audit.who,
    ],
    "Accounting": [accounting.jobs, accounting.usage],
    "History": [audit.why, audit.events, audit.diff, history.replay, what_if.what_if, history.verify, history.export],
    "Upkeep": [servers.serve, servers.grpc, cluster.doctor, cluster.trim, cluster.upgrade, simulation.sim],
    "After a failure": [recovery.recover, recovery.report_crash],
}


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, functions in _SECTIONS.items():
            names = [function.__name__.replace("_", "-") for function in functions]
            with formatter.section(title):
                formatter.write_dl([(f"{name:12}", self.commands[name].get_short_help_str(80)) for name in names])


app = typer.Typer(
    cls=_InSections,
    help="A masterless cluster scheduler: every node folds one log into the same allocation.",
    epilog="Exit status: 0 done, 1 rejected or failed, 2 a mistake of usage, 3 outcome unknown.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for command in chain(*_SECTIONS.values()):
    # So that `diff -2h` is a moment, and no option.
    takes_moments = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
    app.command(context_settings=takes_moments if command is audit.diff else None)(command)


def _print_version(asked: bool) -> None:
    if asked:
        from .. import __version__

        print(f"peerfold {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    log_to_stderr("peerfold: %(message)s", logging.WARNING)
    logging.getLogger("kafka").addHandler(logging.NullHandler())  # its failures reach us as errors


def main() -> None:
    atexit.register(gc.freeze)  # or Python's last collection takes a sixth of a short command's time
    try:
        app(prog_name="peerfold")
    except (Error, OSError) as error:  # any other is a bug, and keeps its traceback
        complain(f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error)
        sys.exit(3 if isinstance(error, OutcomeUnknown | TimeoutError) else 1)
