"""Entries and their changes in words, for people and for programs that show them. No digest depends on these."""

from collections.abc import Iterable
from typing import Any, NamedTuple, assert_never

from ...scheduler.model.quantities import counted, format_time
from ...scheduler.model.schedule import Cause, Move, Preemption, Promise
from .. import changes
from ..changes import Change
from ..event import Event, event_of, is_routine
from ..exit_status import describe_exit
from ..language.commands import Evict, Heartbeat, Leave, Tick
from ..reducer import Step
from ..slot import Slot
from .forecast import as_timestamp

_STOP_RULES = {
    Cause.SHARE: "its task's share has fallen",
    Cause.NODE_LOST: "its node has gone",
    Cause.JOB_ENDED: "its job has ended",
    Cause.STARVED: "a job holds its minimum or nothing, and its minimum no longer fits",
    Cause.STEPPED_ASIDE: "it steps aside for a worker that fits nowhere else",
    Cause.PREEMPTED: "its job is preempted",
    Cause.QUEUE_MAX: "its queue is over its max",
    Cause.UPDATED: "the updated job has no place for it there",
    Cause.DRAINED: "its node is being drained",
    Cause.REBALANCED: "the job is more evenly spread without it",
    Cause.AVOIDED: "the job fails to start, or keeps failing, there",
    Cause.YIELDED: "its job yields to one that has lost workers, and that would stop after it",
    Cause.FINISHED: "its worker has finished",
}


class Told(NamedTuple):
    """One change, and what it is about."""

    kind: str
    text: str
    job: str | None = None
    slot: Slot | None = None
    node: str | None = None


class Filter(NamedTuple):
    """Which entries to tell of, and which of their changes."""

    job: str | None = None
    slot: Slot | None = None
    node: str | None = None
    command: str | None = None
    user: str | None = None
    rejected: bool = False
    heartbeats: bool = False

    @property
    def asks_for_routine(self) -> bool:
        return self.heartbeats or self.command in (Heartbeat.name, Tick.name)

    def passes(self, told: Told) -> bool:
        """What happens to a whole job is part of the story of each of its slots."""
        return (
            self.job in (None, told.job)
            and (self.slot is None or told.slot in (None, self.slot))
            and self.node in (None, told.node)
        )


def describe_step(step: Step) -> dict[str, Any]:
    event = event_of(step)
    return _describe(event, _told(event))


def _describe(event: Event, told: Iterable[Told]) -> dict[str, Any]:
    return {
        "offset": event.offset,
        "time": event.time,
        "command": event.command,
        "job": event.job,
        "node": event.node,
        "user": event.user,
        "reason": event.reason,
        "rejected": event.rejected,
        "bug": event.fault,
        "changes": [each._asdict() | {"slot": each.slot and str(each.slot)} for each in told],
    }


def tell_step(step: Step, wanted: Filter) -> dict[str, Any] | None:
    """As `tell`. Of routine entries it tells only if they are asked for."""
    return None if is_routine(step) and not wanted.asks_for_routine else tell(event_of(step), wanted)


def tell(event: Event, wanted: Filter) -> dict[str, Any] | None:
    """An event as plain data, or None if the filter leaves nothing of it."""
    if wanted.command not in (None, event.command) or wanted.user not in (None, event.user):
        return None
    if wanted.rejected and not event.rejected:
        return None
    told = list(filter(wanted.passes, _told(event)))
    is_about_it = told if event.changes else wanted.passes(Told(kind="", text="", job=event.job, node=event.node))
    return _describe(event, told) if is_about_it else None


def _told(event: Event) -> Iterable[Told]:
    rules = _rules_of(event)
    told = [_tell_change(change, event, rules) for change in event.changes]
    preemptions = (each for each in event.changes if isinstance(each, Preemption))
    return dict.fromkeys([*told, *(_of_job("preempting", by, f"preempts {victim}") for victim, by in preemptions)])


