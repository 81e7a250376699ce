"""A job's disruption budget: how many of its slots rollouts, drains and rebalancing may have down between them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..scheduler.base.bits import has
from ..scheduler.model.edits import Outcome
from ..scheduler.model.parts import count_unplaced, count_without_items, unplaced
from ..scheduler.model.schedule import Cause, Move, Schedule, ScheduledJob, Worker
from ..scheduler.model.task import Sizing
from .job_state import Job
from .language.job_spec import RestartScope, TaskScheduler
from .slot import Slot
from .state import Replica, Tally
from .update import Update

_UNCLAIMED = Tally()


class Budget:
    """A job's budget for as long as its allocation and its finished slots stay as they are. Its claims may change."""

    def __init__(self, state: Replica | Update, schedule: Schedule, job: Job) -> None:
        scheduled = schedule.jobs[job.spec.id]
        self._state, self._job = state, job
        may_hold_room = job.finished and job.finished > scheduled.demand.finished
        self._unfinished = count_without_items(scheduled) - (_count_finished(job, scheduled) if may_hold_room else 0)
        self._unplaced = count_unplaced(scheduled)
        self._unit = len(job.spec.tasks) if scheduled.demand.colocated else 1

    def unavailable(self) -> int:
        """How many of its slots have neither a worker that is ready nor finished, whatever the cause."""
        return self.unready() + self._unplaced

    def unready(self) -> int:
        """How many of the unavailable slots have a peer."""
        return max(0, self._unfinished - self._state.tallies.get(self._job.spec.id, _UNCLAIMED).ready)

    def allows(self, count: int = 1) -> bool:
        """Whether so many more slots may go down. A colocated set that is larger than the budget may go by itself."""
        spec, down = self._job.spec, self.unavailable()
        goes_alone = not down and count <= self._unit
        return spec.restart is RestartScope.JOB or goes_alone or down + count <= spec.max_unavailable

    def spare_units(self) -> int:
        """How many more workers, or colocated sets, may go down."""
        spare = (self._job.spec.max_unavailable - self.unavailable()) // self._unit
        return max(spare, int(self.allows(self._unit)))


def _count_finished(job: Job, scheduled: ScheduledJob) -> int:
    """How many of the slots that the job has now have finished."""
    indexes = {task.name: index for index, task in enumerate(scheduled.demand.own_tasks)}
    finished = (slot for slot, exits in job.exits.items() if exits.last == 0 and slot.task in indexes)
    return sum(scheduled.part_with(indexes[slot.task], slot.number) is not None for slot in finished)


def unavailable(state: Replica | Update, schedule: Schedule, job: Job) -> int:
    return Budget(state, schedule, job).unavailable()


def is_down(state: Replica | Update, job: Job, slot: Slot) -> bool:
    """Whether stopping it costs nothing. A worker that is just starting may be serving already, so it isn't down."""
    holder, exits = state.claims.get(slot), job.exits.get(slot)
    if holder is None or holder.retired:
        return True
    return not holder.ready and ((exits is not None and exits.streak > 0) or _has_had_its_time(state, job, slot))


def spends_budget(state: Replica | Update, job: Job, slot: Slot) -> bool:
    """Whether stopping its worker counts against the budget. An item serves nobody, and merely runs again."""
    return slot.task not in job.arrays and not is_down(state, job, slot)


def _has_had_its_time(state: Replica | Update, job: Job, slot: Slot) -> bool:
    """Whether a worker that has never been ready is past its `ready_timeout`, or its rollout has halted.

    Under rules 1 none is, since those keep no record of which workers are starting.
    """
    starting, rollout = state.starting.get(slot.job), job.deployment.rollout
    if starting is None or slot not in starting:
        return False
    return bool(rollout and rollout.halted) or state.clock >= starting[slot] + job.spec.ready_timeout


def allows_all(update: Update, moves: Sequence[Move], restarted: Sequence[Slot] = ()) -> bool:
    """Whether every job can afford its part, since one worker's move may make others step aside."""
    if lost_shards(update.schedule, moves):
        return False
    started = {Slot(move.job, move.task, move.slot) for move in moves if move.started}
    stopped = (Slot(move.job, move.task, move.slot) for move in moves if not move.started)
    taken_down = dict.fromkeys([*(slot for slot in stopped if slot in started), *restarted])
    moved = Counter(slot.job for slot in taken_down if spends_budget(update, update.jobs[slot.job], slot))
    return all(Budget(update, update.schedule, update.jobs[name]).allows(count) for name, count in moved.items())


