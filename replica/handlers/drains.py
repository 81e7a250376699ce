"""Emptying the nodes that are being drained, within their jobs' budgets."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from attrs import evolve

from ...scheduler.model.schedule import Cause, Schedule
from ...scheduler.v1.cycle import Edit
from ...scheduler.v1.draft.draft import Draft
from ...scheduler.v1.editing.nodes import displace, drop_node
from ...scheduler.v1.headroom import surely_stops_a_job
from ..budget import allows_all, allows_moving, is_down, unit_of
from ..changes import DrainBegun, NodeMarked
from ..language.job_spec import RestartScope
from ..stages import adopt, attempt, run_stages, stopped_by
from ..state import Replica, Service
from ..update import Scheduler, Update
from .maintenance import mark, with_cordon, without_drain, workers_on


def emptying(nodes: Sequence[str]) -> Edit:
    """What drains would come to, in one step."""

    def edit(draft: Draft) -> None:
        for node in nodes:
            if node in draft.room.rows:
                drop_node(draft, node)
        draft.peers_lost = False  # no job is stopped for another

    return edit


def movable(state: Replica | Update, node: str) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """For each job on a node, the tasks and slots that its budget lets go next, if any."""
    by_job: dict[str, list[tuple[int, int]]] = {}
    for worker in workers_on(state.schedule, node):
        by_job.setdefault(worker.job, []).append((worker.task, worker.slot))
    for name, workers in by_job.items():
        job = state.jobs[name]
        if free := [worker for worker in workers if all(is_down(state, job, slot) for slot in unit_of(job, *worker))]:
            yield name, free
        elif allows_moving(state, job, *workers[0]):
            yield name, workers if job.spec.restart is RestartScope.JOB else workers[:1]


def advance_drains(update: Update) -> None:
    """In the order in which they were asked for. One begins only when all its work has somewhere to go."""
    for node, begun in update.operations.drains:
        if not begun:
            under_way = (name for name, has_begun in update.operations.drains if has_begun)
            if not _can_empty(update, (*under_way, node)):
                continue
            drains = tuple((name, has_begun or name == node) for name, has_begun in update.operations.drains)
            mark(update, DrainBegun(node), evolve(update.operations, drains=drains))
        while _move_some(update, node):
            pass
        if not any(workers_on(update.schedule, node)) and node not in update.claims_by_node:
            operations = without_drain(with_cordon(update, node, drained=True), node)
            mark(update, NodeMarked(node, Service.DRAINED), operations)


def _can_empty(update: Update, nodes: tuple[str, ...]) -> bool:
    """A waiting drain asks this after every change, so a cycle is run only if there is no cheaper way to know."""
    run_stages(update)
    schedule = update.schedule
    # Only queues make a cycle depend on the time.
    known = _answers_for(update.scheduler, schedule, update.clock if schedule.queue_state else None)
    if nodes not in known:
        known[nodes] = not (surely_stops_a_job(schedule, nodes) or stopped_by(attempt(update, emptying(nodes))))
    return known[nodes]


@lru_cache(maxsize=1)
def _answers_for(scheduler: Scheduler, schedule: Schedule, clock: int | None) -> dict[tuple[str, ...], bool]:
    """The same table for as long as the arguments stay the same, as they do through claims and releases."""
    return {}


def _move_some(update: Update, node: str) -> bool:
    for job, slots in list(movable(update, node)):
        # The rules list the workers before pending edits are scheduled, and those may end or shrink their job.
        run_stages(update)
        if job not in update.schedule.jobs or not all(update.schedule.peer_of(job, *slot) for slot in slots):
            continue
        outcome = attempt(update, partial(displace, name=job, slots=slots, cause=Cause.DRAINED))
        if not stopped_by(outcome) and allows_all(update, outcome.moves):
            adopt(update, outcome)
            return True
    return False
