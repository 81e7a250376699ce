"""The process of a `function` task: `python -m peerfold.node.worker module:name`."""

import _thread
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from .context import STOP_SIGNAL_VARIABLE, SWITCHBOARD_VARIABLE, Context, WorkerContext


def _context() -> WorkerContext:
    if SWITCHBOARD_VARIABLE not in os.environ:
        return WorkerContext(os.environ)
    try:
        from .messaging.context import StreamContext  # only streams pay for ZeroMQ
    except ModuleNotFoundError as error:
        sys.exit(
            f"a stream needs msgpack and pyzmq, and {sys.prefix} has no {error.name}; add them to its dependencies"
        )

    return StreamContext(os.environ)


def _call(function: Callable[[Context], Any], context: Context) -> None:
    worker = os.getpid()
    try:
        if isinstance(result := function(context), GeneratorType | AsyncGeneratorType):
            sys.exit(f"the function of task {context.task} yields, so it has not run; a task sends with ctx.send")
        if hasattr(result, "__await__"):
            import asyncio

            asyncio.run(result)
    except SystemExit as request:
        if request.code not in (None, 0) or os.getpid() != worker:
            raise


def main(target: str) -> None:
    context = _context()
    signals: list[int] = []

    def on_stop_signal(number: int, _frame: object) -> None:
        signals.append(number)
        # From a thread: the handler may interrupt the main one while it holds the event's lock.
        _thread.start_new_thread(context.stop, ())

    def handle_with(handler: Callable[[int, object], None] | signal.Handlers) -> None:
        for number in signal.SIGTERM, signal.Signals[os.environ.get(STOP_SIGNAL_VARIABLE, "SIGTERM")]:
            signal.signal(number, handler)

    handle_with(on_stop_signal)
    # A forked child knows nothing of `stopping`, and `multiprocessing` would wait for it for ever.
    os.register_at_fork(after_in_child=lambda: handle_with(signal.SIG_DFL))
    sys.path.insert(0, str(Path.cwd()))
    module, _, name = target.partition(":")
    try:
        function = resolve_name(target)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        sys.exit(f"cannot run {target}: node {context.node} finds no module {module} in {Path.cwd()} or installed")
    except AttributeError as error:
        if error.name not in name.split("."):
            raise
        sys.exit(f"cannot run {target}: {error}")
    context.run(lambda: _call(function, context))
    # Its node ignores the status of a worker that it has stopped. If someone else did, the slot hasn't finished.
    sys.exit(128 + signals[0] if signals else 0)


if __name__ == "__main__":
    main(sys.argv[1])
