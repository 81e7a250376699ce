"""The sending half of a session: values into batches, and batches onto links as their credit allows."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from ...reactions.wiring import Contact, Outlet
from .frames import BATCH_BYTES, NARROWEST_WINDOW, Frame, Kind
from .keys import slot_of

_WIDEST_CUT = 16
"""The most batches' worth of values that gather before they are queued."""


class Link:
    """The channel to one receiver."""

    def __init__(self, contact: Contact) -> None:
        self.contact = contact
        self.backlog = self.sent = self.credit = 0
        """The cost of the frames that wait, of those that have left, and of all that the receiver has allowed."""
        self.window = NARROWEST_WINDOW
        """How much the receiver wants on its way at a time. Zero once its function has returned."""
        self._queue: deque[Frame] = deque()

    @property
    def is_full(self) -> bool:
        return self.backlog > (self.window or BATCH_BYTES) // 2

    def push(self, kind: Kind, body: bytes) -> None:
        self._queue.append(frame := Frame(self.contact.channel, kind, self.sent + self.backlog, body))
        self.backlog += frame.cost

    def sendable(self) -> Iterator[Frame]:
        while self._queue and self.sent < self.credit:
            frame = self._queue.popleft()
            self.sent, self.backlog = self.sent + frame.cost, self.backlog - frame.cost
            yield frame


class _Shared:
    """Values are dealt round the receivers that are keeping up."""

    def __init__(self, links: list[Link]) -> None:
        self.links = deque(links)

    def readers(self) -> list[Link]:
        return [link for link in self.links if link.window] or list(self.links)

    def deal(self, values: list[bytes]) -> None:
        readers = self.readers()
        idle = [link for link in readers if not link.backlog]
        links = idle or [min(readers, key=lambda link: (link.is_full, link.backlog))]
        for turn, link in enumerate(links[: len(values)]):
            link.push(Kind.DATA, b"".join(values[turn :: len(links)]))
        self.links.rotate(-len(values))


class Grouped:
    """Values go by their key."""

    def __init__(self, links: list[Link], field: str) -> None:
        self.links, self._field = links, field
        self.batches = [list[bytes]() for _ in links]

    def batch_for(self, value: Any) -> list[bytes]:
        try:
            key = value[self._field]
        except (LookupError, TypeError):
            task = self.links[0].contact.name.partition("/")[0]
            raise ValueError(f"task {task} is grouped by {self._field!r}, which {value!r:.200} does not have") from None
        return self.batches[slot_of(key, len(self.batches))]


def _emptied(batch: list[bytes]) -> list[bytes]:
    """Take out the batch's values so far. The task's thread may be appending more, without the lock."""
    values = batch[:]
    del batch[: len(values)]
    return values


class Outbox:
    def __init__(self, outlets: list[Outlet]) -> None:
        routes = [(group_by, list(map(Link, receivers))) for group_by, receivers in outlets]
        self.links = [link for _, links in routes for link in links]
        self.grouped = [Grouped(links, group_by) for group_by, links in routes if group_by is not None]
        self._shared = [_Shared(links) for group_by, links in routes if group_by is None]
        self.undealt: list[bytes] = []
        """The packed values that have yet to go to the tasks that are not grouped."""

    def budget(self) -> int:
        """How many bytes of values to gather before they are cut into batches."""
        routes = [route.readers() for route in self._shared] + [route.links for route in self.grouped]
        sizes = (
            sum(min(link.window // 4, BATCH_BYTES) if link.window else BATCH_BYTES for link in links)
            for links in routes
        )
        return min(*sizes, _WIDEST_CUT * BATCH_BYTES) if routes else 0

    def has_values(self) -> bool:
        return bool(self.undealt) or any(batch for route in self.grouped for batch in route.batches)

    def cut(self, *, idle_only: bool = False) -> bool:
        """Queue the values as batches, or only those that would leave at once. Returns whether it has queued any."""
        behind = idle_only and any(all(link.backlog for link in route.readers()) for route in self._shared)
        if queued := bool(self.undealt) and not behind:
            values = _emptied(self.undealt)
            for route in self._shared:
                route.deal(values)
        for route in self.grouped:
            for link, batch in zip(route.links, route.batches, strict=True):
                if batch and not (idle_only and link.backlog):
                    link.push(Kind.DATA, b"".join(_emptied(batch)))
                    queued = True
        return queued

    def mark(self, kind: Kind, body: bytes = b"") -> None:
        """Put a barrier or the end behind all that has been sent."""
        self.cut()
        for link in self.links:
            link.push(kind, body)

    def is_full(self) -> bool:
        keyed = any(link.is_full for route in self.grouped for link in route.links)
        return keyed or any(all(link.is_full for link in route.readers()) for route in self._shared)
