"""Keeping a node's bookmark ahead of every token that it hands to a worker."""

import logging

from ..client.data_dir import DataDir
from ..client.recovery import bookmarks
from ..client.recovery.bookmarks import Bookmark, Lineage
from ..client.snapshots import anchor_of
from ..reactions.messages import Identity
from ..replica.changes import Claimed, NodeJoined, NodeLeft
from ..replica.language.entry import Entry
from ..replica.reducer import Step
from ..replica.state import Replica
from . import linux

logger = logging.getLogger("peerfold")

_PAUSE_MS = 1000


class Bookmarker:
    """It sees each step before the loop does. It waits for the disk, which delays the fold and so no heartbeat."""

    def __init__(self, me: Identity, folder: DataDir, lineage: Lineage) -> None:
        self._me, self._folder, self._lineage = me, folder, lineage
        self._is_stale = self._has_failed = False
        self._written_at = 0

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
        bookmark = Bookmark(
            node=self._me.name,
            log=self._lineage.identity,
            origin=self._lineage.origin,
            offset=entry.offset,
            anchor=anchor_of(entry).hex(),
            members=tuple(replica.members),
            data_dirs=bookmarks.data_dirs_of(replica),
        )
        try:
            self._folder.create(self._me.name)
            bookmarks.write(self._folder, bookmark)
            self._is_stale = self._has_failed = False
        except OSError as error:  # a full disk must not stop the workers
            if not self._has_failed:
                risk = "a restore of the log may go unnoticed, and `recover` needs --highest-token"
                logger.warning("cannot write a bookmark in %s: %s; %s", self._folder.path, error.strerror, risk)
            self._has_failed = True
        self._written_at = linux.now()
