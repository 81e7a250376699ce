"""What an engine is told, and what it answers.

An edit says what an entry has done to the nodes, the jobs or the settings. Who moves because of it is for the engine
to decide. The edits of one entry are applied in order, so an earlier one may have removed the job or node that a later
one names; those that say so then do nothing.
"""

from collections.abc import Sequence

from ..base.lean import lean
from .demand import Demand, JobScheduler
from .machine import Devices, Machine
from .queues import Sharing
from .schedule import Cause, Move, Preemption, Schedule

NamedSlots = tuple[tuple[str, int], ...]
"""Slots of one job, each as its task's name and its number. A colocated set is named whole."""


@lean()
class AddNode:
    machine: Machine


@lean()
class DropNode:
    """The node has gone, and its workers with it."""

    node: str


@lean()
class SetClosed:
    """A closed node keeps its workers, and takes no new one. Nothing happens if the node has gone."""

    node: str
    closed: bool


@lean()
class SetClosedGpus:
    """These of the node's GPUs, and no others, keep their workers and take no new one. Nothing if it has gone."""

    node: str
    devices: Devices


@lean()
class EmptyNodes:
    """What draining the nodes would come to, in one step: they go, but no job is stopped for another's sake."""

    nodes: tuple[str, ...]


@lean()
class AddJob:
    demand: Demand
    number: int
    """Unique, and rising in order of submission."""


@lean()
class DropJob:
    """The job has ended. Nothing happens if it has gone already."""

    job: str


@lean()
class Revise:
    """The job has a new demand. It keeps its rank, and each worker that still fits where it is."""

    demand: Demand


@lean()
class Avoid:
    """From now on these nodes, and no others, get no new worker of the job. Nothing happens if it has gone."""

    job: str
    nodes: tuple[str, ...]


@lean()
class Displace:
    """Stop these workers, each with its colocated set, so that they are placed anew."""

    job: str
    slots: tuple[tuple[int, int], ...]
    """Each is a task's index and a slot's number."""
    cause: Cause


@lean()
class Finish:
    """These slots hold nothing and need nothing from now on. The job has others left. Nothing if it has gone."""

    job: str
    slots: NamedSlots
    stops_growth: bool = False
    """The job's other tasks take no new slot number either."""


@lean()
class Rerun:
    """These finished slots, or with None all, need workers again. Nothing happens if the job has gone."""

    job: str
    slots: NamedSlots | None = None


@lean()
class HandOver:
    """These slots, or with None all, leave their former parts. Those that no longer fit where they are, move."""

    job: str
    slots: NamedSlots | None = None


@lean(kw_only=True)
class EndItems:
    """Some of an array's items are over. Nothing happens if the job has gone."""

    job: str
    task: str
    left: int
    """How many items run, or have yet to."""
    idle: tuple[int, ...]
    """The slots that have no item now. Their room goes to whoever is first in the order, which may be their own job."""


@lean(kw_only=True)
class SetRunTime:
    """A job's time limit counts from elsewhere than the engine has assumed. `Age` explains the fields."""

    job: str
    started: int
    ran: int


@lean()
class SetJobScheduler:
    job_scheduler: JobScheduler


@lean()
class SetSharing:
    sharing: Sharing


@lean()
class RetryWaiting:
    """Try every waiting job, even one for which no room seems to have come free."""


@lean()
class Wake:
    """Nothing has changed but the time, or the rules."""


Edit = (
    AddNode
    | DropNode
    | SetClosed
    | SetClosedGpus
    | EmptyNodes
    | AddJob
    | DropJob
    | Revise
    | Avoid
    | Displace
    | Finish
    | Rerun
    | HandOver
    | EndItems
    | SetRunTime
    | SetJobScheduler
    | SetSharing
    | RetryWaiting
    | Wake
)


@lean(kw_only=True)
class Outcome:
    """The schedule after some edits, and the decisions that led to it."""

    schedule: Schedule
    moves: Sequence[Move]
    preemptions: Sequence[Preemption]
    starved: Sequence[str]
    """The jobs that were stopped whole, and went back to waiting."""
    killed_by_loss: Sequence[str]
    """The jobs that lost an immovable worker, and are gone from the schedule."""
    spent: int = 0
    """How much of the budget of an entry it took. An engine without a budget counts nothing."""
    fault: str | None = None
    """The bug that scheduling met, if the edits have had only their own effect."""

    @property
    def stopped_for_room(self) -> list[str]:
        """The running jobs that were stopped whole for want of room, and not by a preemption."""
        preempted = {victim for victim, _ in self.preemptions}
        return [job for job in (*self.killed_by_loss, *self.starved) if job not in preempted]
