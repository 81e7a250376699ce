"""Queues and reservations, with what `peerfold queues` and `peerfold reservations` print."""

from itertools import islice

from ...client.notes import natural
from ...replica.views.sharing import describe_queues, describe_reservation, next_start
from ...scheduler.model.machine import PEERS
from ...scheduler.model.quantities import TIME_UNITS, format_amounts, format_duration, format_quantity
from ...scheduler.model.queues import ROOT
from ...scheduler.planning.planner import Plan, Span
from .charts import Charts
from .listing import Listing
from .scene import Scene, Table

_SPANS_LISTED, _SPANS_CHARTED = 12, 2000
_WORDS = {"usage": "used", "guaranteed": "guaranteed", "max": "at most"}


def list_queues(scene: Scene, listing: Listing) -> Table:
    queues = describe_queues(scene.replica)
    capacity = queues[ROOT]["max"]

    def row(name: str) -> Table:
        queue = queues[name]
        resources = sorted({resource for key in _WORDS for resource in queue[key]})
        limits = [
            queue["max_per_user"] and f"at most {format_amounts(sorted(queue['max_per_user'].items()))} for a user",
            queue["max_time_limit"] and f"time limits of at most {format_duration(queue['max_time_limit'])}",
        ]
        return {
            "name": name,
            **{key: queue[key] for key in ("running", "waiting", "priority", "priority_factor")},
            "resources": [_use_of(queue, resource, capacity.get(resource, 0)) for resource in resources],
            "limits": list(filter(None, limits)),
        }

    names = sorted(filter(listing.matches, queues), key=lambda name: list(map(natural, name.split("."))))
    return listing.page(names, row)


def _use_of(queue: Table, resource: str, capacity: int) -> Table:
    """Its `parts` are fractions of what the whole cluster has."""
    amounts = {"usage": 0} | {key: queue[key][resource] for key in _WORDS if resource in queue[key]}
    return {
        "resource": resource,
        "text": ", ".join(f"{format_quantity(resource, amount)} {_WORDS[key]}" for key, amount in amounts.items()),
        "parts": {key: amount / (capacity or 1) for key, amount in amounts.items()},
    }


def list_reservations(scene: Scene, listing: Listing) -> Table:
    replica = scene.replica
    plans = {name: each.plan for name, each in replica.calendar.reservations.items() if listing.matches(name)}

    def row(name: str) -> Table:
        plan = plans[name]
        return {
            "id": name,
            "state": describe_reservation(replica, name)["state"],
            "every": plan.period and format_duration(plan.period),
            "next_start": next_start(replica, name),
            "spans": list(map(_described, plan.spans[:_SPANS_LISTED])),
            "more_spans": max(0, len(plan.spans) - _SPANS_LISTED),
        }

    end = max((_charted_until(plan, scene.now) for plan in plans.values()), default=scene.now)
    charts = Charts(scene.now, end)
    for name, plan in plans.items():
        for span in islice(plan.repeated(scene.now, end), _SPANS_CHARTED):
            charts.add(name, span.start, dict(span.resources))
            charts.add(name, span.end, dict(span.resources), sign=-1)
    names = sorted(plans, key=lambda name: (plans[name].spans[0].start, natural(name)))
    return listing.page(names, row) | {"charts": charts.described(replica)}


def _charted_until(plan: Plan, now: int) -> int:
    """A plan that repeats is charted at least twice, and for at least a day."""
    if not plan.period:
        return plan.spans[-1].end
    return max(now, plan.spans[0].start) + max(2 * plan.period, TIME_UNITS["d"])


def _described(span: Span) -> Table:
    held = sorted(span.resources, key=lambda amount: (amount[0] == PEERS, amount))
    return {"start": span.start, "end": span.end, "holds": format_amounts(held)}
