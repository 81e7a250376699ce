"""What must hold after every entry, recounted from the records, since an index could share a bug."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from ..scheduler.model import GPU, PEERS, WHOLE, JobScheduler, Machine
from ..scheduler.planner import DAY
from ..scheduler.queues import Queue
from ..scheduler.state import Cause, Column, Move, Peer
from .changes import Change, Retired, RolloutBegun
from .commands import Restart as RestartCommand
from .reducer import Step
from .rules import RULES
from .slot import Slot
from .snapshot import decode_snapshot, encode_snapshot
from .spec import Flux, TaskScheduler, TaskSpec
from .state import Job, JobState, Replica

Allocation = dict[tuple[str, int], Peer]
"""One job's peers, by task and slot."""
_MOMENTS_CHECKED = 16


class BrokenInvariant(Exception):
    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(f"offset {offset}: {problem}")
        self.offset = offset


def check_step(before: Replica, step: Step) -> None:
    """Raises `BrokenInvariant`. An entry that changed something costs a pass over the whole cluster."""
    for problem in _problems(before, step):
        raise BrokenInvariant(step.replica.offset, problem)


def _problems(before: Replica, step: Step) -> Iterator[str]:
    after = step.replica
    if step.fault is not None:
        yield f"scheduling failed: {step.fault}"
    if not step.changes:
        if any(
            getattr(before, part) is not getattr(after, part)
            for part in ("schedule", "jobs", "claims", "calendar", "operations")
        ):
            yield "the replica changed, but no change was recorded"
        return
    yield from _claims(before, after)
    yield from _plans(before, after)
    yield from _closed_nodes(before, step)
    yield from _budgets(before, step)
    if after.schedule is not before.schedule or after.jobs is not before.jobs:
        allocations = {name: allocation(after, job) for name, job in after.jobs.items()}
        yield from _valid(after, allocations)
        yield from _within_max(after)
        yield from _nothing_stranded(after, allocations)
        yield from _stable(before, step, allocations)
        yield from _still(after)


def allocation(replica: Replica, job: Job) -> Allocation:
    name = job.spec.id
    tasks = enumerate(job.spec.tasks) if name in replica.schedule.tenants else ()
    return {(task.name, slot): peer for i, task in tasks for slot, peer in replica.schedule.peers_of(name, i).items()}


def _suits(machine: Machine, task: TaskSpec) -> bool:
    return set(task.tags) <= set(machine.tags) and task.node in (None, machine.name)


