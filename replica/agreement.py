"""Comparing the digests in heartbeats with one's own. This is outside the reducer, which it checks."""

from __future__ import annotations

from bisect import bisect_right
from operator import itemgetter

from ..scheduler.base.lean import lean
from .language.commands import Heartbeat
from .reducer import Step
from .state import Replica

_REMEMBERED = 1024


@lean()
class Agreement:
    digests: tuple[tuple[int, str], ...]
    """The latest digests, each with the offset from which it held."""
    dissenters: tuple[str, ...] = ()
    """The nodes whose digest differed. Either they or we are wrong."""

    @classmethod
    def starting_at(cls, replica: Replica) -> Agreement:
        return cls(((replica.offset, replica.digest),))

    def digest_at(self, offset: int) -> str | None:
        index = bisect_right(self.digests, offset, key=itemgetter(0))
        return self.digests[index - 1][1] if index else None

    def digest_to_compare(self, step: Step, me: str | None = None) -> str | None:
        """Ours, if the step is a heartbeat whose digest can be held against it."""
        beat = step.command
        if step.changes or step.rejected or not isinstance(beat, Heartbeat):
            return None
        return None if beat.node == me or beat.offset >= step.replica.offset else self.digest_at(beat.offset)

    def after(self, step: Step, me: str | None = None) -> Agreement:
        replica, beat = step.replica, step.command
        if step.changes:
            return Agreement((*self.digests[1 - _REMEMBERED :], (replica.offset, replica.digest)), self.dissenters)
        ours = self.digest_to_compare(step, me)
        if ours is None or not isinstance(beat, Heartbeat) or (ours == beat.digest and not self.dissenters):
            return self
        if ours != beat.digest:
            return Agreement(self.digests, tuple(sorted({*self.dissenters, beat.node})))
        # A dissenter's leaving proves nothing, until another node confirms our digest.
        still = (node for node in self.dissenters if node != beat.node and node in replica.members)
        return Agreement(self.digests, tuple(still))
