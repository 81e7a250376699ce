"""The sending half of a session: values into batches, and batches onto links as their credit allows."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

from ...reactions.wiring import Contact, Outlet
from .frames import BATCH_BYTES, Frame, Kind
from .keys import slot_of

_BACKLOG_BYTES = 4 * BATCH_BYTES
_WIDEST_CUT = 16


class Link:
    """To one receiver."""

    def __init__(self, contact: Contact) -> None:
        self.contact = contact
        self.open = bytearray()
        """The batch that is being filled. The task's thread appends to it without the lock."""
        self.backlog = self.sent = self.credit = 0
        self._queue: deque[Frame] = deque()

    def push(self, kind: Kind, body: bytes) -> None:
        self._queue.append(frame := Frame(self.contact.channel, kind, self.sent + self.backlog, body))
        self.backlog += frame.cost

    def sendable(self) -> Iterator[Frame]:
        while self._queue and self.sent < self.credit:
            frame = self._queue.popleft()
            self.sent, self.backlog = self.sent + frame.cost, self.backlog - frame.cost
            yield frame


class _Shared:
    """Values go round the receivers. A batch for one that is behind goes to another."""

    def __init__(self, links: list[Link]) -> None:
        self.links = links
        # The value lands in the default of `next`, so no Python code runs for it.
        self.pick: Callable[[Any], bytearray] = partial(next, cycle([link.open for link in links]))

    def carrier(self, link: Link) -> Link:
        return min(self.links, key=lambda each: each.backlog) if link.backlog else link

    def is_full(self) -> bool:
        return all(link.backlog > _BACKLOG_BYTES for link in self.links)


class _Grouped:
    def __init__(self, links: list[Link], field: str) -> None:
        self.links, self._field = links, field

    def pick(self, value: Any) -> bytearray:
        try:
            key = value[self._field]
        except (LookupError, TypeError):
            task = self.links[0].contact.name.partition("/")[0]
            raise ValueError(f"task {task} is grouped by {self._field!r}, which {value!r:.200} does not have") from None
        return self.links[slot_of(key, len(self.links))].open

    def carrier(self, link: Link) -> Link:
        return link

    def is_full(self) -> bool:
        return any(link.backlog > _BACKLOG_BYTES for link in self.links)


class Outbox:
    def __init__(self, outlets: list[Outlet]) -> None:
        self._routes: list[_Shared | _Grouped] = []
        for group_by, receivers in outlets:
            links = list(map(Link, receivers))
            self._routes.append(_Shared(links) if group_by is None else _Grouped(links, group_by))
        self.links = [link for route in self._routes for link in route.links]
        self.picks = [route.pick for route in self._routes]
        """For each task downstream, from a value to the batch that it belongs in."""
        self.cut_every = BATCH_BYTES * min(max(len(self.links), 1), _WIDEST_CUT)

    def cut(self, *, idle_only: bool = False) -> bool:
        """Queue the open batches, or only those that would leave at once. Returns whether any had values."""
        found = False
        for route in self._routes:
            for link in route.links:
                found |= (size := len(link.open)) > 0
                if size and not ((carrier := route.carrier(link)).backlog and idle_only):
                    carrier.push(Kind.DATA, bytes(link.open[:size]))
                    del link.open[:size]
        return found

    def mark(self, kind: Kind, body: bytes = b"") -> None:
        """Put a barrier or the end behind all that has been sent."""
        self.cut()
        for link in self.links:
            link.push(kind, body)

    def is_full(self) -> bool:
        return any(route.is_full() for route in self._routes)
