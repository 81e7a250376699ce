"""What a node tells a worker of a stream. Workers import this, so it imports nothing."""

from __future__ import annotations

from typing import Any, NamedTuple


class Endpoint(NamedTuple):
    """Where a worker listens."""

    host: str
    port: int
    key: str
    """Its public key, in Z85. It is also the name by which its frames are routed."""
    curve: bool


class Contact(NamedTuple):
    """The far end of one channel."""

    name: str
    """As `task/slot`."""
    channel: int
    endpoint: Endpoint


class Outlet(NamedTuple):
    """The way to one task downstream."""

    group_by: str | None
    receivers: list[Contact]


class Wiring(NamedTuple):
    """All that one worker needs for one epoch, in which every slot of its job has a worker that listens."""

    version: int
    epoch: int
    position: str | None
    """Of an input, its last checkpointed one, as JSON."""
    senders: list[Contact]
    outlets: list[Outlet]
    coordinator: Contact
    interval: int
    roster: list[Contact]
    """For the coordinator, every worker. Those that are not inputs have `NO_CHANNEL`."""

    @staticmethod
    def from_plain(plain: list[Any]) -> Wiring:
        def contact(plain: list[Any]) -> Contact:
            return Contact(plain[0], plain[1], Endpoint(*plain[2]))

        version, epoch, position, senders, outlets, coordinator, interval, roster = plain
        outlets = [Outlet(group_by, list(map(contact, receivers))) for group_by, receivers in outlets]
        senders, roster = list(map(contact, senders)), list(map(contact, roster))
        return Wiring(version, epoch, position, senders, outlets, contact(coordinator), interval, roster)


NO_CHANNEL = -1
