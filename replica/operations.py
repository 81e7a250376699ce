"""What operators have set going, and the work on it that entries have left for later ones."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from attrs import evolve, field

from ..scheduler.base.lean import lean
from ..scheduler.base.maps import Map
from ..scheduler.model.machine import Devices
from .slot import Slot


class Cordoned(NamedTuple):
    since: int
    """The offset at which it was cordoned or drained."""
    drained: bool


class CordonedGpus(NamedTuple):
    since: int
    """The offset of the latest change."""
    devices: Devices


class ChoreKind(StrEnum):
    RETRY = "retry"
    """Move a job's failing slots elsewhere."""
    REVERT = "revert"
    """Undo a job's rollout, which has halted."""
    DRAIN = "drain"
    """Begin or end the drain of a node. This is the one kind that names a node, and not a job."""
    VACATE = "vacate"
    """Move a job's workers off the nodes that are being drained."""
    REPLACE = "replace"
    """Have a job's rollout look through all its slots for those that are down, and so cost nothing to replace."""
    ROLL = "roll"
    REBALANCE = "rebalance"


class Chore(NamedTuple):
    kind: ChoreKind
    name: str


class EndedDependency(NamedTuple):
    dependent: str
    dependency: str
    state: str
    offset: int


class Recurrence(NamedTuple):
    """How far a job's schedule has come."""

    last_due: int
    """The timestamp of the last due time that was accepted, or else of when the schedule was set."""
    last_run: str | None = None


@lean(kw_only=True)
class Operations:
    """Times are by the replica's clock."""

    cordoned: Map[str, Cordoned] = field(factory=Map[str, Cordoned])
    cordoned_gpus: Map[str, CordonedGpus] = field(factory=Map[str, CordonedGpus])
    """Either kind of cordon outlasts its node's absence."""
    drains: tuple[tuple[str, bool], ...] = ()
    """The nodes that are being drained, oldest first, each with whether its drain has begun."""
    held: Map[str, int] = field(factory=Map[str, int])
    """By node, until when its slots wait for it."""
    rolling: Map[str, int] = field(factory=Map[str, int])
    """The jobs whose rollouts have not halted, and when they would for want of progress."""
    rebalancing: Map[str, bool] = field(factory=Map[str, bool])
    avoiding: Map[str, bool] = field(factory=Map[str, bool])
    """The jobs that avoid some node."""
    retrying: Map[str, Map[Slot, str]] = field(factory=Map[str, Map[Slot, str]])
    """By job, the slots that have yet to be tried elsewhere, each with the node on which it has failed."""
    reverting: Map[str, bool] = field(factory=Map[str, bool])
    """The jobs with `auto_revert` whose rollouts have halted, and have yet to be undone."""
    agenda: tuple[tuple[Chore, int], ...] = ()
    """What the next entry goes on with, in order, each with how many of its possible moves have been tried in vain."""
    lacking_room: Map[Chore, bool] = field(factory=Map[Chore, bool])
    """The chores that have found no room for their next move. Any change may bring some."""
    timeouts: Map[str, int] = field(factory=Map[str, int])
    """For a job that is being moved or rolled out, when one of its workers may next have had its `ready_timeout`."""

    dependents: Map[str, Map[str, bool]] = field(factory=Map[str, Map[str, bool]])
    """For a job that has not ended, those that wait for it."""
    ended_dependencies: tuple[EndedDependency, ...] = ()
    """The ends of jobs that have yet to be told to those that wait for them, oldest first."""
    schedules: Map[str, Recurrence] = field(factory=Map[str, Recurrence])

    @property
    def is_busy(self) -> bool:
        planned = self.drains or self.rolling or self.rebalancing or self.reverting
        return bool(planned or self.retrying or self.agenda or self.lacking_room or self.timeouts)

    def gpus_out(self, node: str) -> Devices:
        return self.cordoned_gpus.get(node, CordonedGpus(0, ())).devices

    def without_job(self, job: str) -> Operations:
        return evolve(
            self,
            rolling=self.rolling.discard(job),
            rebalancing=self.rebalancing.discard(job),
            avoiding=self.avoiding.discard(job),
            retrying=self.retrying.discard(job),
            reverting=self.reverting.discard(job),
            timeouts=self.timeouts.discard(job),
            schedules=self.schedules.discard(job),
        )

    def with_dependent(self, job: str, dependencies: Iterable[str]) -> Operations:
        changed = {name: self.dependents.get(name, Map[str, bool]()).set(job, True) for name in dependencies}
        return evolve(self, dependents=self.dependents.update(changed))

    def without_dependent(self, job: str, dependencies: Iterable[str]) -> Operations:
        dependents = self.dependents
        for name in filter(dependents.__contains__, dependencies):
            others = dependents[name].discard(job)
            dependents = dependents.set(name, others) if others else dependents.discard(name)
        return evolve(self, dependents=dependents)

    def with_ended_dependency(self, job: str, state: str, offset: int) -> Operations:
        ended = (
            EndedDependency(dependent=name, dependency=job, state=state, offset=offset) for name in self.dependents[job]
        )
        return evolve(
            self, dependents=self.dependents.discard(job), ended_dependencies=(*self.ended_dependencies, *ended)
        )
