"""A replica as plain data. docs/python-api.md lists the keys."""

from fractions import Fraction
from typing import Any

from attrs import evolve

from ...scheduler.engine import Reasons
from ...scheduler.model.machine import GPU
from ...scheduler.model.quantities import format_time
from ...scheduler.model.schedule import Column, Fleet, Peer, Promise
from ...scheduler.nodes.efficiency import average, efficiency
from ..bugs import explained
from ..job_state import Exits, Flow, Job, JobState
from ..rules import reasons_of
from ..settings import as_command, settings_of
from ..slot import Slot
from ..state import Holder, Replica
from .batch import describe_batch
from .forecast import as_timestamp, estimated_starts
from .operations import describe_deployment, describe_service
from .sharing import describe_queues, describe_reservation, next_start, queue_of

_JOBS_NAMED = 8


def describe(replica: Replica) -> dict[str, Any]:
    reasons, fleet, starts = reasons_of(replica), replica.schedule.fleet, estimated_starts(replica)
    used = {
        host.machine.name: (host.machine, efficiency(host.machine, row, fleet.free))
        for row, host in fleet.hosts.items()
    }
    return {
        "offset": replica.offset,
        "time": replica.time,
        "digest": replica.digest,
        "rules": replica.settings.rules,
        "job_scheduler": replica.schedule.job_scheduler.value,
        "settings": describe_settings(replica),
        "at_rest": replica.at_rest,
        "scheduling_failed": replica.schedule.unsettled is not None,
        "last_bug": (bug := replica.last_bug) and {"offset": bug.offset, "error": bug.error, "rejected": bug.rejected},
        "trouble": replica.trouble,
        "nodes": {name: describe_node(replica, name) | {"efficiency": _rounded(used[name][1])} for name in fleet.rows},
        "efficiency": _rounded(average(list(used.values()))),
        "jobs": {name: describe_job(replica, job, reasons, starts.get(name)) for name, job in replica.jobs.items()},
        "claims": [_claim(slot, holder) for slot, holder in replica.claims.items()],
        "queues": describe_queues(replica),
        "hold": describe_hold(replica),
        "reservations": {name: describe_reservation(replica, name) for name in replica.calendar.reservations},
    }


def describe_settings(replica: Replica) -> dict[str, Any]:
    """As a file for `configure` would have them."""
    return settings_of(evolve(as_command(replica), rules=None))


def describe_hold(replica: Replica) -> dict[str, Any] | None:
    if (hold := replica.schedule.set_aside) is None:
        return None
    start = as_timestamp(replica, hold.start) if isinstance(hold, Promise) else None
    return {"job": hold.job, "nodes": list(hold.nodes), "start": start}


def _claim(slot: Slot, holder: Holder) -> dict[str, Any]:
    held = {"node": holder.node, "token": holder.token, "ready": holder.ready, "retired": holder.retired}
    return {"job": slot.job, "task": slot.task, "slot": slot.number, **held, "item": holder.item}


def _rounded(parts: dict[str, Fraction]) -> dict[str, float]:
    """For JSON. Nothing is decided on these."""
    return {name: round(part * 10_000) / 10_000 for name, part in parts.items()}


def describe_node(replica: Replica, name: str) -> dict[str, Any]:
    fleet, member = replica.schedule.fleet, replica.members.get(name)
    row = fleet.rows[name]
    machine = fleet.hosts[row].machine
    return {
        "peers": machine.peers,
        "idle": fleet.columns[Column.IDLE].item(row),
        "tags": list(machine.plain_tags),
        "embedded": machine.program,
        "zone": machine.zone or None,
        "resources": dict(machine.resources),
        "free": {resource: _free(fleet, row, resource) for resource, _ in machine.resources},
        "cordoned_gpus": list(replica.operations.gpus_out(name)),
        "address": member and member.address,
        "lease": member and member.lease,
        "heard": member and replica.beats[name].time,
        "rules": member and member.rules,
        **describe_service(replica, name),
    }


def _free(fleet: Fleet, row: int, resource: str) -> int:
    """What a new worker could have, which is nothing of a cordoned GPU."""
    return int(fleet.columns[Column.DEVICES][row].sum()) if resource == GPU else fleet.free[resource].item(row)


def describe_job(replica: Replica, job: Job, reasons: Reasons, estimated_start: int | None = None) -> dict[str, Any]:
    return {
        "state": job.state.value,
        "reason": why_waiting(replica, job, reasons) if job.state is JobState.WAITING else job.ending,
        "queue": queue_of(replica, job),
        "user": job.tenure.user,
        "preempted_by": job.tenure.preempted_by,
        "preempted": list(job.tenure.victims),
        "version": job.version,
        "coordinator": job.coordinator and str(job.coordinator),
        "tasks": {task.name: _workers(replica, job, index) for index, task in enumerate(job.spec.tasks)},
        **describe_deployment(replica, job),
        **describe_batch(replica, job),
        "estimated_start": estimated_start,
        "stream": job.flow and _stream(job, job.flow),
        "exits": [_exit(job, slot, exits) for slot, exits in job.exits.items()],
    }


def why_waiting(replica: Replica, job: Job, reasons: Reasons) -> str:
    if job.waits_for:
        more = f" and {len(job.waits_for) - _JOBS_NAMED} more" * (len(job.waits_for) > _JOBS_NAMED)
        return f"waits for {', '.join(job.waits_for[:_JOBS_NAMED])}{more} to complete"
    parts = [explained(lambda: reasons.why_waiting(job.spec.id))]
    if by := job.tenure.preempted_by:
        parts.insert(0, f"last preempted by {by}")
    if (name := job.spec.reservation) and (begins := next_start(replica, name)):
        parts.insert(0, f"its reservation {name} begins at {format_time(begins)}")
    return "; ".join(parts)


def _stream(job: Job, flow: Flow) -> dict[str, Any]:
    return {
        "epoch": job.epoch,
        "listening": len(flow.endpoints),
        "checkpoint": flow.checkpointed,
        "positions": [{"task": slot.task, "slot": slot.number, "json": at} for slot, at in flow.positions.items()],
    }


def _workers(replica: Replica, job: Job, task: int) -> list[dict[str, Any]]:
    if job.state is not JobState.RUNNING:
        return []
    return [_worker(replica, slot, peer) for slot, peer in replica.schedule.peers_of(job.spec.id, task).items()]


def _worker(replica: Replica, slot: int, peer: Peer) -> dict[str, Any]:
    worker = replica.schedule.fleet.host(peer.node).workers[peer.number]
    gpus = {"gpus": list(worker.devices)} if worker and worker.devices else {}
    return {"slot": slot, "peer": str(peer), **gpus}


def _exit(job: Job, slot: Slot, exits: Exits) -> dict[str, Any]:
    last = job.last_runs.get(slot)
    return {
        "task": slot.task,
        "slot": slot.number,
        "node": last and last.node,
        "status": exits.last,
        "ending": exits.ending,
        "crashes": exits.crashes,
        "back_off": exits.delay(job.spec.restart_delay) if exits.back_off and not job.state.has_ended else None,
    }
