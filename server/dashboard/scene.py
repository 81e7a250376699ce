"""The cluster at the moment that a request asks about."""

from collections import Counter
from functools import cached_property, lru_cache
from typing import Any

from attrs import evolve, field, frozen

from ...client.crashes import crashing_slots
from ...client.dry_run.remedies import remedies
from ...client.history.moment import Past
from ...replica.job_state import Job, JobState
from ...replica.slot import Slot
from ...replica.state import Replica, Tally
from ...replica.views.forecast import estimated_starts
from ...replica.views.operations import describe_service
from ...replica.views.silence import silent_members
from ...replica.views.tasks import count_slots

Table = dict[str, Any]


class Scene:
    def __init__(self, replica: Replica, *, now: int, past: Past | None) -> None:
        """`now` is by the log's clock. `past` is None if the log can't be read."""
        self.replica, self.now, self._past = replica, now, past

    @cached_property
    def silent(self) -> dict[str, int]:
        """When each silent member was last heard. What the log says of its workers is out of date."""
        return silent_members(self.replica, self.now)

    @property
    def all_silent_since(self) -> int | None:
        """When a node was last heard, if all that send heartbeats have fallen silent."""
        with_lease = sum(member.lease is not None for member in self.replica.members.values())
        return max(self.silent.values()) if self.silent and len(self.silent) == with_lease else None

    @cached_property
    def unconfirmed(self) -> Counter[str]:
        """By job, the workers that were ready when their nodes fell silent."""
        claims, by_node = self.replica.claims, self.replica.claims_by_node
        return Counter(slot.job for node in self.silent for slot in by_node.get(node, ()) if claims[slot].is_serving)

    def ready(self, job: str) -> int:
        """How many of its workers are ready, leaving out those on silent nodes."""
        return self.replica.tallies.get(job, Tally()).ready - self.unconfirmed[job]

    def wanted(self, job: Job) -> int:
        """How many ready workers it should have. Items are not counted."""
        counts = count_slots(self.replica, job) if job.state is JobState.RUNNING else ()
        return sum(each.wanted for each in counts if each.task not in job.arrays)

    @cached_property
    def held(self) -> dict[str, Counter[str]]:
        """By job, how many of its slots are held for each absent node."""
        replica, held = self.replica, dict[str, Counter[str]]()
        for node in replica.operations.held:
            if node not in replica.members and node in replica.schedule.fleet.rows:
                for worker in replica.schedule.fleet.workers_on(node):
                    held.setdefault(worker.job, Counter())[node] += 1
        return held

    def service(self, node: str) -> Table:
        """The node's state, and the reason for it. The time that is left of a hold goes down between entries too."""
        if node in self.silent:
            return {"state": "silent", "reason": None}
        if node not in self.replica.operations.held:
            return describe_service(self.replica, node)
        clock = self.replica.clock + self.now - self.replica.time
        return describe_service(evolve(self.replica, clock=clock), node)

    def crashing(self, job: Job) -> list[Slot]:
        found = crashing_slots(self.replica, job, self._past.time_at if self._past else None, self.now)
        return [Slot(job.spec.id, each["task"], each["slot"]) for each in found]

    def estimated_starts(self) -> dict[str, int]:
        return _estimated_starts(_AsOfLastChange(self.replica.digest, self.replica))

    def remedies(self, job: str) -> list[str]:
        return _remedies(_AsOfLastChange(self.replica.digest, self.replica), job)


@frozen
class _AsOfLastChange:
    """A key for what costs too much to work out after every heartbeat."""

    digest: str
    replica: Replica = field(eq=False)


@lru_cache(maxsize=4)
def _estimated_starts(key: _AsOfLastChange) -> dict[str, int]:
    return estimated_starts(key.replica)


@lru_cache(maxsize=16)
def _remedies(key: _AsOfLastChange, job: str) -> list[str]:
    return list(remedies(key.replica, job))
