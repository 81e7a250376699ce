"""The nodes that a cluster has lost. The replica forgets a node that has gone, so only the history has them."""

from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from ...replica.changes import Change, NodeLeft
from ...replica.event import Event
from ...replica.language.commands import Evict, Leave
from ...replica.state import Replica
from ...scheduler.model.schedule import Cause, Move
from . import indexed
from .index.rows import mentions
from .moment import Past

_RECENT_ENTRIES = 8192


class Loss(NamedTuple):
    node: str
    how: str
    event: Event


def losses_in(past: Past, offsets: range) -> Iterator[Loss]:
    """The latest first. A node that left in order with no workers is no loss."""
    for event, _ in indexed.read_back(past, offsets, mentions(Evict.name, Leave.name, Cause.NODE_LOST.value)):
        yield from (Loss(node, how, event) for node, how in _lost_in(event).items())


def missing_nodes(past: Past, replica: Replica) -> list[Loss]:
    """The nodes that were lost in the last few thousand entries and have not come back, the latest first."""
    recent = range(max(past.earliest(), replica.offset - _RECENT_ENTRIES), replica.offset + 1)
    latest: dict[str, Loss] = {}
    for loss in losses_in(past, recent):
        latest.setdefault(loss.node, loss)
    return [loss for loss in latest.values() if loss.node not in replica.schedule.fleet.rows]


def is_lost_slot(change: Change) -> TypeGuard[Move]:
    return isinstance(change, Move) and not change.started and change.cause is Cause.NODE_LOST


def _lost_in(event: Event) -> dict[str, str]:
    """Each node, with how it went."""
    lost = {move.node: "did not return from its hold" for move in filter(is_lost_slot, event.changes)}
    for change in event.changes:
        if isinstance(change, NodeLeft) and (change.evicted or event.reports_crash):
            lost[change.node] = "was evicted" if change.evicted else "crashed"
        elif isinstance(change, NodeLeft) and change.node in lost:
            lost[change.node] = "left"
    return lost
