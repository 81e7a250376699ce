"""The schedule: the nodes, the jobs that run or wait, and which worker has which peer. It is immutable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from attrs import field

from ..base.arrays import Ints, sealed, where, zeros
from ..base.lean import lean
from ..base.maps import Map
from .demand import Age, Demand, JobScheduler
from .fair_share import History
from .machine import PEERS, Devices, Machine, Tags
from .queues import Tree, UserInQueue, UserUsage

PEER_BITS = 16
"""A seat is one integer: its node's row above these bits, the peer's index on that node in them."""
GAP = -1
"""The seat of a slot that has no worker."""
NO_SEATS = sealed(zeros(0))


GpuRequests = Mapping[tuple[int, int, int], int]
"""How often each request for cpu, memory and GPU has been seen, the longest unseen first."""


class Worker(NamedTuple):
    job: str
    task: int
    slot: int
    devices: Devices


class Peer(NamedTuple):
    node: str
    number: int

    def __str__(self) -> str:
        return f"{self.node}/{self.number}"


class Cause(StrEnum):
    """Why a worker was started or stopped."""

    ADMITTED = "admitted"
    SHARE = "share"
    NODE_LOST = "node-lost"
    JOB_ENDED = "job-ended"
    STARVED = "starved"
    STEPPED_ASIDE = "stepped-aside"
    PREEMPTED = "preempted"
    QUEUE_MAX = "queue-max"
    UPDATED = "updated"
    DRAINED = "drained"
    REBALANCED = "rebalanced"
    AVOIDED = "avoided"
    YIELDED = "yielded"
    FINISHED = "finished"


class Move(NamedTuple):
    """One slot's gain or loss of a peer."""

    started: bool
    job: str
    task: str
    slot: int
    node: str
    peer: int
    devices: Devices
    cause: Cause


def net_moves(moves: Iterable[Move]) -> list[Move]:
    """The moves, without each pair in which one undoes the other."""
    uncancelled: dict[tuple[object, ...], Move] = {}
    for move in moves:
        seat = move[1:-1]  # all but `started` and `cause`
        if uncancelled.pop(seat, None) is None:
            uncancelled[seat] = move
    return list(uncancelled.values())


class Preemption(NamedTuple):
    victim: str
    by: str


class SetAside(NamedTuple):
    """Nodes kept for a job that has waited too long. No other job may start on them."""

    job: str
    nodes: tuple[str, ...]


class Promise(NamedTuple):
    """A hold that is a time, and not whole nodes. Other jobs may start if they don't delay it."""

    job: str
    nodes: tuple[str, ...]
    """The nodes that its fixed units are to have."""
    start: int
    """The earliest clock at which the job fits, if the running ones end at their time limits."""


Hold = SetAside | Promise


class Round(NamedTuple):
    """How far an engine had come when the budget of an entry ran out."""

    tried: tuple[int, ...] = ()
    """The waiting jobs and running lanes that have had their turn: a job's number x MAX_TASKS + a lane's index."""
    changed: bool = False
    """Whether anything has changed since one of them had it, so that they all need another."""


class Host(NamedTuple):
    machine: Machine
    workers: tuple[Worker | None, ...]
    """The worker on each peer."""


Backlog = tuple[tuple[str, int], ...]
"""Unplaced shards in the order in which they are to get peers: each entry has a task's name, and a set of its slots."""


@lean(eq=False, kw_only=True)
class ScheduledJob:
    """A job that runs or waits."""

    demand: Demand
    number: int
    """Unique, and rising in order of submission."""
    rank: int | None
    """Rising in order of starting; None while the job waits."""
    seats: tuple[Ints, ...]
    """For each task, its seats by slot. The last is never a gap."""
    counts: tuple[int, ...]
    """For each task, how many workers it has."""
    age: Age
    backlog: Backlog = ()

    @classmethod
    def waiting(cls, demand: Demand, number: int, age: Age) -> ScheduledJob:
        tasks = len(demand.tasks)
        return cls(demand=demand, number=number, rank=None, seats=(NO_SEATS,) * tasks, counts=(0,) * tasks, age=age)

    def slots(self, task: int) -> list[int]:
        return where(self.seats[task] != GAP).tolist()

    def has_slot(self, task: int, slot: int) -> bool:
        return slot < len(self.seats[task]) and self.seats[task].item(slot) != GAP

    def part_with(self, task: int, slot: int) -> int | None:
        """The index of the task, or of that former part of it, in which the slot has a seat."""
        if self.has_slot(task, slot):
            return task
        return next((part for part in self.demand.parts_of(task) if self.has_slot(part, slot)), None)


class Column(StrEnum):
    """The arrays of a fleet, each with a value for every row."""

    PEERS = "peers"
    OPEN = "open"
    """Peers not taken by fixed workers."""
    IDLE = "idle"
    """Peers not taken at all."""
    ZONE = "zone"
    POSITION = "position"
    """The node's place in join order."""
    DEVICES = "devices"
    """The free thousandths of each GPU: the one column with two dimensions."""