def _valid(replica: Replica, allocations: dict[str, Allocation]) -> Iterator[str]:
    fleet = replica.schedule.fleet
    absent = {node for node in replica.operations.held if node in fleet.rows}
    if set(fleet.rows) != {*replica.members, *absent} or list(replica.beats) != list(replica.members):
        yield "the members and the scheduler's nodes differ"
    used: Counter[tuple[str, str | int]] = Counter()
    for name, job in replica.jobs.items():
        held = allocations[name]
        if bool(held) != (job.state is JobState.RUNNING):
            yield f"{name} is {job.state} with {len(held)} workers"
        if (job.coordinator not in held.values()) if held else job.coordinator:
            yield f"the coordinator of {name} is {job.coordinator}, which is not one of its peers"
        yield from _within_bounds(job, held) if held else ()
        for (task_name, slot), peer in held.items():
            task = job.spec.tasks[index := job.spec.task_index(task_name) or 0]
            machine, workers = fleet.host(peer.node)
            worker = workers[peer.number]
            if worker is None or worker[:3] != (name, index, slot):
                yield f"{name}/{task_name}/{slot} is allocated {peer}, which has {worker}"
                return
            if not _suits(machine, task) or len(set(worker.devices)) != -(-task.gpu // WHOLE):
                yield f"{peer} lacks the tags, name or GPUs that {name}/{task_name} asks for"
            used.update({(peer.node, resource): amount for resource, amount in task.resources})
            used.update({(peer.node, gpu): min(task.gpu, WHOLE) for gpu in worker.devices})
            used[peer.node, "peers"] += 1
    yield from _within_capacity(replica, used)


def _within_bounds(job: Job, held: Allocation) -> Iterator[str]:
    nodes = {task.name: {s: peer.node for (t, s), peer in held.items() if t == task.name} for task in job.spec.tasks}
    for task in job.spec.tasks:
        slots = nodes[task.name]
        if not task.low <= len(slots) <= task.high or max(slots) >= task.high:
            yield f"{job.spec.id}/{task.name} has slots {sorted(slots)}, outside its bounds"
        if job.spec.task_scheduler is TaskScheduler.COLOCATED and slots != nodes[job.spec.tasks[0].name]:
            yield f"{job.spec.id} has a colocated set that is not whole on one node"


def _within_capacity(replica: Replica, used: Counter[tuple[str, str | int]]) -> Iterator[str]:
    fleet = replica.schedule.fleet
    room: dict[tuple[str, str | int], tuple[int, int]] = {}
    for row, (machine, workers) in fleet.hosts.items():
        room[machine.name, "peers"] = machine.peers, fleet.columns[Column.IDLE].item(row)
        for resource, total in machine.resources:
            room[machine.name, resource] = total, fleet.free[resource].item(row)
        for gpu in range(dict(machine.resources).get(GPU, 0) // WHOLE):
            room[machine.name, gpu] = WHOLE, fleet.columns[Column.DEVICES].item(row, gpu)
        if machine.peers - workers.count(None) != used[machine.name, "peers"]:
            yield f"{machine.name} has a worker that no job knows of"
    for key in [*room, *used]:
        total, free = room.get(key, (0, 0))
        if used[key] > total or free != total - used[key]:
            what = f"GPU {key[1]}" if isinstance(key[1], int) else key[1]
            yield f"{key[0]} uses {used[key]} of {total} {what}, and counts {free} as free"


def _path(replica: Replica, job: str) -> list[Queue]:
    if (ledger := replica.schedule.ledger) is None:
        return []
    tree = ledger.tree
    return [tree.queues[each] for each in tree.lineages[tree.leaf(replica.schedule.tenants[job].demand.terms)]]


def _usage(replica: Replica) -> Counter[tuple[str, str]]:
    """By queue and resource."""
    usage: Counter[tuple[str, str]] = Counter()
    for name, tenant in replica.schedule.tenants.items():
        for queue in _path(replica, name):
            for task, count in zip(replica.jobs[name].spec.tasks, tenant.counts, strict=True):
                usage.update({(queue.name, each): amount * count for each, amount in ((PEERS, 1), *task.resources)})
    return usage


def _headroom(replica: Replica, usage: Counter[tuple[str, str]], job: str, task: TaskSpec) -> Iterator[int]:
    """How many more workers each max on a job's path allows."""
    asked = {PEERS: 1, **dict(task.resources)}
    for queue in _path(replica, job):
        yield from ((most - usage[queue.name, name]) // asked[name] for name, most in queue.max if name in asked)


def _within_max(replica: Replica) -> Iterator[str]:
    if (ledger := replica.schedule.ledger) is None:
        return
    usage = _usage(replica)
    for queue, counted in zip(ledger.tree.queues, ledger.usage.T.tolist(), strict=True):
        if counted != [usage[queue.name, name] for name in ledger.tree.resources]:
            yield f"the usage of {queue.name} is counted wrongly"
        for name, most in queue.max:
            if usage[queue.name, name] > most:
                yield f"{queue.name} uses {usage[queue.name, name]} {name}, over its max of {most}"


def _plans(before: Replica, after: Replica) -> Iterator[str]:
    """A new plan fits the cluster all through, and whatever is reserved now fits it and its absent nodes."""
    calendar = after.calendar
    if calendar is before.calendar:
        return
    plans = [each.plan for each in calendar.reservations.values()]
    live, absent = Counter(after.schedule.fleet.capacity()), Counter[str]()
    for absence in calendar.absences:
        absent.update(dict(absence.capacity))
    moments: list[tuple[int, Counter[str], dict[str, int] | None]] = [(calendar.now.time, live + absent, None)]
    for new in (each.plan for each in calendar.reservations.values() if each.accepted == after.offset):
        for first, last, held in islice(new.repeated(0, new.deadline + (DAY if new.period else 0)), _MOMENTS_CHECKED):
            starts = (span.start for plan in plans for span in islice(plan.repeated(first, last), _MOMENTS_CHECKED))
            moments += [(max(first, start), live, dict(held)) for start in starts]
    for time, capacity, names in moments:
        load = Counter[str]()
        for span in (span for plan in plans for span in plan.repeated(time, time + 1)):
            load.update(dict(span.resources))
        if over := [name for name in load - capacity if names is None or name in names]:
            yield f"the plans overbook {min(over)} at {time}"


def _nothing_stranded(replica: Replica, allocations: dict[str, Allocation]) -> Iterator[str]:
    """The cases that need no search: a task that could grow by one, or a one-task job that could start."""
    schedule = replica.schedule
    fleet = schedule.fleet
    idle = [(row, host) for row, host in fleet.hosts.items() if None in host.workers and fleet.live >> row & 1]
    usage = _usage(replica)
    for name, tenant in schedule.tenants.items() if idle else ():
        spec = replica.jobs[name].spec
        if spec.task_scheduler is TaskScheduler.COLOCATED or spec.placement.needs_one_zone:
            continue
        if not allocations[name] and (len(spec.tasks) > 1 or schedule.job_scheduler is JobScheduler.PERCENTAGE):
            continue
        if not allocations[name] and schedule.hold and schedule.hold.job != name:
            continue
        for task, count in zip(spec.tasks, tenant.counts, strict=True):
            room = sum(
                _room_for(replica, row, task)
                for row, host in idle
                if _suits(host.machine, task) and host.machine.name not in tenant.demand.binding.avoided
            )
            room = min([room, *_headroom(replica, usage, name, task)])
            if count < task.high and room >= max(1, task.low - count) and not (count and task.flux is Flux.KILL):
                yield f"{name}/{task.name} has {count} workers while there is idle room for {room} more"


def _room_for(replica: Replica, row: int, task: TaskSpec) -> int:
    fleet = replica.schedule.fleet
    frees: list[int] = fleet.columns[Column.DEVICES][row].tolist()
    caps = [fleet.hosts[row].workers.count(None)]
    caps += [fleet.free[name].item(row) // amount if name in fleet.free else 0 for name, amount in task.resources]
    if task.gpu:
        caps.append(sum(free // min(task.gpu, WHOLE) for free in frees) // max(1, task.gpu // WHOLE))
    return min(caps)


def _closed_nodes(before: Replica, step: Step) -> Iterator[str]:
    after, fleet = step.replica, step.replica.schedule.fleet
    begun = {node for node, has_begun in after.operations.drains if has_begun}
    for node in fleet.rows:
        if (node in after.operations.cordoned or node in begun or node not in after.members) and not fleet.is_closed(
            node
        ):
            yield f"{node} is out of service, but takes new workers"
        if (
            fleet.is_closed(node)
            and node in after.members
            and node not in {*after.operations.cordoned, *dict(after.operations.drains)}
        ):
            yield f"{node} takes no new workers, for no reason"
    for move in step.changes:
        if (
            isinstance(move, Move)
            and move.started
            and all(move.node in each.operations.cordoned for each in (before, after))
        ):
            yield f"{move.job}/{move.task}/{move.slot} was placed on {move.node}, which is cordoned"


def _budgets(before: Replica, step: Step) -> Iterator[str]:
    """When a rollout, a drain or rebalancing takes down a worker that was ready, its job stays within its budget."""
    if isinstance(step.command, RestartCommand) and step.command.task:
        return
    after, taken = step.replica, filter(None, map(_taken_down_by_plan, step.changes))
    for name in dict.fromkeys(slot.job for slot in taken if _is_ready(before, slot) and slot in after.claims):
        job, earlier = after.jobs[name], before.jobs[name]
        stops_all = RolloutBegun(name, 0) in step.changes and (job.spec.stops_all or earlier.spec.stops_all)
        staying = [Slot(name, *key) for key in allocation(after, job).keys() & allocation(before, earlier).keys()]
        down = sum(not (job.has_finished(slot) or _is_ready(after, slot)) for slot in staying)
        one_set = len(job.spec.tasks) if job.spec.task_scheduler is TaskScheduler.COLOCATED else 0
        if not (stops_all or job.spec.restarts_whole) and down > max(job.spec.max_unavailable, one_set):
            yield f"{name} has {down} slots down, and allows {job.spec.max_unavailable}"


def _taken_down_by_plan(change: Change) -> Slot | None:
    match change:
        case Move(started=False, cause=Cause.DRAINED | Cause.REBALANCED):
            return Slot(change.job, change.task, change.slot)
        case Retired():
            return change.slot
        case _:
            return None


def _is_ready(replica: Replica, slot: Slot) -> bool:
    return (holder := replica.claims.get(slot)) is not None and holder.ready


def _stable(before: Replica, step: Step, allocations: dict[str, Allocation]) -> Iterator[str]:
    after = step.replica
    moves: dict[str, list[Move]] = {}
    for move in (change for change in step.changes if isinstance(change, Move)):
        moves.setdefault(move.job, []).append(move)
    for name, job in after.jobs.items():
        earlier = before.jobs.get(name)
        earlier = earlier if earlier is not None and earlier.number == job.number else None
        old, new = allocation(before, earlier) if earlier else {}, allocations[name]
        replayed = dict(old)
        for move in moves.get(name, ()):
            if move.started:
                replayed[move.task, move.slot] = Peer(move.node, move.peer)
            else:
                replayed.pop((move.task, move.slot), None)
        if replayed != new:
            yield f"the recorded moves of {name} do not lead to its allocation"
        if job.version != (earlier.version if earlier and old == new and name not in moves else after.offset):
            yield f"the version of {name} is {job.version}"
        if earlier and earlier.coordinator in new.values() and earlier.coordinator != job.coordinator:
            yield f"the coordinator of {name} changed while it still serves the job"
        rooted = {task.name for task in job.spec.tasks if task.flux is Flux.KILL}
        if old and not job.state.has_ended and any(move.task in rooted for move in moves.get(name, ())):
            yield f"{name} lives on though a task whose flux is kill has changed"
        if new and job.version == after.offset:
            yield from _short_ids(job, new)


def _short_ids(job: Job, held: Allocation) -> Iterator[str]:
    counts, ids = Counter(task for task, _ in held), job.short_ids
    channels = sum(
        (counts[source] if source else 1) * (counts[task.name] if task.group_by else 1)
        for task in job.spec.tasks
        for source in task.after or [None]
    )
    if ids is None or len(ids) != channels:
        yield f"{job.spec.id} does not have {channels} short ids"
    elif any(ids.id_of(ids.channel_of(i)) != i for i in range(0, channels, channels // 64 + 1)):
        yield f"a short id of {job.spec.id} does not lead back to itself"


def _still(replica: Replica) -> Iterator[str]:
    """Scheduling again changes nothing, whether from this replica or from its snapshot."""
    restored = decode_snapshot(encoded := encode_snapshot(replica))
    if encode_snapshot(restored) != encoded:
        yield "a snapshot does not give the replica back"
    for table in "lanes", "waiting":
        if getattr(restored.schedule, table).tolist() != getattr(replica.schedule, table).tolist():
            yield f"the table of {table} differs from one built afresh"
    if _holdings(restored) != _holdings(replica):
        yield "a table of holdings differs from one built afresh"
    if (restored.alarm, restored.deadlines) != (replica.alarm, replica.deadlines):
        yield "the alarm differs from one set afresh"
    if moves := RULES[replica.settings.rules].scheduler(replica.schedule, lambda draft: None).moves:
        yield f"scheduling again would move {moves[0].job}/{moves[0].task}/{moves[0].slot}"


def _holdings(replica: Replica) -> list[list[list[int]]]:
    schedule = replica.schedule
    tables = [schedule.holdings, schedule.ledger.footholds] if schedule.ledger else [schedule.holdings]
    return [sorted(table.T.tolist()) for table in tables]


def _claims(before: Replica, after: Replica) -> Iterator[str]:
    held = {slot: (node, token) for node, slots in after.held.items() for slot, token in slots.items()}
    if held != {slot: holder[:2] for slot, holder in after.claims.items()}:
        yield "the claims by slot and by node differ"
    claims, ready = Counter(slot.job for slot in held), Counter(slot.job for slot in held if after.claims[slot].ready)
    if dict(after.claimed.items()) != {job: (count, ready[job]) for job, count in claims.items()}:
        yield "the jobs' counts of claims are wrong"
    for job in after.jobs.values():
        for slot in job.flow.endpoints if job.flow else ():
            if slot not in after.claims:
                yield f"{slot} listens, but nobody holds it"
    for slot, holder in after.claims.items():
        earlier = before.claims.get(slot)
        if holder.node not in after.members:
            yield f"{slot} is held by {holder.node}, which is no member"
        if holder[:2] != (earlier[:2] if earlier else (holder.node, after.offset)):
            yield f"{slot} passed to {holder.node} with token {holder.token} without being free"
