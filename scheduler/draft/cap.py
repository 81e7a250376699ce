"""A limit that is in the way."""

from typing import NamedTuple


class Cap(NamedTuple):
    """A queue's limit on one resource, by column and row in the tree, and by how much an ask would pass it."""

    queue: int
    resource: int
    excess: int
    user: int | None = None
    """The fingerprint of the user, if it is the queue's max per user."""