def _no_columns() -> dict[Column, Ints]:
    return {name: sealed(zeros(0, 0) if name is Column.DEVICES else zeros(0)) for name in Column}


def capacity(columns: Mapping[Column, Ints], total: Mapping[str, Ints]) -> dict[str, int]:
    return {PEERS: int(columns[Column.PEERS].sum()), **{name: int(total[name].sum()) for name in sorted(total)}}


@lean(eq=False, kw_only=True)
class Fleet:
    """The nodes. Each has a row, the same in every column, which is reused after it leaves."""

    hosts: Map[int, Host] = field(factory=Map[int, Host])
    rows: Map[str, int] = field(factory=Map[str, int])
    order: Ints = NO_SEATS
    """The rows, in join order."""
    live: int = 0
    """The rows of the nodes that take new workers, as bits."""
    closed: int = 0
    """The rows of the other nodes."""
    closed_gpus: Map[int, Devices] = field(factory=Map[int, Devices])
    """By row, the GPUs that take no new worker."""
    tagged: Map[str, int] = field(factory=Map[str, int])
    """The rows with each tag, as bits."""
    zones: Mapping[str, int] = field(factory=dict[str, int])
    """The number by which the ZONE column knows each."""
    columns: Mapping[Column, Ints] = field(factory=_no_columns)
    total: Mapping[str, Ints] = field(factory=dict[str, Ints])
    free: Mapping[str, Ints] = field(factory=dict[str, Ints])
    """By resource, a column of what each node offers, and one of what is left."""
    floating_seated: Mapping[Tags, Ints] = field(factory=dict[Tags, Ints])
    """The floating workers on each node, by the tags that they need."""
    floating_booked: Mapping[Tags, int] = field(factory=dict[Tags, int])
    """The sums of `floating_seated`."""
    one_per_node: Map[str, int] = field(factory=Map[str, int])
    """For each task that has one worker a node, the rows that have it, as bits."""

    @property
    def peers(self) -> int:
        return int(self.columns[Column.PEERS].sum())

    def capacity(self) -> dict[str, int]:
        return capacity(self.columns, self.total)

    def is_closed(self, name: str) -> bool:
        return bool(self.closed >> self.rows[name] & 1)

    def host(self, name: str) -> Host:
        return self.hosts[self.rows[name]]

    def workers_on(self, node: str) -> Iterator[Worker]:
        """A node that has gone has none."""
        return filter(None, self.host(node).workers if node in self.rows else ())

    def peer(self, seat: int) -> Peer:
        row, number = divmod(seat, 1 << PEER_BITS)
        return Peer(self.hosts[row].machine.name, number)

    def worker(self, seat: int) -> Worker | None:
        row, number = divmod(seat, 1 << PEER_BITS)
        return self.hosts[row].workers[number]

    def job_on(self, peer: Peer) -> str | None:
        """The job that has this peer. Its node may have gone, or have come back with fewer peers."""
        workers = self.host(peer.node).workers if peer.node in self.rows else ()
        worker = workers[peer.number] if peer.number < len(workers) else None
        return worker.job if worker else None


@lean(eq=False, kw_only=True)
class QueueState:
    """All that a cluster keeps only once it has queues, reservations, preemption or `hold_after`."""

    tree: Tree
    usage: Ints
    """By resource and queue."""
    history: Map[str, History] = field(factory=Map[str, History])
    set_aside: Hold | None = None
    user_usage: UserUsage = field(factory=Map[UserInQueue, tuple[int, ...]])


@lean(eq=False, kw_only=True)
class Schedule:
    job_scheduler: JobScheduler = JobScheduler.BALANCED
    fleet: Fleet = field(factory=Fleet)
    jobs: Map[str, ScheduledJob] = field(factory=Map[str, ScheduledJob])
    numbered: Map[int, str] = field(factory=Map[int, str])
    """The jobs' names, by their numbers."""
    starts: int = 0
    """The next rank."""
    unsettled: tuple[str, ...] | None = None
    """After an edit that no cycle has followed, the running jobs that it touched."""
    round: Round | None = None
    """What the next entry goes on with. None if the schedule is at rest."""
    gpu_requests: GpuRequests = field(factory=dict[tuple[int, int, int], int])
    clock: int = 0
    """When it was made."""
    queue_state: QueueState | None = None
    index: object = None
    """What the engine that made it keeps for speed, and only that engine reads. Equal records give equal indexes."""

    @property
    def set_aside(self) -> Hold | None:
        return self.queue_state and self.queue_state.set_aside

    def peer_of(self, name: str, task: int, slot: int) -> Peer | None:
        scheduled = self.jobs[name]
        part = scheduled.part_with(task, slot)
        return None if part is None else self.fleet.peer(scheduled.seats[part].item(slot))

    def peers_of(self, name: str, task: int) -> dict[int, Peer]:
        """One task's allocation, by slot."""
        job = self.jobs[name]
        seats = [(slot, job.seats[part].item(slot)) for part in job.demand.parts_of(task) for slot in job.slots(part)]
        return {slot: self.fleet.peer(seat) for slot, seat in sorted(seats)}
