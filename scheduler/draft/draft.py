"""The scheduler's only mutable object: a schedule being changed, private to one entry."""

from collections.abc import Iterable, Mapping, Sequence
from heapq import heappop, heappush
from operator import gt, lt
from typing import ClassVar, TypeVar

from ..base.arrays import where
from ..model.demand import Age, Demand
from ..model.edits import Outcome
from ..model.schedule import Cause, Round, Schedule, ScheduledJob
from ..model.task import Placement, Sizing
from ..nodes.least_stranding import with_requests_of
from ..nodes.strategies import STRATEGIES, Strategy
from .bookings import Bookings
from .index import Index, index_of
from .job import DraftJob, DraftLane
from .job_order import JOB_ORDERS
from .notes import Changed, Decided
from .running_table import JOB, SIZING, RunningTable, lane_id, rows_of
from .slots import vacate
from .task_table import TaskTable
from .unit_table import UnitTable
from .waiting_table import WaitingTable


class Draft(Bookings):
    """Bookings can be rolled back to a checkpoint. Edits, starts, stops and seats are final.

    An engine may subclass it, to replace the two attributes below, `repair_order` and `why_dropped`.
    """

    strategies: ClassVar[Mapping[Placement, Strategy]] = STRATEGIES
    keeps_elastic_tasks: ClassVar[bool] = False

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        # The schedule's records, in forms that can be changed.
        self.job_scheduler, self.job_order = schedule.job_scheduler, JOB_ORDERS[schedule.job_scheduler]
        self.jobs, self.numbered = schedule.jobs, schedule.numbered
        self.starts, self.gpu_requests, self.clock = schedule.starts, schedule.gpu_requests, schedule.clock
        self.touched: dict[str, DraftJob] = {}
        """The jobs that have been opened. `jobs` has them as they were, until `commit`."""

        index = index_of(schedule)
        self._running, self.waiting = RunningTable(index.running), WaitingTable(index.waiting)
        self._elastic_units, self._all_units = UnitTable(index.elastic_units), UnitTable(index.all_units)
        self._elastic_tasks = TaskTable(index.elastic_tasks)

        self.sharing = schedule.queue_state and schedule.queue_state.tree.sharing
        """What the quotas are to follow, once the edits are done."""

        at_rest = schedule.unsettled is None
        self.decided, self.changed = Decided(), Changed(peers_lost=not at_rest, opened=set() if at_rest else None)
        self._short: list[tuple[tuple[int, ...], int, str]] = []
        """A heap of the running jobs that have been below their minimum: their `repair_order`, rank and name."""
        for job in schedule.unsettled or ():
            self.repost(self.job(job))

    # The tables catch up with the bookings when they are read, so a booking that is rolled back costs no keys.

    @property
    def running(self) -> RunningTable:
        self._post_bookings()
        return self._running

    @property
    def elastic_units(self) -> UnitTable:
        self._post_bookings()
        return self._elastic_units

    @property
    def all_units(self) -> UnitTable:
        self._post_bookings()
        return self._all_units

    @property
    def elastic_tasks(self) -> TaskTable:
        self._post_bookings()
        return self._elastic_tasks

    # Jobs: adding, opening, starting and stopping them.

    def add_job(self, demand: Demand, number: int, age: Age | None = None) -> None:
        age = age or Age(self.clock, self.clock)
        self.jobs = self.jobs.set(demand.job, ScheduledJob.waiting(demand, number, age))
        self.numbered = self.numbered.set(number, demand.job)
        self._wait(demand, number, age)
        if not demand.terms.is_blocked:
            self.changed.newcomers.append(demand.job)
        self.gpu_requests = with_requests_of(self.gpu_requests, demand)

    def drop_job(self, name: str, cause: Cause = Cause.JOB_ENDED) -> None:
        job = self.job(name)
        if job.rank is not None:
            self._stop(job, cause)
        elif not job.demand.terms.is_blocked:
            self.waiting.remove(job.demand, job.number)
        self._forget(job)

    def compact(self) -> None:
        """Drop stopped jobs' rows from the running table, so that one can come back with the rank that it had."""
        self._post_bookings()
        changes, self._running = self._running.changes, RunningTable(self._running.commit())
        self._running.changes = changes + 1
        self._find_rows()

    def _find_rows(self) -> None:
        for job in self.touched.values():
            job.row = None if job.rank is None else self._running.first_row(job.rank)
        for table in self._elastic_units, self._all_units, self._elastic_tasks:
            table.forget_rows()

    def reconsider(self) -> None:
        """Have every waiting job tried again."""
        self.changed.opened = None

    def open(self, rows: Iterable[int]) -> None:
        """Note that these nodes have gained room."""
        if self.changed.opened is not None:
            self.changed.opened.update(rows)

    def job(self, name: str) -> DraftJob:
        """Open a job for change, or return the one that is open."""
        job = self.touched.get(name)
        if job is None:
            scheduled = self.jobs[name]
            row = None if scheduled.rank is None else self._running.first_row(scheduled.rank)
            job = self.touched[name] = DraftJob(scheduled, self.job_order, row)
        return job

    def lane_at(self, row: int) -> DraftLane:
        """The lane in a row of the running table."""
        job = self.job(self.numbered[self._running.table.item(JOB, row)])
        return job.lanes[row - (job.row or 0)]

    def repair_order(self, job: DraftJob) -> tuple[int, ...]:
        """The lowest is repaired first, and of equals the one that started first."""
        return ()

    def next_short(self) -> DraftJob | None:
        """The first to repair of the running jobs that are below their minimum."""
        self._post_bookings()
        while self._short:
            _, rank, name = self._short[0]
            if (job := self.touched.get(name)) is not None and job.rank == rank and job.is_short:
                return job
            heappop(self._short)
        return None

    def start(self, job: DraftJob) -> None:
        """Make a waiting job, whose minimum is booked, the newest running one."""
        self.waiting.remove(job.demand, job.number)
        if job.age.after_loss:
            job.age = job.age._replace(after_loss=False)
        self.add_running(job, self.starts)
        self.starts += 1
        self.decided.started[job.demand.job] = None

    def add_running(self, job: DraftJob, rank: int) -> None:
        job.row, job.rank = self.running.add(job.demand, job.number, rank, self._traits(job)), rank
        if job.row + len(job.lanes) < len(self._running.held):
            self._find_rows()
        self.repost(job)

    def replace_running(self, revised: Sequence[ScheduledJob]) -> None:
        """Give running jobs other lanes for the workers that they have. The room is left as it is."""
        ranks = self._running.ranks.tobytes()
        for old in [self.job(each.demand.job) for each in revised]:
            self._note_units(old, old.rank or 0)
            self.running.remove(old.row or 0, len(old.lanes))
            self.charge(old, -1)
            old.rank = old.row = None
            del self.touched[old.demand.job]
        changes, self._running = self._running.changes, RunningTable(self._running.commit())
        jobs = {each.demand.job: DraftJob(each, self.job_order, None) for each in revised}
        self.jobs = self.jobs.update({each.demand.job: each for each in revised})
        self.touched |= jobs
        rows = (rows_of(job.demand, job.number, job.rank or 0, self._traits(job)) for job in jobs.values())
        self._running.changes = changes
        self._running.insert([row for each in rows for row in each])
        if self._running.ranks.tobytes() != ranks:  # other jobs' rows have shifted
            self._find_rows()
        for job in jobs.values():
            job.row = self._running.first_row(job.rank or 0)
            self.charge(job, 1)
            self.repost(job)

    def _traits(self, job: DraftJob) -> list[list[int]]:
        demand, tree = job.demand, self.quotas and self.quotas.tree
        return [tree.traits(demand, job.age, lane.need.amounts) for lane in demand.lanes] if tree else []

    def _wait(self, demand: Demand, number: int, age: Age) -> None:
        if not demand.terms.is_blocked:
            traits = self.quotas.tree.traits(demand, age, demand.request) if self.quotas else []
            self.waiting.add(demand, number, age, traits)

    def starve(self, job: DraftJob, cause: Cause = Cause.STARVED) -> None:
        """Stop a running job whole. It waits again, unless it had an immovable task running."""
        name = job.demand.job
        self._stop(job, cause)
        if name in self.decided.started:
            del self.decided.started[name]
        elif job.demand.has_immovable_task:
            self.decided.killed_by_loss.append(name)
            self._forget(job)
            return
        else:
            job.age = job.age._replace(waits_since=self.clock)
        self._wait(job.demand, job.number, job.age)
        self.decided.starved.append(name)

    def _stop(self, job: DraftJob, cause: Cause) -> None:
        self.strip(job)
        for lane in job.lanes:
            lane.dropped.clear()
        for task in range(len(job.seats)):
            self.open(job.rows(task).tolist())
            self.decided.moves += vacate(self.room, job, task, job.slots(task).tolist(), cause)
        self._note_units(job, job.rank or 0)
        self._running.remove(job.row or 0, len(job.lanes))
        job.rank = job.row = None
        job.backlog = ()
        job.favour(tuple(job.counts))

    def _forget(self, job: DraftJob) -> None:
        del self.touched[job.demand.job]
        self.jobs, self.numbered = self.jobs.discard(job.demand.job), self.numbered.discard(job.number)

    def why_dropped(self, lane: DraftLane) -> Cause:
        """The cause of the stops of a lane whose job goes on running."""
        return Cause.SHARE

    # Keeping the tables up to date.

    def _post_bookings(self) -> None:
        while self._rebooked:
            # A fixed lane may have as many units as before, but elsewhere.
            if (lane := self._rebooked.pop()).units != lane.posted or lane.moved:
                self.repost(lane.job)

    def repost(self, job: DraftJob) -> None:
        """Bring the tables up to date with one job."""
        if job.rank is not None:
            self._note_units(job, job.rank)
            if job.post(self._running):
                heappush(self._short, (self.repair_order(job), job.rank, job.demand.job))
            for index in job.demand.desiring_lanes:
                lane, row = job.lanes[index], (job.row or 0) + index
                low = (lane.low + lane.desired) * lane.need.peers
                self._running.post_desired(row, low=low, unplaced=lane.unplaced(self.room))

    def repost_per_node(self) -> None:
        """How many workers a per-node task lacks depends on which nodes are open."""
        for row in where(self.running.table[SIZING] == Sizing.PER_NODE).tolist() if self.room.one_per_node else ():
            self.repost(self.lane_at(row).job)

    def _note_units(self, job: DraftJob, rank: int) -> None:
        for index in job.demand.elastic_lanes:
            self._elastic_units.note(lane_id(rank, index), job.lanes[index])
        for index, lane in enumerate(job.lanes):
            if not lane.need.floats:
                self._all_units.note(lane_id(rank, index), lane)
            if self.quotas and self.keeps_elastic_tasks and lane.can_grow:
                self._elastic_tasks.note(lane_id(rank, index), lane)

    def favour_the_granted(self) -> bool:
        """Let ties favour what each task is granted now, as they will once it is seated.

        Returns whether that has reordered some job's lanes so that a lane could now take from another job.
        """
        running, shifted = self.running, False
        for job in self.touched.values():
            if job.row is None or (granted := job.granted()) == job.kept:
                continue
            rows = slice(job.row, job.row + len(job.lanes))
            before = (running.wants[rows].tolist(), running.gives[rows].tolist()) if len(job.lanes) > 1 else None
            job.favour(granted)
            job.post(running)
            if before is not None and not shifted:
                wants_earlier = any(map(lt, running.wants[rows].tolist(), before[0]))
                gives_later = any(map(gt, running.gives[rows].tolist(), before[1]))
                shifted = wants_earlier or gives_later
        return shifted

    def commit(self, *, settled: bool = True, left: Round | None = None, spent: int = 0) -> Outcome:
        self._post_bookings()
        committed = {name: job.commit() for name, job in self.touched.items()}
        running = (name for name, scheduled in committed.items() if scheduled.rank is not None)
        index = Index(
            running=self._running.commit(),
            waiting=self.waiting.table,
            elastic_units=self._elastic_units.table,
            all_units=self._all_units.table,
            elastic_tasks=self._elastic_tasks.table,
        )
        schedule = Schedule(
            job_scheduler=self.job_scheduler,
            fleet=self.room.commit(),
            jobs=self.jobs.update(committed),
            numbered=self.numbered,
            starts=self.starts,
            unsettled=None if settled else tuple(sorted(running)),
            round=left,
            gpu_requests=self.gpu_requests,
            clock=self.clock,
            queue_state=self.quotas and self.quotas.commit(),
            index=index,
        )
        return Outcome(
            schedule=schedule,
            moves=self.decided.moves,
            preemptions=self.decided.preemptions,
            starved=self.decided.starved,
            killed_by_loss=self.decided.killed_by_loss,
            spent=spent,
        )


AnyDraft = TypeVar("AnyDraft", bound=Draft)
