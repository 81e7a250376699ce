"""Taking in what workers print: secrets are blanked out, and the rest goes to capped files, or the store too."""

import logging
import os
import selectors
import shutil
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from ..client.data_dir import DataDir
from ..client.output import items
from ..client.output.files import SlotFiles
from ..client.output.shared import Run
from .redaction import Redactor
from .shipper import Backlog, Shipper

logger = logging.getLogger("peerfold")

_LONGEST_LINE = 1 << 17
_KEPT_OF_A_FAILURE = 1 << 14
_KEPT_SECONDS = 7 * 86_400
_TIDY_SECONDS = 3600


def _open_pipe() -> int:
    """A pipe with one descriptor for both ends, so that it reports no end of file before the worker has opened it."""
    reader, writer = os.pipe()
    try:
        return os.open(f"/proc/self/fd/{reader}", os.O_RDWR | os.O_NONBLOCK | os.O_CLOEXEC)
    finally:
        os.close(reader)
        os.close(writer)


class _WholeLines:
    """Holds back an unfinished line, unless it is very long or nothing more will come."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes, *, is_last: bool) -> bytes:
        data = self._unfinished + data
        end = data.rfind(b"\n") + 1
        if is_last or len(data) - end > _LONGEST_LINE:
            end = len(data)
        self._unfinished = data[end:]
        return data[:end]


class _ItemLines:
    """Puts an item's label before each of its lines. It passes on whole lines only, so that items stay apart."""

    def __init__(self, label: bytes) -> None:
        self._label, self._lines = label, _WholeLines()
        self._latest = bytearray()

    def feed(self, data: bytes, *, is_last: bool) -> bytes:
        if not (lines := self._lines.feed(data, is_last=is_last)):
            return b""
        labelled = self._label + lines.removesuffix(b"\n").replace(b"\n", b"\n" + self._label) + b"\n"
        self._latest += labelled
        if len(self._latest) > _KEPT_OF_A_FAILURE:
            del self._latest[: self._latest.find(b"\n", -_KEPT_OF_A_FAILURE - 1) + 1]
        return labelled

    @property
    def latest(self) -> bytes:
        """The last lines, which are kept apart if the item fails."""
        return bytes(self._latest)


class _Tap:
    """The output of one worker."""

    def __init__(self, folder: DataDir, run: Run, secrets: Collection[bytes], shared: Backlog | None) -> None:
        self._folder, self.run, self.shared = folder, run, shared
        self.redactor = Redactor(secrets)
        self.lines = None if run.item is None else _ItemLines(items.label(run.item, run.token))
        self.needs_new_file = run.item is None
        """The items of a slot go on in the same file."""
        self.has_failed = False
        self._echoed = _WholeLines()

    @cached_property
    def files(self) -> SlotFiles:
        return SlotFiles(self._folder.output(self.run.slot))

    def echo(self, data: bytes, *, is_last: bool) -> None:
        """Copy it to the node's own output. All workers share that, so it goes in whole lines."""
        lines = self._echoed.feed(data, is_last=is_last)
        with suppress(OSError, ValueError):
            sys.stdout.buffer.write(lines)
            sys.stdout.buffer.flush()


class Output:
    """Only `run`, `close` and `record` touch the disk, so a slow one never holds up the node's loop."""

    def __init__(self, folder: DataDir, file_size: int, shipper: Shipper, *, echo: bool) -> None:
        self._folder, self._file_size, self._shipper, self._echo = folder, file_size, shipper, echo
        self._selector, self._lock = selectors.EpollSelector(), threading.Lock()
        self._taps: dict[int, _Tap] = {}

    def open(self, run: Run, secrets: Collection[bytes], shared: Backlog | None = None) -> int:
        """Returns the pipe to which the worker is to write. With `shared`, its output goes to the store too."""
        pipe = _open_pipe()
        self._taps[pipe] = _Tap(self._folder, run, secrets, shared)
        self._selector.register(pipe, selectors.EVENT_READ)
        return pipe

    @property
    def open_pipes(self) -> int:
        return len(self._taps)

    def record(self, run: Run, text: str, shared: Backlog | None) -> None:
        """Store the text as the whole output of a worker that never started."""
        with self._lock:
            self._finish(_Tap(self._folder, run, (), shared), text)

    def close(self, pipe: int, note: str = "") -> None:
        """Take in the rest once the worker is gone, and add the node's note. An item has one only if it has failed."""
        with self._lock:
            self._selector.unregister(pipe)
            tap = self._taps.pop(pipe)
            while self._pump(pipe, tap):
                pass
            self._finish(tap, note)
            os.close(pipe)

    def _finish(self, tap: _Tap, note: str) -> None:
        self._write(tap, tap.redactor.rest(), is_last=True)
        if note:
            self._write(tap, note.encode(errors="backslashreplace"), is_last=True)
            if tap.lines:
                self._store(tap, tap.files.failures, tap.lines.latest)
        if tap.shared:
            self._shipper.finish(tap.shared)

    def run(self) -> None:
        tidy_at = 0.0
        while True:
            for key, _ in self._selector.select(_TIDY_SECONDS):
                with self._lock:
                    if tap := self._taps.get(key.fd):
                        self._pump(key.fd, tap)
            if time.monotonic() >= tidy_at:
                tidy_at = time.monotonic() + _TIDY_SECONDS
                self._tidy()

    def _pump(self, pipe: int, tap: _Tap) -> bool:
        try:
            data = os.read(pipe, 1 << 16)
        except BlockingIOError:
            return False
        self._write(tap, tap.redactor.feed(data))
        return True

    def _write(self, tap: _Tap, data: bytes, *, is_last: bool = False) -> None:
        if tap.shared:
            self._shipper.write(tap.shared, data)
        if tap.lines and not (data := tap.lines.feed(data, is_last=is_last)):
            return  # so an item that prints nothing costs the disk nothing
        if self._echo:
            tap.echo(data, is_last=is_last)
        self._store(tap, tap.files, data)

    def _store(self, tap: _Tap, files: SlotFiles, data: bytes) -> None:
        try:
            if tap.needs_new_file or not files.current.parent.is_dir():  # someone may have cleared up
                self._folder.create(tap.run.node)
                files.begin_run()
                tap.needs_new_file = False
            files.append(data, self._file_size)
        except OSError as error:
            if not tap.has_failed:
                logger.warning("output for %s is being lost: %s", tap.files.current, error.strerror)
            tap.has_failed = True

    def _tidy(self) -> None:
        """Remove the output of jobs that have been silent for a week, and have no worker here."""
        with self._lock, suppress(OSError):
            running = {tap.files.current.parents[1] for tap in list(self._taps.values())}
            for job in self._folder.jobs():
                written = max((path.stat().st_mtime for path in job.rglob("*")), default=0)
                if job not in running and time.time() - written > _KEPT_SECONDS:
                    shutil.rmtree(job, ignore_errors=True)


def path_of(pipe: int) -> str:
    """The path by which another process can open one of this process's pipes."""
    return f"/proc/{os.getpid()}/fd/{pipe}"
