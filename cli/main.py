"""The `peerfold` command."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..errors import Error
from ..log.protocol import OutcomeUnknown
from .show.terminal import complain, log_to_stderr

_LOOKING = "Looking, now or --at any moment"
_SECTIONS = {
    "Start": {"demo": "cluster", "init": "cluster", "node": "node"},
    "Jobs": {
        "submit": "jobs",
        "plan": "jobs",
        "run": "run",
        "logs": "output",
        "scale": "jobs",
        "restart": "jobs",
        "promote": "jobs",
        "rollback": "jobs",
        "retry": "jobs",
        "kill": "killing",
    },
    "Nodes": dict.fromkeys(["cordon", "uncordon", "drain", "hold", "rebalance"], "maintenance"),
    "Sharing": dict.fromkeys(["configure", "reserve", "unreserve"], "sharing"),
    _LOOKING: {
        "status": "status",
        "endpoints": "services",
        "inspect": "services",
        "history": "services",
        "nodes": "status",
        "queues": "status",
        "reservations": "status",
        "explain": "audit",
        "who": "audit",
    },
    "Accounting": {"jobs": "accounting", "usage": "accounting"},
    "History": {
        "why": "audit",
        "events": "audit",
        "diff": "audit",
        "replay": "history",
        "what-if": "what_if",
        "verify": "history",
        "export": "history",
    },
    "Upkeep": {
        "serve": "servers",
        "grpc": "servers",
        "doctor": "cluster",
        "trim": "cluster",
        "index": "cluster",
        "upgrade": "cluster",
        "sim": "simulation",
    },
    "After a failure": {"recover": "recovery", "report-crash": "recovery"},
}
"""Each command, with the module in `commands/` that has its function."""
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:12}", self.commands[name].get_short_help_str(80)) for name in names])


def _print_version(asked: bool) -> None:
    if asked:
        from .. import __version__

        print(f"peerfold {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    log_to_stderr("peerfold: %(message)s", logging.WARNING)
    logging.getLogger("kafka").addHandler(logging.NullHandler())  # its failures reach us as errors


def build_app(commands: Iterable[str] = _MODULES) -> typer.Typer:
    app = typer.Typer(
        cls=_InSections,
        callback=_options,
        help="A masterless cluster scheduler: every node folds one log into the same allocation.",
        epilog="Exit status: 0 done, 1 rejected or failed, 2 a mistake of usage, 3 outcome unknown.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for name in commands:
        function = getattr(import_module(f".commands.{_MODULES[name]}", __package__), name.replace("-", "_"))
        # So that `diff -2h` is a moment, and no option.
        takes_moments = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
        app.command(context_settings=takes_moments if name == "diff" else None)(function)
    return app


def main() -> None:
    command = sys.argv[1] if sys.argv[1:] else ""
    if command in _SECTIONS[_LOOKING]:
        _start_quickly()
    atexit.register(gc.freeze)  # or Python's last collection takes a sixth of a short command's time
    try:
        build_app([command] if command in _MODULES else _MODULES)(prog_name="peerfold")
    except (Error, OSError) as error:  # any other is a bug, and keeps its traceback
        complain(f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error)
        sys.exit(3 if isinstance(error, OutcomeUnknown | TimeoutError) else 1)


def _start_quickly() -> None:
    """For a command that is mostly imports, and that starts no process which would inherit the variable."""
    gc.set_threshold(500_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy starts a thread for each core, and peerfold uses none
