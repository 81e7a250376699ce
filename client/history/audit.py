"""Who held a slot, what happened to it, and how two moments differ."""

import time
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter
from typing import Any

from ...replica.changes import NodeLeft, Released
from ...replica.language.commands import Drain, Heartbeat
from ...replica.language.job_spec import OnDisconnect
from ...replica.language.schema import Invalid
from ...replica.rules import UnsupportedRules
from ...replica.slot import Slot
from ...replica.state import Holder, Replica
from ...replica.views.events import Filter, tell, tell_step
from ...replica.views.operations import describe_service
from ...scheduler.model.quantities import format_duration, format_time
from ...scheduler.model.schedule import Cause, Move
from ..lookup import find_job, find_task
from .index.rows import may_pass, mentions
from .indexed import offsets_between, read
from .moment import END, Moment, Past

Table = dict[str, Any]


def who(past: Past, slot: Slot, moment: Moment = END) -> Table:
    """The peer that a slot was allocated, the claim on it, and how far the log vouches for that claim's worker."""
    replica = past.at(moment)
    found, holder = holding(replica, slot), replica.claims.get(slot)
    certainty, doubt = ("confirmed", None) if holder is None else _certainty(past, replica, slot, holder)
    job = replica.jobs.get(slot.job)
    if job and job.spec.on_disconnect is OnDisconnect.KEEP:
        last = job.last_runs.get(slot)
        if last and last.node not in replica.members:
            certainty, doubt = "unknown", f"{last.node} had held it before, and has gone"
        if certainty == "unknown":
            doubt = f"{doubt}; its job keeps workers through a disconnection, so that one may have run on"
    return found | {
        "time": replica.time if moment.time is None else moment.time,
        "certainty": certainty,
        "doubt": doubt,
    }


def holding(replica: Replica, slot: Slot) -> Table:
    """What the replica alone says of a slot."""
    if (holder := replica.claims.get(slot)) is None:
        _check_task(replica, slot)
    return {
        "slot": str(slot),
        "offset": replica.offset,
        "time": replica.time,
        "allocated": _peer_of(replica, slot),
        "claim": holder and {"node": holder.node, "token": holder.token, "ready": holder.ready},
    }


def _check_task(replica: Replica, slot: Slot) -> None:
    if slot.number >= (size := find_task(find_job(replica, slot.job), slot.task).high):
        raise Invalid(f"at offset {replica.offset}, the last slot of {slot.job}/{slot.task} is {size - 1}")


def _peer_of(replica: Replica, slot: Slot) -> str | None:
    peer = (job := replica.jobs.get(slot.job)) and job.peer_of(replica.schedule, slot)
    return peer and str(peer)


