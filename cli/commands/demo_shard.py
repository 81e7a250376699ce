"""The worker of `peerfold demo`."""

import fcntl
import os
from pathlib import Path

from ...node.context import Context


def run(ctx: Context) -> None:
    """Sign the shard's file, and keep it locked: a second live owner would fail, and the demo with it."""
    with Path(ctx.params["folder"], f"shard-{ctx.slot}").open("a", buffering=1) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        file.write(f"{ctx.node} {os.getpid()} {ctx.token}\n")
        ctx.ready()
        ctx.stopping.wait()