def _rules_of(event: Event) -> dict[Cause, str]:
    """The rules for stopping, with what this entry adds to them."""
    rules = dict(_STOP_RULES)
    if event.command == Evict.name:
        evictor = event.evicted_by or "another"
        rules[Cause.NODE_LOST] = f"its node was silent for over a lease, and {evictor} has evicted it"
    elif event.reports_crash:
        rules[Cause.NODE_LOST] = "its node's process died, and that was reported once its workers were dead"
    elif event.command == Leave.name:
        rules[Cause.NODE_LOST] = "its node has left"
    moves = [each for each in event.changes if isinstance(each, Move)]
    losers = {move.job for move in moves if not move.started}
    if gainers := sorted({move.job for move in moves if move.started} - losers):
        rules[Cause.SHARE] += f", in favour of {', '.join(gainers[:3])}" + " and others" * (len(gainers) > 3)
    return rules


def _of_slot(kind: str, slot: Slot, text: str, node: str | None = None) -> Told:
    return Told(kind, f"{slot} {text}", slot.job, slot, node)


def _of_job(kind: str, job: str, text: str) -> Told:
    return Told(kind, f"job {job} {text}", job)


def _of_node(kind: str, node: str, text: str) -> Told:
    return Told(kind, f"node {node} {text}", node=node)


def _move(move: Move, stop_rules: dict[Cause, str]) -> Told:
    slot, peer = Slot(move.job, move.task, move.slot), f"{move.node}/{move.peer}"
    if not move.started:
        return _of_slot("deallocated", slot, f"loses {peer}: {stop_rules[move.cause]}", move.node)
    is_admitted = move.cause is Cause.ADMITTED
    rule = "its job's minimum fits" if is_admitted else "its task is short of its share, and there is room"
    return _of_slot("allocated", slot, f"is given {peer}: {rule}", move.node)


def _how(released: changes.Released) -> str:
    if released.lapsed:
        return ": it was lost with the lease or the warden"
    if released.forced:
        return ": it had to be killed"
    return "" if released.exit is None else f": it {describe_exit(released.exit)}"


