"""`/metrics` for Prometheus, and `/healthz`."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from ..client.vitals import Vitals
from ..replica.job_state import JobState, slot_of
from ..replica.state import Replica
from .job_metrics import job_metrics, queue_metrics
from .web import answer

_MOST, _MOST_OF_A_NODE = 1000, 100
"""How many tasks have metrics of their own. Every node has the same ones, so each gives fewer."""


class _Collector(Collector):
    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals

    def collect(self) -> Iterator[Metric]:
        vitals = self._vitals
        replica, follower, lag = vitals.replica, vitals.follower, vitals.lag()
        yield GaugeMetricFamily("peerfold_log_up", "Whether the log answers", lag is not None)
        if lag is not None:
            yield GaugeMetricFamily("peerfold_log_lag_entries", "Entries that have yet to be folded", lag)
        yield GaugeMetricFamily("peerfold_offset", "Of the last entry folded", replica.offset)
        if vitals.node:
            yield GaugeMetricFamily("peerfold_lease_left_seconds", "Until its workers must stop", vitals.lease_left())
        yield SummaryMetricFamily("peerfold_apply_seconds", "Folding entries", follower.applied, follower.apply_seconds)
        unclaimed = _unclaimed(replica, vitals.node)
        yield GaugeMetricFamily("peerfold_unclaimed_slots", "Allocated and unfinished, and held by no node", unclaimed)
        yield CounterMetricFamily("peerfold_restarts", "Crashes of workers, on any node", vitals.restarts)
        yield CounterMetricFamily("peerfold_rejections", "Rejected entries, but for nodes' own", vitals.rejections)
        yield CounterMetricFamily("peerfold_bugs", "Entries that met a bug in the reducer", vitals.bugs)
        yield CounterMetricFamily("peerfold_digest_mismatches", "Nodes found with another digest", vitals.mismatches)
        yield GaugeMetricFamily("peerfold_at_rest", "Whether no work is left for the next entries", replica.at_rest)
        yield GaugeMetricFamily("peerfold_nodes", "Members of the cluster", len(replica.members))
        states = Counter(job.state for job in replica.jobs.values())
        jobs = GaugeMetricFamily("peerfold_jobs", "Jobs that have not ended", labels=["state"])
        for state in JobState.RUNNING, JobState.WAITING, JobState.SCHEDULED:
            jobs.add_metric([state.value], states[state])
        yield jobs
        now, most = time.time_ns() // 1_000_000, _MOST_OF_A_NODE if vitals.node else _MOST
        yield GaugeMetricFamily(
            "peerfold_nodes_silent", "Members that have not been heard for a lease", _silent(replica, now)
        )
        yield from job_metrics(replica, now, most_tasks=most)
        yield from queue_metrics(replica, most_queues=most // 4)


def _silent(replica: Replica, now: int) -> int:
    """If all have died, nobody evicts them, and their workers go on counting as ready."""
    leases = ((name, member.lease) for name, member in replica.members.items())
    return sum(lease is not None and now - replica.beats[name].time > lease for name, lease in leases)


def _unclaimed(replica: Replica, node: str | None) -> int:
    """Of one node's slots, or of all."""
    jobs, schedule = replica.jobs, replica.schedule
    if node is None:
        slots = (slot for job in jobs.values() for slot in job.slots(schedule))
    else:
        slots = (slot_of(schedule, worker) for worker in schedule.fleet.workers_on(node))
    return sum(slot not in replica.claims and not jobs[slot.job].has_finished(slot) for slot in slots)


def monitoring(vitals: Vitals, rest: WSGIApplication | None = None) -> WSGIApplication:
    """Answers the two paths, and leaves any other to `rest`."""
    registry = CollectorRegistry()
    registry.register(_Collector(vitals))

    def app(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        match request["PATH_INFO"]:
            case "/metrics":
                respond("200 OK", [("Content-Type", CONTENT_TYPE_LATEST)])
                return [generate_latest(registry)]
            case "/healthz":
                problems = vitals.problems()
                return answer(respond, "503 Service Unavailable" if problems else "200 OK", "\n".join(problems) or "ok")
            case _:
                return rest(request, respond) if rest else answer(respond, "404 Not Found", "try /metrics or /healthz")

    return app
