"""A process that writes to an SQLite log on a node's behalf.

A process frozen inside a write blocks every other writer, and so would cost every node its lease. A node
that is stopped or traced leaves its scribe running, which finishes the write and lets go.
"""

import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

import msgpack

from .protocol import Blob, LogError, OutcomeUnknown, Retention, Unavailable
from .sqlite_file import Writer

_ERRORS = {error.__name__: error for error in (LogError, Unavailable, OutcomeUnknown)}


class Scribe:
    """It has the methods of `Writer`, and passes each call to a `Writer` in the other process."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._process: subprocess.Popen[bytes] | None = None

    def append(self, entries: Sequence[bytes]) -> int:
        return self._call("append", entries)

    def put_snapshot(self, offset: int, data: bytes) -> None:
        self._call("put_snapshot", offset, data)

    def drop_before(self, start: int) -> None:
        self._call("drop_before", start)

    def drop_snapshots(self, before: int) -> None:
        self._call("drop_snapshots", before)

    def put_blobs(self, blobs: Sequence[Blob], retention: Retention | None) -> None:
        self._call("put_blobs", blobs, retention)

    def drop_blobs(self, before: int) -> None:
        self._call("drop_blobs", before)

    def _call(self, *request: object) -> Any:
        try:
            # In a process group of its own, where Ctrl-Z doesn't reach it.
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self._path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                process_group=0,
            )
            _send(cast("IO[bytes]", self._process.stdin), request)
            error, result = _receive(cast("IO[bytes]", self._process.stdout))
        except (OSError, EOFError):
            self.close()
            raise OutcomeUnknown(f"the process that writes to {self._path} has died") from None
        if error:
            raise _ERRORS[error](result)
        return result

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()


def _send(pipe: IO[bytes], message: object) -> None:
    data = msgpack.packb(message)
    pipe.write(len(data).to_bytes(8) + data)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Any:
    size = int.from_bytes(pipe.read(8))
    if not size or len(data := pipe.read(size)) < size:
        raise EOFError
    return msgpack.unpackb(data)


def _serve(writer: Writer) -> None:
    # A service manager signals every process at once, and the node still has its leave to write.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with suppress(EOFError):
        while True:
            method, *arguments = _receive(sys.stdin.buffer)
            try:
                _send(sys.stdout.buffer, [None, getattr(writer, method)(*arguments)])
            except LogError as error:
                _send(sys.stdout.buffer, [type(error).__name__, str(error)])


if __name__ == "__main__":
    _serve(Writer(Path(sys.argv[1])))
