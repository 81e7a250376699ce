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
from ..replica.views.silence import silent_members
from .job_metrics import job_metrics, queue_metrics
from .web import answer

_MOST, _MOST_OF_A_NODE = 1000, 100
"""How many tasks have metrics of their own. A node lists fewer than a server, since all nodes list the same."""


class _Collector(Collector):
    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals

    def collect(self) -> Iterator[Metric]:
        replica, now = self._vitals.replica, time.time_ns() // 1_000_000
        most = _MOST_OF_A_NODE if self._vitals.node else _MOST
        yield from self._of_this_process(replica)
        yield from _of_cluster(replica, now)
        yield from job_metrics(replica, now, most_tasks=most)
        yield from queue_metrics(replica, most_queues=most // 4)

    def _of_this_process(self, replica: Replica) -> Iterator[Metric]:
        """How it follows the log, and what it has counted there since it started."""
        vitals = self._vitals
        follower, lag = vitals.follower, vitals.lag()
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


def _of_cluster(replica: Replica, now: int) -> Iterator[Metric]:
    yield GaugeMetricFamily("peerfold_at_rest", "Whether no work is left for the next entries", replica.at_rest)
    yield GaugeMetricFamily("peerfold_nodes", "Members of the cluster", len(replica.members))
    states = Counter(job.state for job in replica.jobs.values())
    jobs = GaugeMetricFamily("peerfold_jobs", "Jobs that have not ended", labels=["state"])
    for state in JobState.RUNNING, JobState.WAITING, JobState.SCHEDULED:
        jobs.add_metric([state.value], states[state])
    yield jobs
    silent = silent_members(replica, now, for_whole_lease=True)
    yield GaugeMetricFamily("peerfold_nodes_silent", "Members that have not been heard for a lease", len(silent))


def _unclaimed(replica: Replica, node: str | None) -> int:
    """How many of the node's slots nobody holds. Without a node, all slots are counted."""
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
