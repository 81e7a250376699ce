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
from typing import NamedTuple

from ..client.data_dir import DataDir
from ..client.output import items
from ..client.output.files import SlotFiles
from ..replica.slot import Slot
from .shipper import Backlog, Shipper

logger = logging.getLogger("peerfold")

BLANK = b"[secret]"
_SHORTEST_LINE = 8
"""A secret's lines are blanked one by one too, but for those as short as a brace."""
_LONGEST_LINE = 1 << 17
_KEPT_OF_A_FAILURE = 1 << 14
_KEPT_SECONDS = 7 * 86_400
_TIDY_SECONDS = 3600


class Source(NamedTuple):
    """Whose output it is."""

    slot: Slot
    token: int
    item: int | None = None
    shared: Backlog | None = None
    """If it goes to the store too."""


class Redactor:
    """A secret may be split between two reads, so an end that could be the start of one is held back."""

    def __init__(self, secrets: Collection[bytes]) -> None:
        lines = (line.strip() for secret in secrets for line in secret.splitlines())
        parts = {*filter(None, secrets), *(line for line in lines if len(line) >= _SHORTEST_LINE)}
        self._secrets, self._held = sorted(parts, key=lambda part: (-len(part), part)), b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        for secret in self._secrets:
            data = data.replace(secret, BLANK)
        held = max((_overlap(data, secret) for secret in self._secrets), default=0)
        self._held = data[len(data) - held :]
        return data[: len(data) - held]

    def rest(self) -> bytes:
        return self._held


def _overlap(data: bytes, secret: bytes) -> int:
    """The length of the longest end of the data that begins the secret."""
    at = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
    while at >= 0 and not secret.startswith(data[at:]):
        at = data.find(secret[:1], at + 1)
    return len(data) - at if at >= 0 else 0


def _open_pipe() -> int:
    """One descriptor for both ends, so that it reports no end before the worker has begun."""
    reader, writer = os.pipe()
    try:
        return os.open(f"/proc/self/fd/{reader}", os.O_RDWR | os.O_NONBLOCK | os.O_CLOEXEC)
    finally:
        os.close(reader)
        os.close(writer)


class _ItemLines:
    """Puts an item's label before each of its lines. Only whole ones go on, so that the next item's stay apart."""

    def __init__(self, label: bytes) -> None:
        self._label, self._unfinished = label, b""
        self._latest = bytearray()

    def feed(self, data: bytes, *, is_last: bool) -> bytes:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        if self._unfinished and (is_last or len(self._unfinished) > _LONGEST_LINE):
            lines, self._unfinished = [*lines, self._unfinished], b""
        labelled = self._label + (b"\n" + self._label).join(lines) + b"\n" if lines else b""
        self._latest += labelled
        if len(self._latest) > _KEPT_OF_A_FAILURE:
            del self._latest[: self._latest.find(b"\n", -_KEPT_OF_A_FAILURE - 1) + 1]
        return labelled

    @property
    def latest(self) -> bytes:
        return bytes(self._latest)


class _Tap:
    """The output of one worker."""

    def __init__(self, folder: DataDir, source: Source, secrets: Collection[bytes]) -> None:
        self._folder, self._slot, self.redactor = folder, source.slot, Redactor(secrets)
        self.lines = None if source.item is None else _ItemLines(items.label(source.item, source.token))
        self.shared = source.shared
        self.is_new, self.has_failed, self._unfinished = source.item is None, False, b""

    @cached_property
    def files(self) -> SlotFiles:
        return SlotFiles(self._folder.output(self._slot))

    def echo(self, data: bytes, *, is_last: bool) -> None:
        """In whole lines, since all workers share the node's own output."""
        data = self._unfinished + data
        end = len(data) if is_last or len(data) > _LONGEST_LINE else data.rfind(b"\n") + 1
        self._unfinished = data[end:]
        with suppress(OSError, ValueError):
            sys.stdout.buffer.write(data[:end])
            sys.stdout.buffer.flush()


class Output:
    """Only `run`, `close` and `record` touch the disk, so a slow one never holds up the node's loop."""

    def __init__(self, folder: DataDir, node: str, file_size: int, shipper: Shipper, *, echo: bool) -> None:
        self._shipper = shipper
        self._folder, self._node, self._file_size, self._echo = folder, node, file_size, echo
        self._selector, self._lock = selectors.EpollSelector(), threading.Lock()
        self._taps: dict[int, _Tap] = {}

    def open(self, source: Source, secrets: Collection[bytes]) -> int:
        """Returns a descriptor of this process, through which the worker is to write."""
        pipe = _open_pipe()
        self._taps[pipe] = _Tap(self._folder, source, secrets)
        self._selector.register(pipe, selectors.EVENT_READ)
        return pipe

    @property
    def open_pipes(self) -> int:
        return len(self._taps)

    def record(self, source: Source, text: str) -> None:
        """As the whole output of a worker that never started."""
        with self._lock:
            self._finish(_Tap(self._folder, source, ()), text)

    def close(self, pipe: int, last_words: str = "") -> None:
        """Once its worker is gone. An item has last words only if it has crashed."""
        with self._lock:
            self._selector.unregister(pipe)
            tap = self._taps.pop(pipe)
            while self._pump(pipe, tap):
                pass
            self._finish(tap, last_words)
            os.close(pipe)

    def _finish(self, tap: _Tap, last_words: str) -> None:
        self._write(tap, tap.redactor.rest(), is_last=True)
        if last_words:
            self._write(tap, last_words.encode(errors="backslashreplace"), is_last=True)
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
            if tap.is_new or not files.current.parent.is_dir():  # someone may have cleared up
                self._folder.create(self._node)
                files.begin_run()
                tap.is_new = False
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
    """By which another process can open one of this one's."""
    return f"/proc/{os.getpid()}/fd/{pipe}"
