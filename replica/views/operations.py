"""Rollouts and the nodes' states of service as plain data."""

from typing import Any

from ...scheduler.model.edits import EmptyNodes
from ...scheduler.model.quantities import counted, format_duration
from ...scheduler.model.schedule import Column
from ..budget import first_unavailable, is_per_node, lost_shards, movable, runs_items, unavailable
from ..bugs import explained
from ..handlers.drains import awaited_jobs
from ..job_state import Job, JobState
from ..revisions import Origin
from ..rules import engine_of
from ..slot import Slot
from ..state import Replica, Service
from .tasks import count_nodes_without_worker

_NO_ROOM = "nowhere to move its work"


def describe_deployment(replica: Replica, job: Job) -> dict[str, Any]:
    deployment, rollout = job.deployment, job.deployment.rollout
    return {
        "revision": deployment.revision,
        "unavailable": unavailable(replica, replica.schedule, job) if job.state is JobState.RUNNING else 0,
        "rollout": rollout and {"behind": len(rollout.behind), "halted": rollout.halted},
        "canaries": [_named(slot) for slot in rollout.canaries] if rollout else [],
        "awaits_promotion": rollout is not None and rollout.awaits_promotion,
        "unprepared": list(rollout.unprepared) if rollout and not rollout.halted else [],
        "reverted": present.reason if (present := job.revisions[-1]).origin is Origin.AUTO_REVERT else None,
        "unplaced": [_named(slot) for slot in job.unplaced(replica.schedule)],
        "nodes_without_worker": count_nodes_without_worker(replica, job),
        "rebalancing": job.spec.id in replica.operations.rebalancing,
        "avoids": [node for node, strikes in deployment.strikes.items() if strikes.avoided],
        "forced": [_named(slot) for slot, last in job.last_runs.items() if last.forced],
    }


def _named(slot: Slot) -> dict[str, Any]:
    return {"task": slot.task, "slot": slot.number}


def describe_service(replica: Replica, node: str) -> dict[str, Any]:
    state, reason = _service(replica, node)
    return {"state": state.value, "reason": reason}


def _service(replica: Replica, node: str) -> tuple[Service, str | None]:
    operations, hold = replica.operations, None
    if node in operations.held:
        left = max(0, operations.held[node] - replica.clock) // 1000 * 1000
        hold = f"its slots are held for {format_duration(left)} more"
    if node not in replica.members and (hold or node not in operations.cordoned):
        return Service.ABSENT, hold
    if node in dict(operations.drains):
        return Service.DRAINING, explained(lambda: _why_draining(replica, node))
    if node in operations.cordoned:
        return Service.DRAINED if operations.cordoned[node].drained else Service.CORDONED, hold
    return Service.HELD if hold else Service.READY, hold


def _why_draining(replica: Replica, node: str) -> str:
    engine, schedule = engine_of(replica), replica.schedule
    left = [worker for worker in schedule.fleet.workers_on(node) if not is_per_node(schedule, worker)]
    begun = [name for name, has_begun in replica.operations.drains if has_begun and name != node]
    outcome = engine.reschedule(schedule, schedule.clock, [EmptyNodes((*begun, node))])
    if outcome.killed_by_loss:
        return f"{_NO_ROOM}: job {outcome.killed_by_loss[0]} has a task whose flux is kill, which can't move"
    if stopped := awaited_jobs(replica, outcome):
        fleet = outcome.schedule.fleet
        closed = sum(fleet.columns[Column.PEERS].item(row) for name, row in fleet.rows.items() if fleet.is_closed(name))
        workers = sum(job.demand.minimum for job in schedule.jobs.values() if job.rank is not None)
        room = f"{counted(fleet.peers - closed, 'peer')} would be left for a minimum of {counted(workers, 'worker')}"
        why = engine.reasons(outcome.schedule).why_stopped(stopped[0])
        return f"{_NO_ROOM}: {room}; for job {stopped[0]}: {why}"
    if not left:
        return "its last workers are stopping"
    if not (to_move := [worker for worker in left if not runs_items(schedule, worker)]):
        return f"waiting for {counted(len(left), 'item')} to end"
    if lost := lost_shards(schedule, outcome.moves):
        return f"{_NO_ROOM}: {counted(len(lost), 'shard')} would be left unplaced, such as {lost[0]}"
    count = f"{counted(len(left), 'worker')} left"
    if any(movable(replica, schedule, node)):
        return f"{count}, with no room for the next until others have moved, or max_unavailable lets more move at once"
    job = replica.jobs[to_move[0].job]
    budget = f"{unavailable(replica, replica.schedule, job)} unavailable of {job.spec.max_unavailable} allowed"
    late = first_unavailable(replica, schedule, job) or next(job.unplaced(schedule), None)
    return f"{count}; waiting for {late} to be ready ({budget})"
