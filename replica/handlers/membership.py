"""Handlers for nodes coming, staying and going."""

from attrs import evolve

from ...scheduler.model.edits import AddNode, SetClosedGpus
from ...scheduler.model.machine import MAX_CLUSTER_PEERS, MAX_NODES, Machine
from .. import limits
from ..changes import NodeJoined, NodeLeft
from ..language.commands import Evict, Heartbeat, Join, Leave, Prepared
from ..language.entry import to_table
from ..state import Beat, Member
from ..update import Rejected, Update
from .avoidance import forgive
from .items import end_item
from .maintenance import follow_marks, give_up, keep_slots
from .preparing import note_prepared, stop_waiting_for
from .reservations import note_arrival


def member(update: Update, node: str, process: str | None) -> Member:
    """The member on whose behalf this process may speak."""
    found = update.members.get(node)
    if found is None:
        raise Rejected(f"node {node} is not a member")
    if found.process != process:
        raise Rejected(f"the name {node} belongs to another process")
    return found


def join(update: Update, command: Join) -> None:
    node, fleet = command.node, update.schedule.fleet
    if (present := update.members.get(node)) is not None:
        raise Rejected(f"a node named {node} has been a member since offset {present.joined}")
    if command.is_from_a_process and command.rules < update.settings.rules:
        raise Rejected(f"the log is at rules version {update.settings.rules}, which {node} does not support")
    if len(update.members) >= MAX_NODES or fleet.peers + command.peers > MAX_CLUSTER_PEERS:
        raise Rejected(f"a cluster has at most {MAX_NODES:,} nodes and {MAX_CLUSTER_PEERS:,} peers")
    for name, amount in command.resources:
        if name in fleet.total and int(fleet.total[name].sum()) + amount > limits.CLUSTER_QUANTITY:
            raise Rejected(f"the cluster would have more {name} than can be counted; give it in a larger unit")
    update.members = update.members.set(node, Member.of(command, joined=update.offset))
    update.beats = update.beats.set(node, Beat(update.offset, command.beat, update.time))
    update.changes.append(NodeJoined(node, to_table(command)))
    _arrive(update, command.machine())


def _arrive(update: Update, machine: Machine) -> None:
    """A node that was held takes its slots back, if it still is what it was."""
    node, fleet, operations = machine.name, update.schedule.fleet, update.operations
    earlier = fleet.host(node).machine if node in fleet.rows else None
    if earlier is not None:
        update.operations = evolve(operations, held=operations.held.discard(node))
    if earlier != machine:
        if earlier is not None:
            give_up(update, earlier)
        note_arrival(update, machine)
        update.edit(AddNode(machine))
        if devices := operations.gpus_out(node):
            update.edit(SetClosedGpus(node, devices))
    follow_marks(update, node)
    forgive(update, node)


def heartbeat(update: Update, command: Heartbeat) -> None:
    member(update, command.node, command.process)
    if command.beat <= update.beats[command.node].number:
        raise Rejected(f"a later heartbeat of {command.node} is in the log already")
    update.beats = update.beats.set(command.node, Beat(update.offset, command.beat, update.time))


def leave(update: Update, command: Leave) -> None:
    member(update, command.node, command.process)
    _depart(update, command.node, evicted=False)


def prepared(update: Update, command: Prepared) -> None:
    member(update, command.node, command.process)
    note_prepared(update, command.node, command.job, command.code, command.why)


def evict(update: Update, command: Evict) -> None:
    node = command.node
    if (present := update.members.get(node)) is None:
        raise Rejected(f"node {node} is not a member")
    if present.lease is None:
        raise Rejected(f"node {node} has no lease, so it never times out")
    if (last := update.beats[node].offset) != command.heartbeat:
        raise Rejected(f"the last heartbeat of {node} is at offset {last}, not {command.heartbeat}")
    _depart(update, node, evicted=True)


def _depart(update: Update, node: str, *, evicted: bool) -> None:
    update.members, update.beats = update.members.discard(node), update.beats.discard(node)
    update.changes.append(NodeLeft(node, evicted))
    stop_waiting_for(update, node)
    for slot in update.claims_by_node.get(node, ()):
        holder = update.claims[slot]
        update.end_claim(slot)
        end_item(update, slot, holder, report=None)
    if update.operations.held.get(node, 0) > update.clock:
        keep_slots(update, node)
    else:
        give_up(update, update.schedule.fleet.host(node).machine)
