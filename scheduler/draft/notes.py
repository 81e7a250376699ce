"""What a draft notes as it goes: what has been decided, and what has changed that the engine must look at."""

from attrs import Factory, define

from ..model.edits import EndItems
from ..model.schedule import Move, Preemption


@define
class Decided:
    """What has happened to workers and jobs so far, each in order. It becomes the `Outcome`."""

    moves: list[Move] = Factory(list[Move])
    preemptions: list[Preemption] = Factory(list[Preemption])
    started: dict[str, None] = Factory(dict[str, None])
    starved: list[str] = Factory(list[str])
    killed_by_loss: list[str] = Factory(list[str])


@define(kw_only=True)
class Changed:
    """What is different from the schedule that was at rest. The cycle looks no further than this gives reason to."""

    peers_lost: bool
    """Whether a node was lost, which lets a running job stop others to get its minimum back."""
    freed: set[int] | None
    """The rows that have gained room, which might let a waiting job start. None if anything might."""
    cleared: set[int] = Factory(set[int])
    """The rows on which fixed units have given way, which may have freed more than was needed."""
    newcomers: list[str] = Factory(list[str])
    """The waiting jobs that have yet to be tried."""
    ended_items: list[EndItems] = Factory(list[EndItems])
    capacity: bool = False
    """Whether the nodes or the queues have changed."""
