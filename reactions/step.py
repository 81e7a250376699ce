"""One step of a node: take in the events, renew the lease, send a beat, reconcile, evict, and tick if work is left."""

from attrs import evolve, field, frozen

from ..replica.agreement import Agreement
from ..replica.changes import NodeLeft, ReservationDropped
from ..replica.language.commands import Heartbeat, Join, Leave, Prepared, Tick
from ..replica.reducer import Step
from ..replica.state import Replica
from ..scheduler.model.quantities import format_duration
from . import snapshots
from .lease import NEVER, Lease, heard, renewed, send_beat
from .messages import (
    Append,
    AskedToLeave,
    CodeDone,
    Effect,
    Event,
    Exit,
    ExtendLease,
    Fetched,
    Identity,
    Level,
    Mention,
    PortsReserved,
    Read,
    Restored,
    SaveSnapshot,
    Say,
    WorkerAsks,
    WorkerGone,
    WorkerReady,
    WorkerUnhealthy,
)
from .preview import last_sure_beat, may_be_member
from .reconcile import reconcile
from .rest import is_in_flight, sends_the_ticks
from .watch import Watch, evictions
from .work import Phase, Work, doubt_code, on_code, on_gone, on_ports, on_ready, on_request, on_unhealthy


@frozen
class Departure:
    """How far a node has come that was asked to leave."""

    dead_since: int | None = None
    """When the last worker was found dead."""
    sent_at: int = NEVER
    """When it last sent its `leave`."""
    heard: bool = False
    """Whether it has seen that in the log."""


@frozen
class NodeState:
    me: Identity
    replica: Replica
    agreement: Agreement
    fetched_at: int
    """When the last entry that it has folded was fetched."""
    unfolded: tuple[Mention, ...] = ()
    is_behind: bool = False
    """It has fetched entries that it has yet to fold."""
    gave_up: bool = False
    """It is too far behind, and lets its lease run out."""
    lease: Lease = field(factory=Lease)
    watch: Watch = field(factory=Watch)
    work: Work = field(factory=Work)
    departure: Departure | None = None
    refusal: str | None = None
    """Why its last join was rejected."""
    entry_bytes: int = 0
    """The size of the entries since a snapshot was last considered."""
    last_fault: str | None = None
    tick_sent_at: int | None = None
    """When it last sent a tick to bring the cluster to rest. None once it has read one."""
    wake_at: int = NEVER
    """When to step again if nothing happens."""


def initial(me: Identity, replica: Replica, now: int) -> NodeState:
    return NodeState(me=me, replica=replica, agreement=Agreement.starting_at(replica), fetched_at=now)


def step(state: NodeState, now: int, *events: Event) -> tuple[NodeState, list[Effect]]:
    """With no event, only time has passed. The effects are to be carried out in order."""
    effects: list[Effect] = []
    if not state.lease.in_contact(state.me, now):
        state = evolve(state, watch=evolve(state.watch, since=now))
    for event in events:
        state = _absorb(state, now, event, effects)
    state = _renew(state, effects)
    state = _beat(state, now, effects)
    state = _act(state, now, effects)
    return _tick(state, now, effects), effects


def _absorb(state: NodeState, now: int, event: Event, effects: list[Effect]) -> NodeState:
    match event:
        case Fetched(mentions):
            has_left = any(isinstance(mention.command, Leave) for mention in mentions)
            departure = evolve(state.departure or Departure(), heard=True) if has_left else state.departure
            return evolve(state, unfolded=(*state.unfolded, *mentions), departure=departure)
        case Read():
            return _read(state, now, event, effects)
        case Restored(replica):
            agreement = Agreement.starting_at(replica)
            return evolve(state, replica=replica, agreement=agreement, fetched_at=now, watch=Watch(since=now))
        case PortsReserved():
            work, news = on_ports(state.work, event)
            effects += news
            return evolve(state, work=work)
        case CodeDone():
            return evolve(state, work=on_code(state.work, event))
        case WorkerUnhealthy():
            return evolve(state, work=on_unhealthy(state.work, event))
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


def _read(state: NodeState, now: int, read: Read, effects: list[Effect]) -> NodeState:
    me, watch, agreement, entry_bytes = state.me, state.watch, state.agreement, state.entry_bytes
    for each in read.steps:
        command, replica = each.command, each.replica
        if isinstance(command, Join | Heartbeat) and command.process == me.process:
            state = _read_own(state, each, command, effects)
        if isinstance(command, Prepared) and command.process == me.process and command.why:
            state = evolve(state, work=doubt_code(state.work, command.code))
        if isinstance(command, Join | Heartbeat) and not each.rejected:
            watch = watch.heard_from(command.node, replica.members[command.node].lease, now)
        for change in each.changes:
            if isinstance(change, NodeLeft):
                watch = watch.without(change.node)
                state = _read_departure(state, change, effects, crashed=each.reports_crash)
            elif isinstance(change, ReservationDropped):
                effects.append(Say(Level.WARNING, str(change)))
        if each.fault:
            state = _read_fault(state, each, effects)
        before, agreement = agreement, agreement.after(each, me.name)
        if len(agreement.dissenters) > len(before.dissenters):
            names = ", ".join(agreement.dissenters)
            effects.append(Say(Level.ERROR, f"digest mismatch with {names}: replicas differ, so snapshots stop"))
        entry_bytes += len(each.entry.data)
        if replica.offset % snapshots.SNAPSHOT_INTERVAL == 0:
            if not agreement.dissenters and snapshots.is_my_turn(me, replica):
                effects.append(SaveSnapshot(each, snapshots.most_bytes(replica.offset, entry_bytes)))
            entry_bytes = 0
    replica, has_read_a_tick = read.steps[-1].replica, any(isinstance(each.command, Tick) for each in read.steps)
    return evolve(
        state,
        replica=replica,
        fetched_at=read.fetched_at,
        is_behind=read.has_more,
        tick_sent_at=None if has_read_a_tick else state.tick_sent_at,
        unfolded=tuple(mention for mention in state.unfolded if mention.offset > replica.offset),
        watch=watch,
        agreement=agreement,
        entry_bytes=entry_bytes,
    )


