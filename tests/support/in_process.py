"""The command line without a process of its own, which would cost more than most commands do."""

import io
import json
import logging
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

from peerfold.cli import main


def typed(*arguments, status=0):
    """As `cli` in cluster.py."""
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    logger = logging.getLogger("peerfold")
    level = logger.level
    with (
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
        patch.object(sys, "argv", ["peerfold", *map(str, arguments)]),
        patch.object(main, "_start_quickly"),
        patch.object(logger, "handlers", []),
        patch.object(signal, "signal"),
    ):
        try:
            main.main()
        except SystemExit as exit:
            code = exit.code
        finally:
            logger.setLevel(level)
    stdout, stderr = (stream.buffer.getvalue().decode() for stream in streams)
    assert code == status, f"{stdout}\n{stderr}"
    return SimpleNamespace(stdout=stdout, stderr=stderr)


def shown(*arguments, **options):
    return json.loads(typed(*arguments, "--json", **options).stdout)
