"""How far a node has seen a log. It is kept in the node's data folder, which a restore of the log does not touch."""

import json
import logging
from collections.abc import Iterable
from hashlib import blake2b
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from attrs import evolve, frozen

from ...log.protocol import Diverged, Log, LogError
from ...replica.language.conventions import ends_recovery
from ...replica.language.schema import COUNT, NAME, of, record, sequence, text
from ...replica.state import Replica
from ...scheduler.model.machine import MAX_NODES
from ..data_dir import DataDir, default_folders
from ..durable import replacing
from ..history.replay import read_entry, read_range
from ..snapshots import anchor_of
from . import advances

logger = logging.getLogger("peerfold")

_HASH_BYTES = 16
_PATH = text(r"[^\x00]+", "is no path", 4096)


@frozen(kw_only=True)
class Bookmark:
    """No worker of this node has had a token above `offset`."""

    node: str = of(NAME)
    log: str = of(NAME)
    origin: str | None = of(NAME, None)
    """Both are as in `Lineage`."""
    offset: int = of(COUNT)
    anchor: str = of(NAME)
    """The hash of the entry at that offset."""
    members: tuple[str, ...] = of(sequence(NAME, MAX_NODES), ())
    data_dirs: tuple[str, ...] = of(sequence(_PATH, MAX_NODES), ())
    """The members at that offset, and their folders. They may have gone on after this node had stopped."""


class Lineage(NamedTuple):
    """What a log shares with its backups. A topic that is restored by copying its records has a new identity."""

    identity: str
    origin: str | None
    """The hash of its first entry's bytes, unless that has been trimmed."""

    @staticmethod
    def of(log: Log) -> "Lineage":
        origin = _hash(read_entry(log, 0).data) if 0 in log.bounds() else None
        return Lineage(log.identity(), origin)

    def owns(self, bookmark: Bookmark) -> bool:
        return bookmark.log == self.identity or (self.origin is not None and bookmark.origin == self.origin)


def _hash(data: bytes) -> str:
    return blake2b(data, digest_size=_HASH_BYTES).hexdigest()


def write(folder: DataDir, bookmark: Bookmark) -> Path:
    """Replace the bookmark of the same node and log, and return its file."""
    name = _hash(f"{bookmark.log} {bookmark.node}".encode())
    with replacing(path := folder.bookmarks / f"{name}.json") as (file, _):
        file.write(json.dumps(record(Bookmark).write(bookmark)).encode())
    return path


def read(folder: DataDir, lineage: Lineage) -> list[Bookmark]:
    """The bookmarks of the nodes that have used this folder for this log. Raises `LogError` if one is damaged."""
    paths = sorted(folder.bookmarks.glob("*.json"))
    return [bookmark for bookmark in map(_load, paths) if lineage.owns(bookmark)]


def _load(path: Path) -> Bookmark:
    try:
        bookmark = record(Bookmark).read(json.loads(path.read_bytes()))
    except ValueError as error:
        advice = "Delete that file, and if the log has been restored, run `peerfold recover` with --highest-token"
        raise LogError(f"{path} is damaged: {error}. {advice}") from None
    advance = advances.latest(path, bookmark.anchor)
    return evolve(bookmark, offset=advance.offset, anchor=advance.anchor) if advance else bookmark


def in_default_folders(lineage: Lineage) -> list[Bookmark]:
    """A default data folder is named after the log's address, and a backup may be restored at another.

    Ask this only if there are no bookmarks nearer by, or trying out a copy of a log would stop the log's own nodes.
    """
    return _read_all(default_folders(), lineage)


def search(log: Log, replicas: Iterable[Replica], given: Iterable[Path] = ()) -> list[Bookmark]:
    """All that this machine has of a log: in these folders, the default ones, and any that a member is known to use."""
    lineage, found, seen = Lineage.of(log), list[Bookmark](), set[Path]()
    named = (data_dirs_of(replica) for replica in replicas)
    paths = {*given, *default_folders(log.address), *map(Path, chain(*named))}
    while paths := paths - seen:
        seen |= paths
        found += _read_all(sorted(paths), lineage)
        paths = {Path(path) for bookmark in found for path in bookmark.data_dirs}
    return found or in_default_folders(lineage)


def _read_all(folders: Iterable[Path], lineage: Lineage) -> list[Bookmark]:
    found: list[Bookmark] = []
    for folder in folders:
        try:
            found += read(DataDir(folder), lineage)
        except LogError as error:
            logger.warning("%s", error)
        except OSError:
            pass  # another user's, or a path of another machine that is none here
    return found


def data_dirs_of(replica: Replica) -> tuple[str, ...]:
    return tuple(sorted({member.data_dir for member in replica.members.values() if member.data_dir}))


def refuse_if_gone_back(log: Log, bookmarks: Iterable[Bookmark]) -> None:
    for bookmark in sorted(bookmarks, key=lambda each: -each.offset):
        if not _has_passed(log, bookmark):
            end, node, offset = log.bounds().stop - 1, bookmark.node, bookmark.offset
            problem = f"it ends at offset {end}" if end < offset else "it has another entry there"
            raise Diverged(log.address, f"node {node} had seen it up to offset {offset}, but {problem}")


def _has_passed(log: Log, bookmark: Bookmark) -> bool:
    """Whether the log has the entry that was seen, or has been recovered to beyond it."""
    bounds = log.bounds()
    if bookmark.offset not in bounds:
        return bookmark.offset < bounds.start
    entries = read_range(log, range(bookmark.offset, bounds.stop))
    first = next(entries)
    return anchor_of(first).hex() == bookmark.anchor or any(ends_recovery(each.data) for each in entries)
