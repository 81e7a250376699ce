"""The scheduler's only mutable object: a schedule being changed, private to one entry."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from operator import gt, lt

from attrs import frozen

from ...base.arrays import Ints
from ...model.demand import Age, Demand
from ...model.schedule import Cause, Move, Preemption, Schedule, Tenant
from ...nodes.least_stranding import with_shapes_of
from ...nodes.room import Room
from .job import NEW, LaneShare, Share, Spot
from .job_order import POLICIES
from .quotas import Quotas
from .running_table import JOB, NO_GIVE, Line, Turn, lane_id
from .slots import vacate
from .unit_table import Holdings
from .waiting_table import Waiting

Booking = tuple[LaneShare, int, Spot | None]
"""One line of the journal: a lane, its change in units, and for a fixed lane the spot."""


@frozen
class Outcome:
    schedule: Schedule
    moves: Sequence[Move]
    uprooted: Sequence[str]
    """The jobs that lost a rooted worker, and are gone from the schedule."""
    preemptions: Sequence[Preemption]
    starved: Sequence[str]
    """The jobs that were stopped whole, and went back to waiting."""
    fault: str | None = None


class Draft:
    """Bookings can be rolled back to a checkpoint. Edits, starts, stops and seats are final."""

    def __init__(self, schedule: Schedule) -> None:
        self.job_scheduler, self.policy = schedule.job_scheduler, POLICIES[schedule.job_scheduler]
        self.tenants, self.numbered = schedule.tenants, schedule.numbered
        self.room, self._line, self.waiting = Room(schedule.fleet), Line(schedule.lanes), Waiting(schedule.waiting)
        self.starts, self.shapes = schedule.starts, schedule.shapes
        self._holdings = Holdings(schedule.holdings)
        self.clock = schedule.clock
        self.quotas = schedule.ledger and Quotas(schedule.ledger, self.room)
        """None in a cluster that is not shared between queues."""
        self.sharing = schedule.ledger and schedule.ledger.tree.sharing
        """What the quotas are to follow, once the edits are done."""
        self.resized = False
        self.homebound: frozenset[str] = frozenset()
        """The jobs whose extras may take none from other queues."""
        self.shares: dict[str, Share] = {}
        self.journal: list[Booking] = []
        self.moves: list[Move] = []
        self.preemptions: list[Preemption] = []
        self.newcomers: list[str] = []
        self.started: dict[str, None] = {}
        """In order."""
        self.uprooted: list[str] = []
        self.starved: list[str] = []
        self.peers_lost = schedule.unsettled is not None
        self.opened: set[int] | None = None if self.peers_lost else set()
        """The rows that have gained room, which might let a waiting job start. None if anything might."""
        self.cleared: set[int] = set()
        """The rows on which fixed units have given way, which may have freed more than was needed."""
        self._short: list[tuple[int, str]] = []
        self._rebooked: list[LaneShare] = []
        for job in schedule.unsettled or ():
            self.repost(self.share(job))

    @property
    def line(self) -> Line:
        """Keys are worked out only when they are read, so a booking that is rolled back costs none."""
        self._post_bookings()
        return self._line

    @property
    def holdings(self) -> Holdings:
        self._post_bookings()
        return self._holdings

    # Jobs: adding, opening, starting and stopping them.

    def add_job(self, demand: Demand, number: int, age: Age | None = None) -> None:
        age = age or Age(self.clock, self.clock)
        self.tenants = self.tenants.set(demand.job, Tenant.waiting(demand, number, age))
        self.numbered = self.numbered.set(number, demand.job)
        self._wait(demand, number, age)
        self.newcomers.append(demand.job)
        self.shapes = with_shapes_of(self.shapes, demand)

    def drop_job(self, job: str, cause: Cause = Cause.JOB_ENDED) -> None:
        share = self.share(job)
        if share.rank is None:
            self.waiting.remove(share.demand, share.number)
        else:
            self._stop(share, cause)
        self._forget(share)

    def compact(self) -> None:
        """Drop the inert rows of the line, so that a job can come back with the rank that it had."""
        self._post_bookings()
        changes, self._line = self._line.changes, Line(self._line.commit())
        self._line.changes = changes + 1
        self._find_rows()

    def _find_rows(self) -> None:
        for share in self.shares.values():
            share.row = None if share.rank is None else self._line.first_row(share.rank)
        self._holdings.forget_rows()
        if self.quotas:
            self.quotas.footholds.forget_rows()

    def reconsider(self) -> None:
        """Have every waiting job tried again."""
        self.opened = None

    def open(self, rows: Iterable[int]) -> None:
        if self.opened is not None:
            self.opened.update(rows)

    def share(self, job: str) -> Share:
        share = self.shares.get(job)
        if share is None:
            tenant = self.tenants[job]
            row = None if tenant.rank is None else self._line.first_row(tenant.rank)
            share = self.shares[job] = Share(tenant, self.policy, row)
        return share

    def lane_at(self, row: int) -> LaneShare:
        share = self.share(self.numbered[self._line.table.item(JOB, row)])
        return share.lanes[row - (share.row or 0)]

    def givers(self, rows: Ints, bar: Turn) -> Iterator[LaneShare]:
        """Again and again, the lane with the latest give from `bar` on, until it declines to give."""
        line = self.line
        gives = line.gives.take(rows)
        while len(gives):
            row: int = rows.item(best := gives.argmax())
            if (gives.item(best), line.ranks[row]) < bar:
                return
            lane = self.lane_at(row)
            units = lane.units
            # A give falls when another lane of its job gives first.
            fell = line.gives.item(row) != gives.item(best)
            if not fell:
                yield lane
            gives[best] = self.line.gives.item(row) if fell or lane.units != units else NO_GIVE

    def oldest_short(self) -> Share | None:
        """The first by rank of the running jobs that are below their minimum."""
        self._post_bookings()
        while self._short:
            share = self.shares.get(self._short[0][1])
            if share is not None and share.rank == self._short[0][0] and share.is_short:
                return share
            heappop(self._short)
        return None

    def start(self, share: Share) -> None:
        """Make a waiting job, whose minimum is booked, the newest running one."""
        self.waiting.remove(share.demand, share.number)
        self.line_up(share, self.starts)
        self.starts += 1
        self.started[share.demand.job] = None

    def line_up(self, share: Share, rank: int) -> None:
        demand, tree = share.demand, self.quotas and self.quotas.tree
        traits = [tree.traits(demand, share.age, lane.need.amounts) for lane in demand.lanes] if tree else ()
        share.row, share.rank = self.line.add(demand, share.number, rank, traits), rank
        if share.row + len(demand.lanes) < len(self._line.held):
            self._find_rows()
        self.repost(share)

    def _wait(self, demand: Demand, number: int, age: Age) -> None:
        self.waiting.add(demand, number, self.quotas.tree.traits(demand, age, demand.request) if self.quotas else [])

    def starve(self, share: Share, cause: Cause = Cause.STARVED) -> None:
        """Stop a running job whole. It waits again, unless it had taken root."""
        job = share.demand.job
        self._stop(share, cause)
        if job in self.started:
            del self.started[job]
        elif share.demand.is_rooted:
            self.uprooted.append(job)
            self._forget(share)
            return
        else:
            share.age = share.age._replace(waits_since=self.clock)
        self._wait(share.demand, share.number, share.age)
        self.starved.append(job)

    def _stop(self, share: Share, cause: Cause) -> None:
        self.strip(share)
        for lane in share.lanes:
            lane.dropped.clear()
        for task in range(len(share.seats)):
            self.open(share.rows(task).tolist())
            self.moves += vacate(self.room, share, task, share.slots(task).tolist(), cause)
        self._note_holdings(share, share.rank or 0)
        self._line.remove(share.row or 0, len(share.lanes))
        share.rank = share.row = None
        share.favour(tuple(share.counts))

    def _forget(self, share: Share) -> None:
        del self.shares[share.demand.job]
        self.tenants, self.numbered = (self.tenants.discard(share.demand.job), self.numbered.discard(share.number))

    # Bookings.

    def give(self, lane: LaneShare, units: int) -> None:
        """Grant units to a floating lane, or take them if negative. The peers may be overbooked."""
        self._record(lane, units, None)

    def give_spot(self, lane: LaneShare, spot: Spot) -> None:
        self._record(lane, 1, spot)

    def take_spot(self, lane: LaneShare, spot: Spot) -> None:
        self._record(lane, -1, spot)

    def strip(self, share: Share) -> None:
        """Take all that a job has."""
        for lane in share.lanes:
            if lane.need.floats:
                self.give(lane, -lane.units)
            else:
                for spot in list(lane.spots(self.room)):
                    self.take_spot(lane, spot)

    def checkpoint(self) -> int:
        return len(self.journal)

    def roll_back(self, checkpoint: int) -> None:
        while len(self.journal) > checkpoint:
            lane, change, spot = self.journal.pop()
            self._book(lane, -change, spot)

    def redo(self, bookings: Sequence[Booking]) -> None:
        """Make again what was rolled back, from the very state to which it was rolled back."""
        for booking in bookings:
            self._record(*booking)

    def _record(self, lane: LaneShare, change: int, spot: Spot | None) -> None:
        self.journal.append((lane, change, spot))
        self._book(lane, change, spot)

    def _book(self, lane: LaneShare, change: int, spot: Spot | None) -> None:
        lane.units += change
        self._rebooked.append(lane)
        if self.quotas:
            self.quotas.charge(lane, change)
        if spot is None:
            self.room.book_floating(lane.need.tags, change)
            return
        self.room.book_fixed(spot.row, lane.need, spot.devices, change)
        lane.moved = True
        if spot.slot != NEW and change > 0:
            del lane.dropped[spot.slot]
        elif spot.slot != NEW:
            lane.dropped[spot.slot] = spot
        elif change > 0:
            lane.added.append(spot)
        else:
            del lane.added[next(i for i in reversed(range(len(lane.added))) if lane.added[i] == spot)]

    def _post_bookings(self) -> None:
        while self._rebooked:
            # A fixed lane may have as many units as before, but elsewhere.
            if (lane := self._rebooked.pop()).units != lane.posted or lane.moved:
                self.repost(lane.share)

    def repost(self, share: Share) -> None:
        if share.rank is not None:
            self._note_holdings(share, share.rank)
            if share.post(self._line):
                heappush(self._short, (share.rank, share.demand.job))

    def _note_holdings(self, share: Share, rank: int) -> None:
        for index in share.demand.yielding:
            self._holdings.note(lane_id(rank, index), share.lanes[index])
        if self.quotas:
            self.quotas.note_footholds(share, rank)

    def favour_the_granted(self) -> bool:
        """Let ties favour what each task is granted now, as they will once it is seated.

        Returns whether that has reordered some job's lanes so that a lane could now take from another job.
        """
        line, shifted = self.line, False
        for share in self.shares.values():
            if share.row is None or (granted := share.granted()) == share.kept:
                continue
            rows = slice(share.row, share.row + len(share.lanes))
            keys = (line.wants[rows].tolist(), line.gives[rows].tolist()) if len(share.lanes) > 1 else None
            share.favour(granted)
            share.post(line)
            if keys is not None and not shifted:
                shifted = any(map(lt, line.wants[rows].tolist(), keys[0])) or any(
                    map(gt, line.gives[rows].tolist(), keys[1])
                )
        return shifted

    def commit(self, *, settled: bool = True) -> Outcome:
        self._post_bookings()
        changed = {job: share.commit() for job, share in self.shares.items()}
        running = (job for job, tenant in changed.items() if tenant.rank is not None)
        schedule = Schedule(
            self.job_scheduler,
            self.room.commit(),
            self.tenants.update(changed),
            self.numbered,
            self._line.commit(),
            self.waiting.table,
            self.starts,
            None if settled else tuple(sorted(running)),
            self.shapes,
            self._holdings.table,
            self.clock,
            self.quotas and self.quotas.commit(),
        )
        return Outcome(schedule, self.moves, self.uprooted, self.preemptions, self.starved)
