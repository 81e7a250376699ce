"""The files of a worker's output, and finding and reading them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..replica.slot import Slot
from ..replica.state import Replica
from .data_dir import DataDir
from .errors import NoOutput

_POLL_SECONDS = 0.1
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
        """Of an array's slot. They have the last lines of items that crashed, where no success can push them out."""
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


def follow(path: Path, is_over: Callable[[], bool], since: float = 0) -> Iterator[bytes]:
    """All that is there and all that comes, through rotations and restarts, until `is_over`.

    Files that were last written before `since` are passed over.
    """
    file: BinaryIO | None = None
    with suppress(FileNotFoundError):
        if _older(path).stat().st_mtime >= since:
            yield _older(path).read_bytes()
    try:
        while True:
            over, replaced = is_over(), _is_replaced(path, file, since)
            if file is not None:
                yield from iter(lambda: file.read(_CHUNK) if file else b"", b"")  # noqa: B023
            if replaced:
                with suppress(FileNotFoundError):
                    older, file = file, path.open("rb")
                    if older is not None:
                        older.close()
            elif over:
                return
            else:
                time.sleep(_POLL_SECONDS)
    finally:
        if file is not None:
            file.close()


def _is_replaced(path: Path, file: BinaryIO | None, since: float) -> bool:
    try:
        there = path.stat()
    except FileNotFoundError:
        return False
    return there.st_mtime >= since if file is None else not os.path.samestat(there, os.fstat(file.fileno()))
