"""The demo: a real cluster of three nodes, from its birth through a death to its replay."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, NoReturn

import typer

from ...client.client import Client, connect
from ...client.creation import init
from ...client.errors import CommandRejected
from ...client.history.replay import verify
from ...log.address import open_log
from ...log.protocol import LogError
from ...replica.language.commands import Heartbeat
from ..show.grid import print_table
from ..show.terminal import complain, say

_JOB, _SHARDS, _NODES, _LEASE_SECONDS = "demo", 6, ("n1", "n2", "n3"), 3
_PATIENCE_SECONDS = 60


class _Owner(NamedTuple):
    node: str
    pid: str
    token: str


def run_demo(address: str | None) -> None:
    with TemporaryDirectory(prefix="peerfold-demo-") as folder, ExitStack() as stack:
        log = stack.enter_context(closing(open_log(address or Path(folder, "demo.db"))))
        init(log)
        client = connect(log)
        if client.replica().members or client.replica().schedule.jobs:
            raise LogError(f"{log.address} has nodes or jobs; give the demo a log of its own")
        _Demo(log.address, client, Path(folder), stack).show()
    say("Cleaned up." if address is None else f"Cleaned up. The log remains: try `peerfold export {address}`.")


class _Demo:
    def __init__(self, address: str, client: Client, folder: Path, cleanup: ExitStack) -> None:
        self._address, self._client, self._folder, self._cleanup = address, client, folder, cleanup
        self._nodes: dict[str, subprocess.Popen[bytes]] = {}

    def show(self) -> None:
        say(f"1. Three nodes of 3 peers tail {self._address}. None is the master.")
        for name in _NODES:
            self._start(name)
        self._wait("the nodes to join", lambda: len(self._client.replica().members) == len(_NODES))

        say(f"2. A job of {_SHARDS} shards is submitted. Each worker signs a file:")
        task = {"name": "shard", "function": f"{__name__}_shard:run", "peers": _SHARDS, "min_available": 1}
        self._client.submit(
            {"id": _JOB, "max_restarts": 0, "tasks": [{**task, "params": {"folder": str(self._folder)}}]}
        )
        self._cleanup.callback(self._kill_job)
        self._wait("the shards to start", lambda: len(self._owners()) == _SHARDS)
        before = self._owners()
        print_table(["SHARD", "NODE", "PID", "TOKEN"], [(shard, *owner) for shard, owner in before.items()])

        victim = _NODES[1]
        say(
            f"3. {victim} gets SIGKILL. Its warden stops its workers and tells the log, and the others take its shards."
        )
        killed_at = time.monotonic()
        self._nodes.pop(victim).kill()
        self._wait("the shards to move", lambda: all(owner.node != victim for owner in self._owners().values()))
        say(f"   They run again after {time.monotonic() - killed_at:.1f} s:")
        rows = [
            (shard, *owner, "same process" if owner == before[shard] else f"moved from {before[shard].node}")
            for shard, owner in self._owners().items()
        ]
        print_table(["SHARD", "NODE", "PID", "TOKEN", ""], rows)
        self._compare_digests()

    def _compare_digests(self) -> None:
        say("4. Each survivor's heartbeat carries the digest of its own replica:")
        self._wait(
            "the workers", lambda: sum(claim.ready for claim in self._client.replica().claims.values()) == _SHARDS
        )
        settled, digests = self._client.replica().offset, dict[str, str]()
        for step in self._client.watch():
            if isinstance(beat := step.command, Heartbeat) and beat.offset >= settled:
                digests[beat.node] = beat.digest
            if len(digests) == len(self._nodes):
                break
        print_table(["NODE", "DIGEST"], sorted(digests.items()))
        last = verify(self._address)
        say(f"5. Replaying all {last.offset + 1} entries, with every invariant on, gives {last.digest}.")
        if set(digests.values()) != {last.digest}:
            self._fail("the digests differ")

    def _start(self, name: str) -> None:
        options = ["--log", self._address, "--name", name, "--peers", "3", "--lease", f"{_LEASE_SECONDS}s"]
        options += ["--data-dir", str(self._folder / name), "--echo"]
        with (self._folder / f"{name}.out").open("wb") as output:
            node = subprocess.Popen(
                [sys.executable, "-P", "-m", "peerfold", "node", *options], stdout=output, stderr=output
            )
        self._cleanup.enter_context(node)
        self._cleanup.callback(node.terminate)
        self._nodes[name] = node

    def _kill_job(self) -> None:
        with suppress(CommandRejected, LogError):
            self._client.kill(_JOB)

    def _owners(self) -> dict[int, _Owner]:
        """The last to sign each shard's file."""
        files = {shard: self._folder / f"shard-{shard}" for shard in range(_SHARDS)}
        signed = {shard: file.read_text().splitlines() for shard, file in files.items() if file.exists()}
        return {shard: _Owner(*lines[-1].split()) for shard, lines in signed.items() if lines}

    def _wait(self, what: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not done():
            if time.monotonic() > deadline or any(node.poll() is not None for node in self._nodes.values()):
                self._fail(f"gave up waiting for {what}")
            time.sleep(0.05)

    def _fail(self, why: str) -> NoReturn:
        for output in sorted(self._folder.glob("*.out")):
            for line in output.read_text(errors="replace").splitlines()[-10:]:
                complain(line)
        complain(why)
        raise typer.Exit(1)
