"""The files of a worker's output, and finding and reading them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...replica.slot import Slot
from ...replica.state import Replica
from ..data_dir import DataDir
from ..errors import NoOutput

_CHUNK = 1 << 16


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _older(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


class SlotFiles(NamedTuple):
    """The present run and the one before it each have a file, and one that was rotated out of it."""

    current: Path

    @property
    def previous(self) -> Path:
        return self.current.with_suffix(".previous.log")

    @property
    def failures(self) -> "SlotFiles":
        """The files with the last lines of an array slot's crashed items, which later output can't push out."""
        return SlotFiles(self.current.with_suffix(".failed.log"))

    def begin_run(self) -> None:
        for folder in self.current.parents[1], self.current.parent:
            folder.mkdir(mode=0o700, exist_ok=True)
        if self.current.exists():
            _older(self.previous).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                _older(self.current).replace(_older(self.previous))
            self.current.replace(self.previous)

    def append(self, data: bytes, most: int) -> None:
        while True:
            with open(self.current, "ab", opener=_private) as file:
                room = max(0, most - file.tell())
                file.write(data[:room])
            if not (data := data[room:]):
                return
            self.current.replace(_older(self.current))


def locate(replica: Replica, log: str, slot: Slot, *, previous: bool, given: Path | None = None) -> tuple[Path, str]:
    """The file of a slot's latest run or the one before, and its node. Raises `NoOutput` if that is elsewhere."""
    job, holder = replica.jobs.get(slot.job), replica.claims.get(slot)
    last = job.last_runs.get(slot) if job else None
    node = last.node if last and (previous or not holder) else holder and holder.node
    if node is None:
        raise NoOutput(f"no worker of {slot} has started" if job else f"there is no job {slot.job}")
    member = replica.members.get(node)
    published = Path(member.data_dir) if member and member.data_dir else None
    folder = DataDir(path) if (path := given or published) else DataDir.default(log, node)
    if not folder.is_of(node):
        there = f"run `peerfold logs {slot}` there"
        if given:
            raise NoOutput(f"the output of {slot} is on node {node}, and {given} is not that node's --data-dir")
        if member is None:
            raise NoOutput(f"the output of {slot} is on node {node}, which has left; {there}, with its --data-dir")
        raise NoOutput(f"the output of {slot} is on node {node} at {member.address or node}; {there}")
    files = SlotFiles(folder.output(slot))
    # A slot that has moved has its previous run as the latest one on the node that it left.
    return files.previous if previous and (holder is None or holder.node == node) else files.current, node


def read(path: Path) -> Iterator[bytes]:
    for part in _older(path), path:
        with suppress(FileNotFoundError), part.open("rb") as file:
            yield from iter(lambda: file.read(_CHUNK), b"")


class Tail:
    """Reads on in a slot's file, through rotations and restarts. It passes over files last written before `since`."""

    def __init__(self, path: Path, since: float = 0) -> None:
        self._path, self._since = path, since
        self._is_new = True
        self._file: BinaryIO | None = None

    def read(self) -> Iterator[bytes]:
        """All that has come since the last call."""
        is_new, self._is_new = self._is_new, False
        with suppress(FileNotFoundError):
            if is_new and _older(self._path).stat().st_mtime >= self._since:
                yield _older(self._path).read_bytes()
        while True:
            is_replaced = self._is_replaced()
            if self._file is not None:
                yield from iter(partial(self._file.read, _CHUNK), b"")
            if not is_replaced:
                return
            with suppress(FileNotFoundError):
                newer = self._path.open("rb")
                self.close()
                self._file = newer

    def _is_replaced(self) -> bool:
        try:
            there = self._path.stat()
        except FileNotFoundError:
            return False
        if self._file is None:
            return there.st_mtime >= self._since
        return not os.path.samestat(there, os.fstat(self._file.fileno()))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
