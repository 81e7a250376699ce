"""What a node can tell about itself from entries that it has fetched, and has yet to fold.

One entry can take longer than a lease to fold. Whether a heartbeat will be accepted depends only on the heartbeats,
evictions and leaves that name its node, so the lease need not wait for the entries in between.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..replica.language.commands import Evict, Heartbeat, Join, Leave
from ..replica.language.entry import Entry, pop_command, pop_envelope, unpack
from ..replica.language.schema import Invalid
from ..replica.state import Replica
from .messages import Identity, Mention

_MEMBERSHIP = {command.name: command for command in (Join, Heartbeat, Leave, Evict)}


def mentions_of(me: Identity, entries: Iterable[Entry]) -> list[Mention]:
    """The entries that bear on this process's membership."""
    mentions, name = list[Mention](), me.name.encode()
    for entry in entries:
        if name not in entry.data:  # spares decoding most entries twice
            continue
        with suppress(Invalid):  # the reducer will reject it
            pop_envelope(table := unpack(entry.data))
            if table.get("command") not in tuple(_MEMBERSHIP):  # spares wording a rejection for each claim
                continue
            command = pop_command(table, _MEMBERSHIP, me.rules)
            is_own = isinstance(command, Join | Heartbeat | Leave) and command.process == me.process
            if is_own or (isinstance(command, Evict) and command.node == me.name):
                mentions.append(Mention(entry.offset, command))
    return mentions


def last_sure_beat(me: Identity, replica: Replica, unfolded: Sequence[Mention]) -> int | None:
    """The number of the newest beat that the reducer has accepted or is sure to. None if this process is no member."""
    if not me.is_member(replica):
        return None
    last_offset, last_number, _ = replica.beats[me.name]
    for offset, command in unfolded:
        match command:
            case Heartbeat() if command.beat > last_number:
                last_offset, last_number = offset, command.beat
            case Evict() if command.heartbeat == last_offset:
                break
            case Leave():
                break
            case _:
                pass
    return last_number


def may_be_member(me: Identity, replica: Replica, unfolded: Sequence[Mention]) -> bool:
    """The others count from a join when they fold it, so heartbeats must follow it before this node has."""
    return me.is_member(replica) or any(isinstance(mention.command, Join) for mention in unfolded)