def _tell_change(change: Change, event: Event, stop_rules: dict[Cause, str]) -> Told:
    sender = event.node
    match change:
        case Move():
            return _move(change, stop_rules)
        case changes.Claimed(slot, node, token):
            return _of_slot("claimed", slot, f"is claimed by {node} with token {token}", node)
        case changes.BecameReady(slot, token):
            return _of_slot("ready", slot, f"is ready under token {token}", sender)
        case changes.Located(slot, address, ports):
            listed = "".join(f", with port {name} = {number}" for name, number in ports)
            return _of_slot("located", slot, f"is at {address}{listed}", sender)
        case changes.BecameUnready(slot, token, why):
            cause = f": it {why}" if why else ""
            return _of_slot("unready", slot, f"is no longer ready under token {token}{cause}", sender)
        case changes.StoppedByNode(slot, _, why):
            return _of_slot("stopped", slot, f"was stopped by its node: it {why}", sender)
        case changes.Released(slot, node, token):
            return _of_slot("released", slot, f"is no longer held by {node} with token {token}{_how(change)}", node)
        case changes.Retired(slot, revision):
            why = "on request" if revision is None else f"in the rollout of revision {revision}"
            return _of_slot("retired", slot, f"is to be restarted, {why}")
        case changes.Listening(slot, host, port):
            return _of_slot("listening", slot, f"listens at {host}:{port}", sender)
        case changes.Rewound(slot, why):
            return _of_slot("rewound", slot, f"sends its stream back to the last checkpoint: {why}", sender)
        case changes.JobSubmitted(job, spec, _, queue):
            name = spec.get("reservation")
            reserved = f", to run in reservation {name} while that is active" if name else ""
            return _of_job("submitted", job, f"enters {queue}{reserved}")
        case changes.JobUpdated(job):
            return _of_job("updated", job, "has a new revision")
        case changes.JobStateChanged(job, state):
            return _of_job("state", job, f"is now {state}")
        case changes.JobRestarted(job):
            return _of_job("restarted", job, "restarts all its workers")
        case changes.CoordinatorChanged(job, peer):
            return _of_job("coordinator", job, f"is coordinated by {peer}" if peer else "has no coordinator")
        case changes.RolloutBegun(job, slots):
            return _of_job("rollout", job, f"begins a rollout, with {counted(slots, 'slot')} to go")
        case changes.RolloutEnded(job, halted):
            return _of_job("rollout", job, f"halts its rollout: {halted}" if halted else "has finished its rollout")
        case changes.CodePrepared(job, node):
            return Told("rollout", f"job {job} no longer waits for node {node} to prepare its code", job, node=node)
        case changes.CanariesReady(job):
            return _of_job("rollout", job, "has its canaries ready, and waits to be promoted")
        case changes.Promoted(job):
            return _of_job("rollout", job, "is promoted, so its rollout goes on")
        case changes.Reverted(job):
            return _of_job("reverted", job, "goes back to the revision before its rollout, as its auto_revert says")
        case changes.ItemTaken(slot, item):
            return _of_slot("item", slot, f"takes item {item}", sender)
        case changes.ItemFailed(slot, item):
            return _of_slot("item", slot, f"gives up item {item}, which is past max_restarts", sender)
        case changes.Unblocked(job):
            return _of_job("unblocked", job, "waits for no other job any more")
        case changes.CameDue(job, at, run):
            outcome = f"starts {run}" if run else "skips it, since its last run has not ended"
            return _of_job("due", job, f"has a run due at {format_time(at)}, and {outcome}")
        case changes.Rebalancing(job, begun):
            return _of_job("rebalancing", job, "begins to rebalance" if begun else "has finished rebalancing")
        case changes.Avoiding(job, nodes):
            return _of_job("avoiding", job, f"avoids {', '.join(nodes) or 'no node any more'}")
        case changes.Checkpointed(job):
            return _of_job("checkpoint", job, "has a new checkpoint")
        case Preemption(victim, by):
            return _of_job("preempted", victim, f"is preempted by {by}")
        case changes.SetAsideChanged(aside):
            if aside is None:
                return Told("hold", "the hold ends")
            if isinstance(aside, Promise):
                start = format_time(as_timestamp(event, aside.start))
                return _of_job("hold", aside.job, f"is promised a start by {start}")
            return _of_job("hold", aside.job, f"holds {', '.join(aside.nodes)}")
        case changes.NodeJoined(node, join):
            return _of_node("joined", node, f"joins with {counted(join['peers'], 'peer')}")
        case changes.NodeLeft(node) if event.reports_crash:
            return _of_node("left", node, "has crashed, and its workers are dead")
        case changes.NodeLeft(node, evicted):
            return _of_node("left", node, "is evicted: its lease has run out" if evicted else "leaves")
        case changes.NodeMarked(node, state):
            return _of_node("service", node, f"is now {state}")
        case changes.GpuMarked(node, gpu, cordoned):
            return _of_node("service", node, f"has its GPU {gpu} {'cordoned' if cordoned else 'back in service'}")
        case changes.DrainBegun(node):
            return _of_node("service", node, "begins to empty: all its work has somewhere to go")
        case changes.Configured() if event.ends_recovery:
            return Told("recovered", "the log goes on from a backup, with tokens higher than any before")
        case changes.Configured(settings):
            named = (key if key == "queues" else f"{key} = {value}" for key, value in settings.items())
            return Told("configured", f"sets {', '.join(named) or 'nothing'}")
        case changes.Reserved(reservation):
            return Told("reserved", f"reservation {reservation} is planned")
        case changes.Unreserved(reservation):
            return Told("unreserved", f"reservation {reservation} is deleted")
        case changes.ReservationDropped():
            return Told("unreserved", str(change))
        case changes.Woke():
            return Told("woke", "a delay, a limit or the edge of a reservation has come due")
        case changes.SchedulingFailed():
            return Told("fault", "scheduling failed on a bug")
        case _:
            assert_never(change)
