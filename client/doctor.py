"""Checking that a log is fit to run a cluster."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from enum import StrEnum
from typing import NamedTuple

from ..log.protocol import OPTIONAL_SECTIONS, Log, LogError, Section
from ..reactions.messages import BEATS_A_LEASE
from ..replica.job_state import JobState
from ..replica.language.commands import Configure, Tick
from ..replica.language.schema import Invalid
from ..replica.language.units import OFF, format_duration
from ..replica.language.versions import refuse_newer
from ..replica.state import Replica, Settings
from ..scheduler.model.queues import PriorityScope
from .connection import Connection
from .creation import KAFKA_LEASE, default_lease
from .recovery import bookmarks

HEARTBEATS_A_SECOND = 250
"""What every node can read at well under a tenth of a core."""
_SKEW_MS = 5000


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


class Check(NamedTuple):
    subject: str
    verdict: Verdict
    detail: str


def examine(log: Log) -> Iterator[Check]:
    """Appends one `tick`, which changes nothing, to prove that it may."""
    subject = "settings"
    try:
        findings = log.inspect()
        for problem, fatal in findings:
            yield Check(subject, Verdict.FAILED if fatal else Verdict.WARNING, problem)
        if not findings:
            yield Check(subject, Verdict.OK, "the log loses nothing")
        subject, connection = "read", Connection(log)
        replica = connection.replica()
        bookmarks.refuse_if_gone_back(log, bookmarks.search(log, [replica]))
        yield Check(subject, Verdict.OK, f"folded up to offset {replica.offset}")
        subject, sent = "append", time.time_ns() // 1_000_000
        replica = connection.send(Tick()).replica
        read = time.time_ns() // 1_000_000
        yield Check(subject, Verdict.OK, f"an entry was read back after {read - sent} ms")
    except LogError as error:
        yield Check(subject, Verdict.FAILED, str(error))
        return
    yield from (check_store(log, section) for section in OPTIONAL_SECTIONS)
    yield check_clock(sent, replica.time, read)
    yield check_lease(replica, replica.settings.lease or default_lease(log), on_kafka="://" in log.address)
    if any(queue.guaranteed for queue in replica.settings.queues.specs):
        yield check_priorities(replica.settings)
    if check := check_arrays(replica):
        yield check
    if replica.trouble:
        yield Check("scheduling", Verdict.FAILED, replica.trouble)


def check_store(log: Log, section: Section) -> Check:
    """A cluster can run without these stores, so a missing one is only a warning."""
    try:
        with closing(log.store(section)) as store:
            findings = store.inspect()
    except LogError as error:
        return Check(section.value, Verdict.WARNING, str(error))
    if not findings:
        return Check(section.value, Verdict.OK, "its store is there")
    verdict = Verdict.FAILED if any(finding.fatal for finding in findings) else Verdict.WARNING
    return Check(section.value, verdict, "; ".join(finding.problem for finding in findings))


def check_clock(sent: int, stamped: int, read: int) -> Check:
    ahead, behind = stamped - read, sent - stamped
    if max(ahead, behind) <= _SKEW_MS:
        return Check(
            "clock", Verdict.OK, f"the log's is within {max(ahead, behind, 0) + read - sent} ms of this machine's"
        )
    skew = f"{max(ahead, behind) // 1000} s {'ahead of' if ahead > 0 else 'behind'}"
    return Check("clock", Verdict.WARNING, f"the log's is {skew} this machine's; ownership is safe, but times mislead")


def check_lease(replica: Replica, default: int, *, on_kafka: bool) -> Check:
    leases = [member.lease for member in replica.members.values() if member.lease]
    rate = sum(BEATS_A_LEASE * 1000 / lease for lease in leases)
    shortest = min(leases, default=default)
    if rate > HEARTBEATS_A_SECOND:
        enough = format_duration(math.ceil(len(leases) * BEATS_A_LEASE / HEARTBEATS_A_SECOND) * 1000)
        load = f"{len(leases)} nodes send {rate:.0f} heartbeats a second, over {HEARTBEATS_A_SECOND}"
        return Check("lease", Verdict.FAILED, f"{load}; restart them with --lease {enough} or longer")
    if 2 * max(leases, default=0) > 3 * shortest:
        span = f"{format_duration(shortest)} to {format_duration(max(leases))}"
        return Check(
            "lease", Verdict.WARNING, f"they range from {span}, so an outage may evict the nodes with short ones"
        )
    if on_kafka and shortest < KAFKA_LEASE:
        risk = f"{format_duration(shortest)} may not outlast a broker's failover, which would stop every worker"
        return Check("lease", Verdict.WARNING, f"{risk}; {format_duration(KAFKA_LEASE)} does")
    return Check(
        "lease", Verdict.OK, f"{format_duration(shortest)}; {len(leases)} nodes send {rate:.1f} heartbeats a second"
    )


def check_priorities(settings: Settings) -> Check:
    """For a cluster whose queues have guarantees."""
    if settings.priority_scope is PriorityScope.QUEUE:
        return Check("priorities", Verdict.OK, "they count only inside a queue, so none defeats a guarantee")
    advice = 'configure priority_scope = "queue"'
    try:
        refuse_newer(Configure, {"priority_scope": PriorityScope.QUEUE.value}, settings.rules)
    except Invalid:
        advice = f"run `peerfold upgrade`, and then {advice}"
    risk = "a job of higher priority can keep what another queue is guaranteed"
    return Check("priorities", Verdict.WARNING, f"{risk}; to prevent that, {advice}")


def check_arrays(replica: Replica) -> Check | None:
    """None unless jobs wait for room while an array has items yet to start."""
    jobs = [replica.jobs[name] for name in replica.schedule.jobs]
    waiting = [job.spec.id for job in jobs if job.waits_for_room]
    running = (job for job in jobs if job.state is JobState.RUNNING)
    arrays = [job.spec.id for job in running if any(array.waiting for array in job.arrays.values())]
    if not (waiting and arrays):
        return None
    if replica.settings.hold_after != OFF:
        return Check("arrays", Verdict.OK, "hold_after is set, so no job waits for the whole of an array")
    others = f" and {len(waiting) - 1} more wait" if waiting[1:] else " waits"
    risk = f"{waiting[0]}{others} while the array {arrays[0]} runs, whose items don't yield and end one at a time"
    return Check("arrays", Verdict.WARNING, f'{risk}; to keep their room for a wider job, configure hold_after = "10m"')
