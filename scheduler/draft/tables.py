"""The jobs that a draft has touched, and keeping its tables in step with them.

To *post* a job is to write what its lanes are granted, and their keys, into the tables.
"""

from collections.abc import Sequence
from heapq import heappop, heappush
from operator import gt, lt
from typing import ClassVar

from ..base.arrays import where
from ..model.schedule import Schedule, ScheduledJob
from ..model.task import Sizing
from .bookings import Bookings
from .gpu_table import GpuTable
from .index import Index, index_of
from .job import DraftJob, DraftLane
from .job_order import JOB_ORDERS
from .keys import post_keys
from .running_table import JOB, SIZING, RunningTable, lane_id, rows_of
from .task_table import TaskTable
from .unit_table import UnitTable
from .waiting_table import WaitingTable


class Tables(Bookings):
    """The part of a draft by which an engine finds jobs without visiting them all."""

    keeps_sharing_tables: ClassVar[bool] = False
    """Whether the engine reads `elastic_tasks` and `gpus` in a shared cluster. If not, those tables stay empty."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.job_scheduler, self.job_order = schedule.job_scheduler, JOB_ORDERS[schedule.job_scheduler]
        self.jobs, self.numbered = schedule.jobs, schedule.numbered
        self.touched: dict[str, DraftJob] = {}
        """The jobs that `job` has made changeable. `jobs` has them as they were, until the draft is committed."""
        index = index_of(schedule)
        self._running, self.waiting = RunningTable(index.running), WaitingTable(index.waiting)
        self._elastic_units, self._all_units = UnitTable(index.elastic_units), UnitTable(index.all_units)
        self._elastic_tasks, self._gpus = TaskTable(index.elastic_tasks), GpuTable(index.gpus, self.room)
        self._short: list[tuple[tuple[int, ...], int, str]] = []
        """A heap of the running jobs that have been below their minimum: their `repair_order`, rank and name."""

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

    @property
    def gpus(self) -> GpuTable:
        self._post_bookings()
        return self._gpus

    # Finding jobs.

    def job(self, name: str) -> DraftJob:
        """A job in the form that can be changed. Every call gives the same object."""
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
        """The next job to repair, if any running one is below its minimum."""
        self._post_bookings()
        while self._short:
            _, rank, name = self._short[0]
            if (job := self.touched.get(name)) is not None and job.rank == rank and job.is_short:
                return job
            heappop(self._short)
        return None

    # Adding and removing rows of the running table.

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

    def _remove_running(self, job: DraftJob) -> None:
        self._note_units(job, job.rank or 0)
        self._running.remove(job.row or 0, len(job.lanes))
        job.rank = job.row = None

    def compact(self) -> None:
        """Drop stopped jobs' rows from the running table, so that one can come back with the rank that it had."""
        self._post_bookings()
        changes, self._running = self._running.changes, RunningTable(self._running.commit())
        self._running.changes = changes + 1
        self._find_rows()

    def _find_rows(self) -> None:
        for job in self.touched.values():
            job.row = None if job.rank is None else self._running.first_row(job.rank)
        for table in self._elastic_units, self._all_units, self._elastic_tasks, self._gpus:
            table.forget_rows()

    # Posting.

    def _post_bookings(self) -> None:
        while self._rebooked:
            # A fixed lane may have as many units as before, but elsewhere.
            if (lane := self._rebooked.pop()).units != lane.posted or lane.moved:
                self.repost(lane.job)

    def repost(self, job: DraftJob) -> None:
        """Bring the tables up to date with one job."""
        if job.rank is not None:
            self._note_units(job, job.rank)
            if post_keys(job, self._running):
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
            if self.quotas and self.keeps_sharing_tables:
                if lane.can_grow:
                    self._elastic_tasks.note(lane_id(rank, index), lane)
                if lane.need.gpu:
                    self._gpus.note(lane_id(rank, index), lane)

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
            post_keys(job, running)
            if before is not None and not shifted:
                wants_earlier = any(map(lt, running.wants[rows].tolist(), before[0]))
                gives_later = any(map(gt, running.gives[rows].tolist(), before[1]))
                shifted = wants_earlier or gives_later
        return shifted

    def _commit_index(self) -> Index:
        return Index(
            running=self._running.commit(),
            waiting=self.waiting.table,
            elastic_units=self._elastic_units.table,
            all_units=self._all_units.table,
            elastic_tasks=self._elastic_tasks.table,
            gpus=self._gpus.table,
        )