def _read_fault(state: NodeState, read: Step, effects: list[Effect]) -> NodeState:
    """A bug in an alarm meets every heartbeat, and is told once."""
    if read.fault != state.last_fault or not isinstance(read.command, Heartbeat):
        outcome = " and was rejected" if read.rejected else ""
        effects.append(Say(Level.ERROR, f"the entry at offset {read.entry.offset} met a bug{outcome}: {read.fault}"))
    return evolve(state, last_fault=read.fault)


def _read_own(state: NodeState, read: Step, command: Join | Heartbeat, effects: list[Effect]) -> NodeState:
    refusal = None if state.me.is_member(read.replica) or isinstance(command, Heartbeat) else read.rejected
    if refusal not in (None, state.refusal):
        effects.append(Say(Level.WARNING, f"waiting to join: {refusal}"))
    elif isinstance(command, Join) and not read.rejected:
        effects.append(Say(Level.INFO, f"joined at offset {read.replica.offset}"))
    return evolve(state, lease=heard(state.lease, command.beat), refusal=refusal)


def _read_departure(state: NodeState, left: NodeLeft, effects: list[Effect], *, crashed: bool) -> NodeState:
    if left.evicted:
        effects.append(Say(Level.WARNING, f"node {left.node} was evicted: its heartbeats had stopped"))
    elif crashed:
        effects.append(Say(Level.WARNING, f"node {left.node} has left: its process died, and its workers are dead"))
    if left.node != state.me.name:
        return state
    return evolve(state, lease=evolve(state.lease, next_beat=NEVER))  # the name is free: join at once


def _renew(state: NodeState, effects: list[Effect]) -> NodeState:
    accepted = last_sure_beat(state.me, state.replica, state.unfolded)
    if accepted is None or (lease := renewed(state.lease, state.me, accepted)) is state.lease:
        return state
    effects.append(ExtendLease(lease.until))
    return evolve(state, lease=lease)


def _beat(state: NodeState, now: int, effects: list[Effect]) -> NodeState:
    """A node that is too far behind sends no beat, so its lease runs out and the others take its slots."""
    me, replica, lease = state.me, state.replica, state.lease
    if (is_too_late := now - state.fetched_at > me.max_lag) != state.gave_up:
        warning = f"over {format_duration(me.max_lag)} behind the log, so it gives up its slots until it has caught up"
        effects.append(Say(Level.WARNING, warning) if is_too_late else Say(Level.INFO, "caught up with the log"))
        state, lease = evolve(state, gave_up=is_too_late), evolve(lease, next_beat=NEVER)
    joined = may_be_member(me, replica, state.unfolded)
    if now < lease.next_beat or (state.departure is not None and not joined):
        return state
    if state.gave_up:
        # In a log that has fallen silent, it would otherwise read nothing to show that it has caught up.
        lease, beat = evolve(lease, next_beat=now + me.beat), Tick()
    else:
        lease, beat = send_beat(lease, me, replica, now, joined=joined)
    effects.append(Append(beat))
    return evolve(state, lease=lease)


def _act(state: NodeState, now: int, effects: list[Effect]) -> NodeState:
    me, replica, lease, watch, departure = state.me, state.replica, state.lease, state.watch, state.departure
    work, actions = reconcile(state.work, me, replica, now, leased=now < lease.until, leaving=departure is not None)
    effects += actions
    wakes = [lease.next_beat if lease.next_beat > now else now + me.beat, work.wake_at or now + me.beat]
    if lease.in_contact(me, now):
        watch, evicts = evictions(watch, me, replica, now)
        effects += map(Append, evicts)
        wakes.append(watch.next_check)
    if departure is not None and all(run.phase is Phase.OVER for run in work.runs.values()):
        departure = _leave(departure, me, work, now, effects)
    return evolve(state, watch=watch, work=work, departure=departure, wake_at=min(wakes))


def _tick(state: NodeState, now: int, effects: list[Effect]) -> NodeState:
    """A node ticks only when it has caught up, since the entries that it has yet to fold may have done the work."""
    if not state.replica.has_work_left or state.is_behind or is_in_flight(state.tick_sent_at, state.lease):
        return state
    if not sends_the_ticks(state.me, state.replica):
        return state
    effects.append(Append(Tick()))
    return evolve(state, tick_sent_at=now)


def _leave(departure: Departure, me: Identity, work: Work, now: int, effects: list[Effect]) -> Departure:
    """With its workers dead, a node waits a beat at most for their exits to be folded, and then for its leave."""
    dead_since = now if departure.dead_since is None else departure.dead_since
    if departure.heard or now >= dead_since + 2 * me.beat + 1000:
        effects.append(Exit(left=departure.heard))
    elif (not work.runs or now >= dead_since + me.beat) and now >= departure.sent_at + me.beat:
        effects.append(Append(Leave(node=me.name, process=me.process)))
        return Departure(dead_since=dead_since, sent_at=now)
    return evolve(departure, dead_since=dead_since)
