"""Keeping a node's bookmark ahead of every token that it hands to a worker.

A bookmark is a file that says how far the node has read. It shows when a log has been restored from a backup, after
which tokens could repeat.
"""

import logging
from pathlib import Path
from typing import NamedTuple

from ..client.data_dir import DataDir
from ..client.recovery import advances, bookmarks
from ..client.recovery.advances import Advance
from ..client.recovery.bookmarks import Bookmark, Lineage
from ..client.snapshots import anchor_of
from ..log.protocol import Log, LogError
from ..reactions.messages import Identity
from ..replica.changes import Claimed, NodeJoined, NodeLeft
from ..replica.language.entry import Entry
from ..replica.reducer import Step
from ..replica.state import Member, Replica
from ..scheduler.base.maps import Map
from . import linux

logger = logging.getLogger("peerfold")

_PAUSE_MS = 1000


def check_log(log: Log, folder: DataDir) -> Lineage:
    """Refuse a log that has not begun, or that has gone back since a node last used this folder."""
    lineage = Lineage.of(log)
    known = bookmarks.read(folder, lineage) or bookmarks.in_default_folders(lineage)
    bookmarks.refuse_if_gone_back(log, known)
    if not log.bounds().stop:
        raise LogError(f"{log.address} has no first entry; `peerfold init` writes it")
    # After a trim only the bookmarks know the first entry. That is kept, since a backup may bring the entry back.
    remembered = next((each.origin for each in known if each.origin), None)
    return lineage._replace(origin=lineage.origin or remembered)


class _OnDisk(NamedTuple):
    """The bookmark that this process last wrote whole. While the members stay the same, only its offset is advanced."""

    path: Path
    anchor: str
    members: Map[str, Member]
    advances: int


class Bookmarker:
    """It sees each step before the loop does. It waits for the disk, which delays the fold and so no heartbeat."""

    def __init__(self, me: Identity, folder: DataDir, lineage: Lineage) -> None:
        self._me, self._folder, self._lineage = me, folder, lineage
        self._is_stale = self._has_failed = False
        self._written_at = 0
        self._on_disk: _OnDisk | None = None

    def note(self, step: Step) -> None:
        """An idle cluster writes nothing. A process that waits for its name leaves the bookmark to the member."""
        me = self._me
        self._is_stale |= bool(step.changes)
        has_left = NodeLeft(me.name, evicted=False) in step.changes
        if not self._is_stale or not (me.is_member(step.replica) or has_left):
            return
        is_urgent = has_left or any(
            isinstance(change, NodeJoined) or (isinstance(change, Claimed) and change.node == me.name)
            for change in step.changes
        )
        if is_urgent or linux.now() >= self._written_at + _PAUSE_MS:
            self.write(step.replica, step.entry)

    def write(self, replica: Replica, entry: Entry) -> None:
        advance = Advance(entry.offset, anchor_of(entry).hex())
        try:
            if (last := self._on_disk) and last.members is replica.members and last.path.exists():
                advances.write(last.path, last.anchor, advance, last.advances)
                self._on_disk = last._replace(advances=last.advances + 1)
            else:
                path = self._write_whole(replica, advance)
                self._on_disk = _OnDisk(path=path, anchor=advance.anchor, members=replica.members, advances=0)
            self._is_stale = self._has_failed = False
        except OSError as error:  # a full disk must not stop the workers
            if not self._has_failed:
                risk = "a restore of the log may go unnoticed, and `recover` needs --highest-token"
                logger.warning("cannot write a bookmark in %s: %s; %s", self._folder.path, error.strerror, risk)
            self._on_disk, self._has_failed = None, True
        self._written_at = linux.now()

    def _write_whole(self, replica: Replica, advance: Advance) -> Path:
        bookmark = Bookmark(
            node=self._me.name,
            log=self._lineage.identity,
            origin=self._lineage.origin,
            offset=advance.offset,
            anchor=advance.anchor,
            members=tuple(replica.members),
            data_dirs=bookmarks.data_dirs_of(replica),
        )
        self._folder.create(self._me.name)
        return bookmarks.write(self._folder, bookmark)