def lost_shards(before: Schedule, moves: Sequence[Move]) -> list[Slot]:
    """The placed shards that these moves leave without a peer, other than by a preemption."""
    sharded = {
        (name, task.name)
        for name in dict.fromkeys(move.job for move in moves)
        if (job := before.jobs.get(name)) and job.demand.desiring_lanes
        for part, task in enumerate(job.demand.tasks)
        if job.demand.sizing_of(part) is Sizing.SHARDED
    }
    last_moves = {Slot(move.job, move.task, move.slot): move for move in moves if (move.job, move.task) in sharded}
    return [slot for slot, move in last_moves.items() if not move.started and move.cause is not Cause.PREEMPTED]


def left_without_a_peer(name: str, outcome: Outcome) -> list[Slot]:
    """The shards and per-node workers that an update of this job stops, still asks for, and does not start again."""
    job, fleet = outcome.schedule.jobs.get(name), outcome.schedule.fleet
    if job is None or job.rank is None or not job.demand.desiring_lanes:
        return []
    indexes = {task.name: index for index, task in enumerate(job.demand.own_tasks)}
    unplaced_shards = {task: unplaced(job, index) for task, index in indexes.items()}

    def is_missed(stop: Move) -> bool:
        task = job.demand.tasks[indexes[stop.task]]
        if task.sizing is not Sizing.PER_NODE:
            return has(unplaced_shards[stop.task], stop.slot)
        suits = fleet.host(stop.node).machine.suits(task.tags, task.node)
        present = (job.demand.tasks[each.task].name for each in fleet.workers_on(stop.node) if each.job == name)
        return suits and stop.task not in present

    stops = (move for move in outcome.moves if move.job == name and not move.started and move.task in indexes)
    return [Slot(name, stop.task, stop.slot) for stop in stops if stop.cause is not Cause.PREEMPTED and is_missed(stop)]


def is_per_node(schedule: Schedule, worker: Worker) -> bool:
    return schedule.jobs[worker.job].demand.sizing_of(worker.task) is Sizing.PER_NODE


def runs_items(schedule: Schedule, worker: Worker) -> bool:
    return schedule.jobs[worker.job].demand.sizing_of(worker.task) is Sizing.ITEMS


def unit_of(job: Job, task: str, number: int) -> list[Slot]:
    """A slot, with the rest of its colocated set."""
    if job.spec.task_scheduler is TaskScheduler.COLOCATED:
        return [Slot(job.spec.id, each.name, number) for each in job.spec.tasks]
    return [Slot(job.spec.id, task, number)]


def allows_moving(state: Replica | Update, schedule: Schedule, job: Job, task: int, number: int) -> bool:
    unit = unit_of(job, schedule.jobs[job.spec.id].demand.tasks[task].name, number)
    return all(is_down(state, job, slot) for slot in unit) or Budget(state, schedule, job).allows(len(unit))


def movable(state: Replica | Update, schedule: Schedule, node: str) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """For each job on a node, the tasks and slots that its budget lets go next, if any."""
    by_job: dict[str, list[tuple[int, int]]] = {}
    for worker in schedule.fleet.workers_on(node):
        if not (is_per_node(schedule, worker) or runs_items(schedule, worker)):
            by_job.setdefault(worker.job, []).append((worker.task, worker.slot))
    for name, workers in by_job.items():
        job, tasks = state.jobs[name], schedule.jobs[name].demand.tasks
        units = {(task, number): unit_of(job, tasks[task].name, number) for task, number in workers}
        if free := [worker for worker, unit in units.items() if all(is_down(state, job, slot) for slot in unit)]:
            yield name, free
        elif allows_moving(state, schedule, job, *workers[0]):
            yield name, workers if job.spec.restart is RestartScope.JOB else workers[:1]


def is_available(state: Replica | Update, job: Job, slot: Slot) -> bool:
    return job.has_finished(slot) or ((holder := state.claims.get(slot)) is not None and holder.ready)


def first_unavailable(state: Replica | Update, schedule: Schedule, job: Job) -> Slot | None:
    slots = (slot for slot in job.slots(schedule) if slot.task not in job.arrays)
    return next((slot for slot in slots if not is_available(state, job, slot)), None)