def _certainty(past: Past, replica: Replica, slot: Slot, holder: Holder) -> tuple[str, str | None]:
    """Reads on to the next entry by or about the holder's node, since only that tells whether it was still alive."""
    node = holder.node
    if (lease := replica.members[node].lease) is None:
        return "confirmed", None
    heard = replica.beats[node].time
    since = f"{node} was last heard at {format_time(heard)}"
    latest = replica.time
    for step in past.after(replica):
        latest = step.entry.time
        then = format_time(step.entry.time)
        if NodeLeft(node, evicted=True) in step.changes:
            return "unknown", f"{since}, and was evicted at {then}; its lease ended in between"
        if step.reports_crash and NodeLeft(node, evicted=False) in step.changes:
            return "unknown", f"{since}, and was reported dead at {then}; its process died in between"
        if any(isinstance(each, Released) and each.slot == slot and each.lapsed for each in step.changes):
            return "unknown", f"{since}, and at {then} reported the worker lost with its lease or warden"
        if isinstance(step.command, Heartbeat) and step.command.node == node and not step.rejected:
            if step.entry.time - heard <= lease:
                return "confirmed", None
            return "unknown", f"{since}, and next at {then}, by when its lease may have run out"
        if step.changes and slot not in step.replica.claims:
            return "confirmed", None
    now = max(latest, time.time_ns() // 1_000_000) if past.is_live else latest
    if now - heard > lease:
        return "unconfirmed", f"{since}, and has been silent for longer than its lease of {format_duration(lease)}"
    return "unconfirmed", f"{since}, and its lease is still running"


def why(
    past: Past, job: str, slot: Slot | None = None, since: Moment | None = None, until: Moment = END
) -> list[Table]:
    """The events of a job or one of its slots, by default since the job was last submitted anew."""
    replica = past.at(until)
    known = replica.jobs.get(job)
    since = since or Moment(max(known.number if known else 0, past.earliest()))
    story, drains = list[Table](), dict[str, Table]()
    for event, _ in read(past, offsets_between(past, since, Moment(replica.offset)), mentions(job, Drain.name)):
        if found := tell(event, Filter(job, slot)):
            # A drain goes on in later entries, and it is the first that says who asked for it.
            drained = (each.node for each in event.changes if isinstance(each, Move) and each.cause is Cause.DRAINED)
            mine = {change["node"] for change in found["changes"]}
            story += [*(drains.pop(node) for node in drained if node in drains and node in mine), found]
        elif event.command == Drain.name and event.changes and (found := tell(event, Filter())):
            drains[found["node"]] = found | {"changes": found["changes"][:1]}
    story.sort(key=itemgetter("offset"))
    if not (any(change["slot"] for each in story for change in each["changes"]) if slot else story):
        find_job(replica, job)
        if slot and not past.earliest():
            stretch = f"since offset {story[0]['offset']}" if story else "in that time"
            raise Invalid(f"the log has nothing about {slot} {stretch}; for an earlier job of that id, add --since 0")
    return story


def events(past: Past, wanted: Filter, since: Moment, until: Moment = END) -> Iterator[Table]:
    """A file has no index. A log that moves to unknown rules is folded too, for the events up to there."""
    if not (wanted.asks_for_routine or past.is_file):
        with suppress(UnsupportedRules):
            indexed = read(past, offsets_between(past, since, until), may_pass(wanted))
            return filter(None, (tell(event, wanted) for event, _ in indexed))
    return filter(None, (tell_step(step, wanted) for step in past.between(since, until)))


def follow_events(past: Past, wanted: Filter, since: Moment) -> Iterator[Table]:
    """As `events`, and then on a live log those of new entries."""
    if past.is_live and (before := past.offset_before(since)) is not None:
        end = past.log.bounds().stop - 1
        yield from events(past, wanted, Moment(before + 1), Moment(end))
        since = Moment(end + 1)
    yield from filter(None, (tell_step(step, wanted) for step in past.follow(since)))


def diff(earlier: Replica, later: Replica) -> Table:
    """Each node, job and slot that differs, with what it was `from` and went `to`. None stands for not being there."""
    return {
        "from": {"offset": earlier.offset, "time": earlier.time},
        "to": {"offset": later.offset, "time": later.time},
        "nodes": _differing(_nodes(earlier), _nodes(later)),
        "jobs": _differing(_jobs(earlier), _jobs(later)),
        "slots": _differing(dict(_slots(earlier)), dict(_slots(later))),
    }


def _differing(old: dict[Any, Table], new: dict[Any, Table]) -> Table:
    keys = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    return {str(key): {"from": old.get(key), "to": new.get(key)} for key in keys}


def _nodes(replica: Replica) -> dict[str, Table]:
    fleet = replica.schedule.fleet
    return {
        name: {"state": describe_service(replica, name)["state"], "peers": fleet.host(name).machine.peers}
        for name in fleet.rows
    }


def _jobs(replica: Replica) -> dict[str, Table]:
    return {name: {"state": job.state.value, "revision": job.deployment.revision} for name, job in replica.jobs.items()}


def _slots(replica: Replica) -> Iterator[tuple[Slot, Table]]:
    allocated = (slot for job in replica.jobs.values() for slot in job.slots(replica.schedule))
    for slot in {*allocated, *replica.claims}:
        holder = replica.claims.get(slot)
        yield slot, {"peer": _peer_of(replica, slot), "token": holder and holder.token}
