"""All that the rest of peerfold may ask of a scheduler. Each rules version names one engine.

An engine keeps nothing between calls. What it wants to remember for speed goes into `Schedule.index`, which no one
else reads, so it is only ever given a schedule that it made itself, or an empty one.
"""

from collections.abc import Collection, Sequence
from typing import Protocol

from .model.edits import Edit, Outcome
from .model.records import Records
from .model.schedule import Schedule


class Reasons(Protocol):
    """Why the jobs of one schedule have no more than they do, in words and numbers. The wording decides nothing."""

    def why_waiting(self, job: str, /) -> str:
        """What a waiting job lacks."""
        ...

    def why_stopped(self, job: str, /) -> str:
        """Why a job was stopped whole on the way to this schedule."""
        ...

    def why_not_larger(self, job: str, /) -> dict[str, str]:
        """Why each task of a running job has no more workers."""
        ...


class Engine(Protocol):
    def reschedule(self, schedule: Schedule, clock: int, edits: Sequence[Edit]) -> Outcome:
        """Apply the edits, and decide who runs where. Doing it again with no edit moves nobody."""
        ...

    def edit_only(self, schedule: Schedule, clock: int, edits: Sequence[Edit]) -> Outcome:
        """The edits' own effect, for when `reschedule` has met a bug. The next one takes up what this leaves."""
        ...

    def restore(self, records: Records) -> Schedule:
        """Build a schedule and its index, from a snapshot or at an upgrade. Nobody moves."""
        ...

    def wake_at(self, schedule: Schedule) -> int:
        """The clock from which `reschedule` might move somebody with no edit at all."""
        ...

    def surely_stops_a_job(self, schedule: Schedule, nodes: Collection[str]) -> bool:
        """A quick answer to whether `EmptyNodes` would stop a job or a shard for want of room. False proves nothing."""
        ...

    def reasons(self, schedule: Schedule) -> Reasons: ...
