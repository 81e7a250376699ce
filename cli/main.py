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
from .other_schedulers import advice_on
from .show.terminal import complain, log_to_stderr

_SECTIONS = {
    "Start with these": {"init": "cluster", "node": "node", "submit": "jobs", "status": "status", "logs": "output"},
    "Run and change jobs": {
        "run": "run",
        "plan": "jobs",
        "scale": "jobs",
        "restart": "jobs",
        "promote": "jobs",
        "rollback": "jobs",
        "retry": "jobs",
        "kill": "killing",
    },
    "Look at jobs": {
        "jobs": "accounting",
        "explain": "audit",
        "endpoints": "services",
        "inspect": "services",
        "history": "services",
    },
    "Maintain nodes": {
        "nodes": "status",
        **dict.fromkeys(["cordon", "uncordon", "drain", "hold", "rebalance"], "maintenance"),
    },
    "Share the cluster": {
        "configure": "sharing",
        "queues": "status",
        "usage": "accounting",
        "reserve": "sharing",
        "unreserve": "sharing",
        "reservations": "status",
    },
    "Ask about the past": {
        **dict.fromkeys(["who", "why", "events", "diff"], "audit"),
        "what-if": "what_if",
        **dict.fromkeys(["replay", "verify", "export"], "history"),
    },
    "Look after the log": {
        **dict.fromkeys(["doctor", "trim", "index", "upgrade"], "cluster"),
        **dict.fromkeys(["recover", "report-crash"], "recovery"),
    },
    "Servers and demos": {"serve": "servers", "grpc": "servers", "demo": "cluster", "sim": "simulation"},
}
"""Each command, with the module in `commands/` that has its function."""
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}
_MOSTLY_IMPORTS = "status", "endpoints", "inspect", "history", "nodes", "queues", "reservations", "explain", "who"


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
        epilog="`peerfold COMMAND --help` has a command's options. The exit status is 0 for done, 1 for rejected or "
        "failed, 2 for a mistake of usage, and 3 if the outcome is unknown.",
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
    if advice := advice_on(sys.argv[1:]):
        complain(advice)
        sys.exit(2)
    if command in _MOSTLY_IMPORTS:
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
