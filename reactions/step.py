"""The step function."""

from collections.abc import Sequence

from attrs import evolve, field, frozen

from ..replica.agreement import Agreement
from ..replica.changes import NodeLeft, ReservationDropped
from ..replica.language.commands import Heartbeat, Join, Leave
from ..replica.reducer import Step
from ..replica.state import Replica
from .lease import NEVER, Lease, read_back, send_beat
from .messages import (
    Append,
    AskedToLeave,
    Effect,
    Event,
    Exit,
    ExtendLease,
    Identity,
    Level,
    Read,
    Restored,
    SaveSnapshot,
    Say,
    WorkerAsks,
    WorkerGone,
    WorkerReady,
)
from .reconcile import Phase, Work, on_gone, on_ready, on_request, reconcile
from .watch import Watch, evictions

SNAPSHOT_INTERVAL = 4096
"""The fewest entries between two snapshots."""


@frozen
class Departure:
    dead_since: int | None = None
    """When the last worker was found dead."""
    sent_at: int = NEVER
    heard: bool = False


@frozen
class NodeState:
    me: Identity
    replica: Replica
    agreement: Agreement
    lease: Lease = field(factory=Lease)
    watch: Watch = field(factory=Watch)
    work: Work = field(factory=Work)
    departure: Departure | None = None
    refusal: str | None = None
    """Why its last join was rejected."""
    wake_at: int = NEVER
    """When to step again if nothing happens."""


def initial(me: Identity, replica: Replica) -> NodeState:
    return NodeState(me, replica, Agreement.starting_at(replica))


def step(state: NodeState, now: int, *events: Event) -> tuple[NodeState, list[Effect]]:
    """With no event, only time has passed. The effects are to be carried out in order."""
    effects: list[Effect] = []
    if not state.lease.in_contact(state.me, now):
        state = evolve(state, watch=evolve(state.watch, since=now))
    for event in events:
        state = _absorb(state, now, event, effects)
    return _act(state, now, effects), effects


def _absorb(state: NodeState, now: int, event: Event, effects: list[Effect]) -> NodeState:
    match event:
        case Read(steps):
            return _read(state, now, steps, effects)
        case Restored(replica):
            return evolve(state, replica=replica, agreement=Agreement.starting_at(replica), watch=Watch(since=now))
        case WorkerReady():
            return evolve(state, work=on_ready(state.work, event))
        case WorkerGone():
            work, news = on_gone(state.work, event, now)
            effects += news
            return evolve(state, work=work)
        case WorkerAsks(command):
            return evolve(state, work=on_request(state.work, command))
        case AskedToLeave():
            return evolve(state, departure=state.departure or Departure())


def _read(state: NodeState, now: int, steps: Sequence[Step], effects: list[Effect]) -> NodeState:
    me, watch, agreement = state.me, state.watch, state.agreement
    for each in steps:
        command, replica = each.command, each.replica
        if isinstance(command, Join | Heartbeat | Leave) and command.process == me.process:
            state = _read_own(state, each, command, effects)
        if isinstance(command, Join | Heartbeat) and not each.rejected:
            watch = watch.heard_from(command.node, replica.members[command.node].lease, now)
        for change in each.changes:
            if isinstance(change, NodeLeft):
                watch = watch.without(change.node)
                state = _read_departure(state, change, effects)
            elif isinstance(change, ReservationDropped):
                effects.append(Say(Level.WARNING, str(change)))
        if each.fault:
            effects.append(Say(Level.ERROR, f"scheduling failed on a bug at offset {replica.offset}: {each.fault}"))
        before, agreement = agreement, agreement.after(each, me.name)
        if len(agreement.dissenters) > len(before.dissenters):
            names = ", ".join(agreement.dissenters)
            effects.append(Say(Level.ERROR, f"digest mismatch with {names}: replicas differ, so snapshots stop"))
        if replica.offset % SNAPSHOT_INTERVAL == 0 and not agreement.dissenters and _takes_snapshot(me, replica):
            effects.append(SaveSnapshot(each))
    return evolve(state, replica=steps[-1].replica, watch=watch, agreement=agreement)


def _read_own(state: NodeState, read: Step, command: Join | Heartbeat | Leave, effects: list[Effect]) -> NodeState:
    if isinstance(command, Leave):
        return evolve(state, departure=evolve(state.departure or Departure(), heard=True))
    lease = read_back(state.lease, state.me, command.beat, accepted=not read.rejected)
    if lease.until > state.lease.until:
        effects.append(ExtendLease(lease.until))
    refusal = None if state.me.is_member(read.replica) or isinstance(command, Heartbeat) else read.rejected
    if refusal not in (None, state.refusal):
        effects.append(Say(Level.WARNING, f"waiting to join: {refusal}"))
    elif isinstance(command, Join) and not read.rejected:
        effects.append(Say(Level.INFO, f"joined at offset {read.replica.offset}"))
    return evolve(state, lease=lease, refusal=refusal)


def _read_departure(state: NodeState, left: NodeLeft, effects: list[Effect]) -> NodeState:
    if left.evicted:
        effects.append(Say(Level.WARNING, f"node {left.node} was evicted: its heartbeats had stopped"))
    if left.node != state.me.name:
        return state
    return evolve(state, lease=evolve(state.lease, next_beat=NEVER))  # the name is free: join at once


def snapshot_interval(replica: Replica) -> int:
    """A large replica is saved less often, so that snapshots take no more room than the entries between them."""
    size = len(replica.claims) + 4 * len(replica.jobs) + len(replica.members)
    return max(SNAPSHOT_INTERVAL, 1 << size.bit_length())


def _takes_snapshot(me: Identity, replica: Replica) -> bool:
    """The members take turns."""
    turn, off_beat = divmod(replica.offset, snapshot_interval(replica))
    return not off_beat and me.is_member(replica) and list(replica.members)[turn % len(replica.members)] == me.name


def _act(state: NodeState, now: int, effects: list[Effect]) -> NodeState:
    me, replica, lease, watch, departure = state.me, state.replica, state.lease, state.watch, state.departure
    if now >= lease.next_beat and (departure is None or me.is_member(replica)):
        lease, beat = send_beat(lease, me, replica, now)
        effects.append(Append(beat))
    work, actions = reconcile(state.work, me, replica, now, leased=now < lease.until, leaving=departure is not None)
    effects += actions
    wakes = [lease.next_beat if lease.next_beat > now else now + me.beat, work.wake_at or now + me.beat]
    if lease.in_contact(me, now):
        watch, evicts = evictions(watch, me, replica, now)
        effects += map(Append, evicts)
        wakes.append(watch.next_check)
    if departure is not None and all(run.phase is Phase.OVER for run in work.runs.values()):
        departure = _leave(departure, me, work, now, effects)
    return evolve(state, lease=lease, watch=watch, work=work, departure=departure, wake_at=min(wakes))


def _leave(departure: Departure, me: Identity, work: Work, now: int, effects: list[Effect]) -> Departure:
    """With its workers dead, a node waits only for their exits to be logged, and then for its leave."""
    dead_since = now if departure.dead_since is None else departure.dead_since
    if departure.heard or now >= dead_since + 2 * me.beat + 1000:
        effects.append(Exit(left=departure.heard))
    elif not work.runs and now >= departure.sent_at + me.beat:
        effects.append(Append(Leave(node=me.name, process=me.process)))
        return Departure(dead_since, now)
    return evolve(departure, dead_since=dead_since)
