"""Small integers for the channels of one job at one version, computed both ways and never stored."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from ..scheduler.base.lean import lean
from ..scheduler.model.schedule import ScheduledJob
from .language.job_spec import JobSpec


class Channel(NamedTuple):
    sender: tuple[str, int] | None
    """The task and slot of a worker directly upstream. None is the coordinator, which feeds input tasks."""
    task: str
    slot: int | None
    """A grouped task has a channel per slot; the slots of any other share one, None."""


class _Block(NamedTuple):
    """The channels from one task, or the coordinator, to another. Their ids are consecutive."""

    source: str | None
    senders: list[int]
    task: str
    slots: list[int] | None

    @property
    def width(self) -> int:
        return 1 if self.slots is None else len(self.slots)


@lean(eq=False)
class ShortIds:
    """The ids are dense from 0, and depend on this job's live slots alone."""

    _spec: JobSpec
    _scheduled: ScheduledJob

    @cached_property
    def _blocks(self) -> list[_Block]:
        job, live = self._scheduled, dict[str, list[int]]()
        for index, task in enumerate(self._spec.tasks):
            live[task.name] = sorted(slot for part in job.demand.parts_of(index) for slot in job.slots(part))
        return [
            _Block(source, live[source] if source else [0], task.name, live[task.name] if task.group_by else None)
            for task in self._spec.tasks
            for source in task.after or (None,)
        ]

    @cached_property
    def _firsts(self) -> list[int]:
        return list(accumulate((len(block.senders) * block.width for block in self._blocks), initial=0))

    @cached_property
    def _block_of(self) -> dict[tuple[str | None, str], int]:
        return {(block.source, block.task): index for index, block in enumerate(self._blocks)}

    def __len__(self) -> int:
        return self._firsts[-1]

    def id_of(self, channel: Channel) -> int:
        """Raises KeyError if the job has no such channel at this version."""
        source, sender = channel.sender or (None, 0)
        try:
            block = self._blocks[index := self._block_of[source, channel.task]]
            column = 0 if block.slots is None and channel.slot is None else _rank(block.slots, channel.slot)
            return self._firsts[index] + _rank(block.senders, sender) * block.width + column
        except KeyError:
            raise KeyError(channel) from None

    def channel_of(self, short_id: int) -> Channel:
        """Raises KeyError if no channel has this id at this version."""
        if not 0 <= short_id < len(self):
            raise KeyError(short_id)
        block = self._blocks[index := bisect_right(self._firsts, short_id) - 1]
        sender, column = divmod(short_id - self._firsts[index], block.width)
        return Channel(
            (block.source, block.senders[sender]) if block.source else None,
            block.task,
            None if block.slots is None else block.slots[column],
        )


def _rank(slots: list[int] | None, slot: int | None) -> int:
    if slots is not None and slot is not None and slots[(rank := bisect_left(slots, slot)) : rank + 1] == [slot]:
        return rank
    raise KeyError(slot)
