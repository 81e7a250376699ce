"""The tasks of streams that run on real nodes. Each writes what it sees to files in the node's directory."""

import json
import os
from itertools import count
from pathlib import Path


def record(kind, ctx, **fields):
    line = json.dumps({"task": ctx.task, "slot": ctx.slot, "node": ctx.node, "pid": os.getpid(), **fields}) + "\n"
    file = os.open(f"{kind}.jsonl", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    os.write(file, line.encode())
    os.close(file)


def records(folder, kind):
    path = Path(folder, f"{kind}.jsonl")
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []


def numbers(ctx):
    """At a pace, and no further than the file `allowed` says, so that a test can strike in mid-stream."""
    record("calls", ctx, position=ctx.position)
    for number in range(ctx.position or ctx.slot, ctx.params["total"], ctx.size):
        while number % 200 < ctx.size and (ctx.stopping.wait(0.005) or number >= int(Path("allowed").read_text())):
            if ctx.stopping:
                return
        ctx.send([number, ctx.version], position=number + ctx.size)


def relay(ctx):
    record("calls", ctx)
    for number, version in ctx.messages():
        ctx.send({"number": number, "version": ctx.version, "stale": version != ctx.version})


def collect(ctx):
    """It keeps what it gets in memory until it is flushed, so a checkpoint that came too early would lose values."""
    record("calls", ctx)
    held, stale = [], []

    @ctx.on_flush
    def flush():
        record("collected", ctx, numbers=held, stale=stale)
        held.clear()

    for value in ctx.messages():
        held.append(value["number"])
        if value["stale"] or value["version"] != ctx.version:
            stale.append(value["number"])


def flood(ctx):
    for number in count():
        if number % 100 == 0:
            record("flooded", ctx, number=number)
        ctx.send(bytes(1000))


def stall(ctx):
    for number, _ in enumerate(ctx.messages()):
        if number == 0:
            record("stalled", ctx)
            while not (Path("go").exists() or ctx.stopping.wait(0.05)):
                pass


def resume_without_a_size(ctx):
    ctx.send(1, position=1)


def leave_early(ctx):
    os._exit(0)
