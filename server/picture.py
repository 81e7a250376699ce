"""A replica as the dashboard draws it: the view, by peer where that is by slot."""

from typing import Any

from ..client.outlook import next_run
from ..replica.job_state import slot_of
from ..replica.state import Replica
from ..scheduler.model.quantities import format_quantity
from ..scheduler.model.schedule import Worker

_PLAN_AHEAD = 86_400_000
_MOST_SPANS = 200


def picture(replica: Replica) -> dict[str, Any]:
    view, fleet = replica.to_dict(), replica.schedule.fleet
    return {
        **{key: view[key] for key in ("offset", "time", "digest", "at_rest", "job_scheduler", "efficiency")},
        "nodes": [
            {
                "name": name,
                **node,
                "workers": [each and _worker(replica, name, each) for each in fleet.host(name).workers],
            }
            for name, node in sorted(view["nodes"].items(), key=lambda item: (item[1]["zone"] or "", item[0]))
        ],
        "jobs": [_job(replica, name, job) for name, job in view["jobs"].items()],
        "queues": [{"name": name, **queue, "rows": _queue_rows(queue)} for name, queue in view["queues"].items()],
        "reservations": [_reservation(replica, name, each["state"]) for name, each in view["reservations"].items()],
    }


def _worker(replica: Replica, node: str, worker: Worker) -> tuple[str, str, int, str]:
    job = replica.jobs[worker.job]
    slot = slot_of(replica.schedule, worker)
    if (holder := replica.claims.get(slot)) is not None and holder.node == node:
        stage = "ready" if holder.ready else "claimed"
    else:
        stage = "finished" if job.has_finished(slot) else "allocated"
    return slot.job, slot.task, slot.number, stage


def _job(replica: Replica, name: str, job: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": name,
        **{key: job[key] for key in ("state", "reason", "queue", "user", "unavailable", "rollout", "estimated_start")},
        "schedule": job["schedule"] and job["schedule"] | {"next_run": next_run(replica, replica.jobs[name])},
        "items": [{key: items[key] for key in ("total", "succeeded", "failed")} for items in job["items"].values()],
        "tasks": [
            {"name": task.name, "after": task.after, "slots": len(job["tasks"][task.name])}
            for task in replica.jobs[name].spec.tasks
        ],
    }


def _queue_rows(queue: dict[str, Any]) -> list[dict[str, Any]]:
    """One for each resource that it has a guarantee or max of, or else that it uses."""
    rows: list[dict[str, Any]] = []
    for name in queue["guaranteed"] | queue["max"] or queue["usage"]:
        amounts = {"usage": 0} | {key: queue[key][name] for key in ("usage", "guaranteed", "max") if name in queue[key]}
        words = {"usage": "used", "guaranteed": "guaranteed", "max": "at most"}
        text = ", ".join(f"{format_quantity(name, amount)} {words[key]}" for key, amount in amounts.items())
        rows.append({"resource": name, "text": text, **amounts})
    return rows


def _reservation(replica: Replica, name: str, state: str) -> dict[str, Any]:
    """Its plan from now on, and for one that repeats, for a day or a period."""
    plan = replica.calendar.reservations[name].plan
    until = replica.time + max(_PLAN_AHEAD, plan.period) if plan.period else plan.spans[-1].end
    spans = zip(range(_MOST_SPANS), plan.repeated(replica.time, until), strict=False)
    return {
        "id": name,
        "state": state,
        "spans": [
            {"start": start, "end": end, "text": ", ".join(f"{format_quantity(*each)} {each[0]}" for each in held)}
            | {"peers": dict(held)["peers"]}
            for _, (start, end, held) in spans
        ],
    }
