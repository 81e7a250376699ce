"""Going on from a log that has been restored from a backup.

A token is an offset, so the log is filled up to the highest token that may have been handed out.
"""

import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...log.protocol import Log, LogError
from ...reactions.messages import BEATS_A_LEASE
from ...replica.language.commands import Configure, Heartbeat, Join
from ...replica.language.conventions import PADDING, RECOVERY_ID
from ...replica.language.entry import Envelope, encode
from ...replica.language.schema import Invalid
from ...replica.reducer import Step
from ...replica.state import Replica
from .. import snapshots
from ..follower import Follower
from ..history.archive import Archive
from ..identity import signed
from . import bookmarks
from .bookmarks import Bookmark

MOST_PADDING = 100_000_000
"""Five days of a thousand nodes' heartbeats. More is likely a slip of the finger, and could not be undone."""
_PADDING_AT_A_TIME = 10_000


class Survey(NamedTuple):
    """What is left to show how far the log had gone."""

    replica: Replica
    """The replica at the end of the restored log."""
    reached: int
    """The highest offset that any bookmark, snapshot or archive knows of."""
    witnesses: list[Bookmark]
    """The furthest bookmark of each node that has one on this machine."""
    unheard: list[str]
    """The members whose bookmarks are not at hand, and which may have gone further."""
    is_certain: bool
    """Whether surely no token was above `reached`: one of the witnesses saw the log last, and no member is unheard."""
    lost_jobs: list[str]
    """The jobs that are live in the newest snapshot, and missing or older in the log."""
    lost_segments: list[range]
    """The archive's segments that the restored log lacks, newest first."""


def survey(log: Log, data_dirs: Iterable[Path] = (), archive: Path | None = None) -> Survey:
    """Find out how far the log had gone. This changes nothing."""
    if not log.bounds():
        raise LogError(f"{log.address} has no entry; restore a backup of it first, or begin anew with `peerfold init`")
    lost_segments = Archive(archive).lost_segments(log) if archive else []
    replica = Follower(log, _last_replica_kept(log, archive)).catch_up()
    newest = _newest_snapshot(log)
    later = newest if newest and newest.offset > replica.offset else replica
    found = bookmarks.search(log, [replica, later], data_dirs)
    witnesses = list({each.node: each for each in sorted(found, key=lambda each: each.offset)}.values())
    sightings = [(later.offset, tuple(later.members)), *((each.offset, each.members) for each in witnesses)]
    last_seen, last_members = max(sightings)
    unheard = sorted(set(last_members) - {each.node for each in witnesses})
    return Survey(
        replica=replica,
        reached=max([last_seen, *(segment[-1] for segment in lost_segments)]),
        witnesses=witnesses,
        unheard=unheard,
        is_certain=not unheard and any(each.offset == last_seen or each.node in last_members for each in witnesses),
        lost_jobs=[name for name in later.schedule.jobs if later.jobs[name].deployment.revision > replica.offset],
        lost_segments=lost_segments,
    )


def _last_replica_kept(log: Log, archive: Path | None) -> Replica:
    """A trim after the backup has dropped the snapshot that the restored log begins at, but the archive has it."""
    replica = snapshots.load_newest(log, is_restored=True)
    if replica is None and archive:
        replica = Archive(archive).replica_before(log.bounds().start)
    if replica is None and (start := log.bounds().start):
        raise LogError(f"{log.address} begins at offset {start}, and has no snapshot to go on from; give its --archive")
    return replica or Replica()


def _newest_snapshot(log: Log) -> Replica | None:
    for _, data in snapshots.stored(log):
        with suppress(Invalid):
            return snapshots.unseal(data or b"").replica
    return None


def recover(
    log: Log, found: Survey, highest_token: int, archive: Path | None = None, reason: str | None = None
) -> Iterator[Step]:
    """Yields the step of each entry that it appends, and is done when they end. It can be run again if interrupted.

    Snapshots of the lost history stay where they are, and readers pass over them once this has written a newer one.
    """
    if highest_token < found.reached:
        raise Invalid(f"the log had reached offset {found.reached}, so a token may be higher than {highest_token}")
    if highest_token - found.replica.offset > MOST_PADDING:
        raise Invalid(f"a recovery appends at most {MOST_PADDING:,} entries, and {highest_token} would take more")
    reason = f"recovered from a backup that ends at offset {found.replica.offset}" + (f": {reason}" if reason else "")
    ending, follower = signed(Configure(), reason), Follower(log, found.replica)
    _refuse_if_in_use(follower)
    if archive:
        for segment in found.lost_segments:
            Archive(archive).set_aside(segment, archive / f"lost-after-{found.replica.offset}")
    # There is always some padding, since it is what stops a node that has been frozen or cut off meanwhile.
    until = max(highest_token, follower.replica.offset + 1)
    while (missing := until - follower.replica.offset) > 0:
        yield from _append(follower, [PADDING] * min(missing, _PADDING_AT_A_TIME))
    # It counts even if it meets a bug, or the `kill` that ends the bug could not be sent.
    *_, last = _append(follower, [encode(ending, Envelope(id=RECOVERY_ID + uuid.uuid4().hex))])
    snapshots.save(log, last.replica, last.entry)
    yield last


def _refuse_if_in_use(follower: Follower) -> None:
    """A node that runs on the restored log has handed out low tokens, and its workers would keep them."""
    longest = max((member.lease or 0 for member in follower.replica.members.values()), default=0)
    deadline = time.monotonic() + 2 * longest / BEATS_A_LEASE / 1000
    while time.monotonic() < deadline:
        for step in follower.poll_patiently():
            if isinstance(step.command, Join | Heartbeat):
                raise LogError(f"node {step.command.node} is running; stop every node before a recovery")


def _append(follower: Follower, entries: list[bytes]) -> Iterator[Step]:
    last = follower.log.append(entries)
    while follower.replica.offset < last:
        yield from follower.poll_patiently()
