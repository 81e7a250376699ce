"""The process of a `function` task: `python -m peerfold.node.worker module:name`."""

import _thread
import os
import signal
import sys
from pathlib import Path
from pkgutil import resolve_name

from .context import Context


def main(target: str) -> None:
    context = Context(os.environ)
    # From a thread: the handler may interrupt the main one while it holds the event's lock.
    signal.signal(signal.SIGTERM, lambda _signal, _frame: _thread.start_new_thread(context.stopping.set, ()))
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
    result = function(context)
    if hasattr(result, "__await__"):
        import asyncio

        asyncio.run(result)


if __name__ == "__main__":
    main(sys.argv[1])
