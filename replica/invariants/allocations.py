"""The allocation is valid, and strands nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...scheduler.base.bits import has
from ...scheduler.model.demand import Demand, JobScheduler
from ...scheduler.model.machine import GPU, WHOLE, Machine, with_program
from ...scheduler.model.schedule import Column, Peer
from ...scheduler.model.task import Sizing, TaskDemand
from ..job_state import Job, JobState
from ..language.job_spec import TaskScheduler
from ..language.task_spec import TaskSpec
from ..state import Replica
from .sharing import headroom, queue_usage

Allocation = dict[tuple[str, int], Peer]
"""One job's peers, by task and slot."""


def allocation(replica: Replica, job: Job) -> Allocation:
    name = job.spec.id
    tasks = enumerate(job.spec.tasks) if name in replica.schedule.jobs else ()
    return {(task.name, slot): peer for i, task in tasks for slot, peer in replica.schedule.peers_of(name, i).items()}


def _gpu(task: TaskSpec | TaskDemand) -> int:
    return dict(task.resources).get(GPU, 0)


def _suits(machine: Machine, task: TaskSpec | TaskDemand) -> bool:
    tags = with_program(task.tags, task.embedded) if isinstance(task, TaskSpec) else task.tags
    return machine.suits(tags, task.node)


def check_valid(replica: Replica, allocations: dict[str, Allocation]) -> Iterator[str]:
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
        yield from _within_bounds(job, replica.schedule.jobs[name].demand, held) if held else ()
        for (task_name, slot), peer in held.items():
            index, task = _asked_of(replica.schedule.jobs[name].demand, job, task_name, slot)
            machine, workers = fleet.host(peer.node)
            worker = workers[peer.number]
            if worker is None or worker[:3] != (name, index, slot):
                yield f"{name}/{task_name}/{slot} is allocated {peer}, which has {worker}"
                return
            if not _suits(machine, task) or len(set(worker.devices)) != -(-_gpu(task) // WHOLE):
                yield f"{peer} lacks the tags, name or GPUs that {name}/{task_name} asks for"
            used.update({(peer.node, resource): amount for resource, amount in task.resources})
            used.update({(peer.node, gpu): min(_gpu(task), WHOLE) for gpu in worker.devices})
            used[peer.node, "peers"] += 1
    yield from _within_capacity(replica, used)


def _asked_of(demand: Demand, job: Job, task: str, slot: int) -> tuple[int, TaskSpec | TaskDemand]:
    """What a worker needs, with its index: its task, unless a rollout has yet to move it."""
    index = job.spec.task_index(task) or 0
    former = (part for part in demand.parts_of(index)[1:] if has(demand.tasks[part].slots, slot))
    return (part, demand.tasks[part]) if (part := next(former, None)) else (index, job.spec.tasks[index])


def _within_bounds(job: Job, demand: Demand, held: Allocation) -> Iterator[str]:
    nodes = {task.name: {s: peer.node for (t, s), peer in held.items() if t == task.name} for task in job.spec.tasks}
    for task, scheduled in zip(job.spec.tasks, demand.own_tasks, strict=True):
        slots = nodes[task.name]
        count = len(slots) + scheduled.finished.bit_count()
        fewest = min(task.fewest, job.arrays[task.name].left) if task.items else task.fewest
        if not fewest <= count <= task.high or max(slots, default=0) >= task.high:
            yield f"{job.spec.id}/{task.name} has slots {sorted(slots)}, outside its bounds"
        if task.per_node and len(set(slots.values())) < len(slots):
            yield f"{job.spec.id}/{task.name} has two workers on one node"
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
            # Of a closed GPU, nothing counts as free.
            hidden = WHOLE - used[machine.name, gpu] if gpu in fleet.closed_gpus.get(row, ()) else 0
            room[machine.name, gpu] = WHOLE, fleet.columns[Column.DEVICES].item(row, gpu) + hidden
        if machine.peers - workers.count(None) != used[machine.name, "peers"]:
            yield f"{machine.name} has a worker that no job knows of"
    for key in [*room, *used]:
        total, free = room.get(key, (0, 0))
        if used[key] > total or free != total - used[key]:
            what = f"GPU {key[1]}" if isinstance(key[1], int) else key[1]
            yield f"{key[0]} uses {used[key]} of {total} {what}, and counts {free} as free"


def check_nothing_stranded(replica: Replica, allocations: dict[str, Allocation]) -> Iterator[str]:
    """The cases that need no search: a task that could grow by one, or a one-task job that could start."""
    schedule = replica.schedule
    fleet = schedule.fleet
    idle = [(row, host) for row, host in fleet.hosts.items() if None in host.workers and fleet.live >> row & 1]
    usage = queue_usage(replica)
    for name, scheduled in schedule.jobs.items() if idle and schedule.round is None else ():
        spec = replica.jobs[name].spec
        if spec.task_scheduler is TaskScheduler.COLOCATED or scheduled.demand.placement.needs_one_zone:
            continue
        if scheduled.demand.terms.is_blocked:
            continue
        if not allocations[name] and (len(scheduled.counts) > 1 or schedule.job_scheduler is JobScheduler.PERCENTAGE):
            continue
        if not allocations[name] and schedule.set_aside and schedule.set_aside.job != name:
            continue
        for task, count in zip(scheduled.demand.tasks, scheduled.counts, strict=True):
            if task.sizing in (Sizing.SHARDED, Sizing.ITEMS) and schedule.set_aside and count:
                continue
            nodes = _open_to(scheduled.demand, task, allocations[name], [host.machine for _, host in idle])
            room = sum(_room_for(replica, fleet.rows[node], task) for node in nodes)
            room = min([room, *headroom(replica, usage, name, task)])
            if count < task.high and room >= max(1, task.low - count) and not (count and task.immovable):
                yield f"{name}/{task.name} has {count} workers while there is idle room for {room} more"


def check_desired_come_first(replica: Replica, allocations: dict[str, Allocation]) -> Iterator[str]:
    """The case that needs no search: without queues, a worker that needs only a peer lacks one that an extra has."""
    schedule, fleet = replica.schedule, replica.schedule.fleet
    desiring = [job for job in schedule.jobs.values() if job.rank is not None and job.demand.desiring_lanes]
    if not desiring or schedule.queue_state or schedule.round is not None:
        return
    with_extras = [
        fleet.host(peer.node).machine
        for job in schedule.jobs.values()
        for part, (task, count) in enumerate(zip(job.demand.tasks, job.counts, strict=True))
        if count > task.low and job.demand.sizing_of(part) is Sizing.ELASTIC and not job.demand.colocated
        for peer in map(fleet.peer, (job.seats[part].item(slot) for slot in job.slots(part)))
        if not fleet.is_closed(peer.node)
    ]
    for job in (job for job in desiring if not (job.demand.colocated or job.demand.placement.needs_one_zone)):
        for task, count in zip(job.demand.tasks, job.counts, strict=True):
            is_lacking = task.sizing in (Sizing.SHARDED, Sizing.PER_NODE) and count < task.high and not task.resources
            if is_lacking and (nodes := _open_to(job.demand, task, allocations[job.demand.job], with_extras)):
                yield f"{job.demand.job}/{task.name} lacks a worker while an extra has a peer of {nodes[0]}"


def _open_to(demand: Demand, task: TaskDemand, held: Allocation, machines: Sequence[Machine]) -> list[str]:
    """The names of those on which the task may have one more worker."""
    taken = {peer.node for (name, _), peer in held.items() if name == task.name and task.sizing is Sizing.PER_NODE}
    barred = taken.union(demand.restrictions.avoided)
    return [machine.name for machine in machines if _suits(machine, task) and machine.name not in barred]


def _room_for(replica: Replica, row: int, task: TaskDemand) -> int:
    fleet = replica.schedule.fleet
    frees: list[int] = fleet.columns[Column.DEVICES][row].tolist()
    caps = [fleet.hosts[row].workers.count(None)]
    caps += [fleet.free[name].item(row) // amount if name in fleet.free else 0 for name, amount in task.resources]
    if gpu := _gpu(task):
        caps.append(sum(free // min(gpu, WHOLE) for free in frees) // max(1, gpu // WHOLE))
    return min(caps)
