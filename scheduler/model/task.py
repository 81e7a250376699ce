"""What one task asks for, and the ways in which its workers can be placed."""

from __future__ import annotations

from enum import IntEnum, StrEnum

from attrs import evolve, frozen

from ..base.bits import ALL, lowest_set
from .machine import GPU, Resources, Tags

UNBOUNDED = 1 << 40


class Placement(StrEnum):
    SPREAD = "spread"
    TIGHTLY_PACK = "tightly-pack"
    DISTRIBUTE_EVENLY = "distribute-evenly"
    MINIMAL_FRAGMENTATION = "minimal-fragmentation"
    SINGLE_AZ_TIGHTLY_PACK = "single-az-tightly-pack"
    SINGLE_AZ_MINIMAL_FRAGMENTATION = "single-az-minimal-fragmentation"
    AZ_AWARE_TIGHTLY_PACK = "az-aware-tightly-pack"
    LEAST_STRANDING = "least-stranding"

    @property
    def needs_one_zone(self) -> bool:
        return self in (Placement.SINGLE_AZ_TIGHTLY_PACK, Placement.SINGLE_AZ_MINIMAL_FRAGMENTATION)

    @property
    def prefers_one_zone(self) -> bool:
        return self.needs_one_zone or self is Placement.AZ_AWARE_TIGHTLY_PACK


class Sizing(IntEnum):
    """What a task's workers above its minimum are. Only those of an ELASTIC task are extras."""

    ELASTIC = 0
    """Extras, if it can have any."""
    SHARDED = 1
    """The rest of a fixed number of shards."""
    PER_NODE = 2
    """One on each further node that suits it."""
    ITEMS = 3
    """Each runs one item of an array after another. They are wanted as extras are, and kept as desired ones are."""


@frozen(kw_only=True)
class TaskDemand:
    name: str
    low: int
    high: int
    """Its fewest workers and its most."""
    sizing: Sizing = Sizing.ELASTIC
    weight: int = 1
    """Its share, relative to the other tasks of its job."""
    tags: Tags = ()
    node: str | None = None
    resources: Resources = ()
    immovable: bool = False
    """Once the job runs, this task keeps exactly its workers, where they are."""
    slots: int = ALL
    """The set of the slot numbers that it may have. `parts.py` sets this field and the next three."""
    finished: int = 0
    """The set of the slots that have finished."""
    asked: tuple[int, int] | None = None
    """Its `asked_bounds`, where those may differ from `low` and `high`."""
    is_former: bool = False
    items_left: int | None = None
    """How many items an array has left, counted no further than the most workers that it asks for."""

    @property
    def gpu(self) -> int:
        """What one worker asks for, in thousandths."""
        return dict(self.resources).get(GPU, 0)

    @property
    def asked_bounds(self) -> tuple[int, int]:
        """What `low` and `high` would be if no slot or item had finished, and no slot were in a former part."""
        return self.asked or (self.low, self.high)

    @property
    def has_numbering(self) -> bool:
        """Whether it takes no new slot number. A set that has all numbers but a few is negative."""
        return self.slots >= 0

    def with_items_left(self, left: int) -> TaskDemand:
        low, high = asked = self.asked_bounds
        return evolve(self, low=min(low, left), high=min(high, left), asked=asked, items_left=min(high, left))

    def fixed_at(self, count: int) -> TaskDemand:
        if not self.finished:
            return evolve(self, low=count, high=count)
        size = count + self.finished.bit_count()
        return evolve(self, low=count, high=count, slots=lowest_set(self.slots, count), asked=(size, size))
