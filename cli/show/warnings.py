"""Warnings about jobs, settings and reservations that are valid, but are unlikely to do what their author expects.

They go to standard error, and each says what to change.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .terminal import complain

if TYPE_CHECKING:
    from ...replica.language.job_spec import JobSpec
    from ...replica.language.task_spec import TaskSpec
    from ...replica.state import Replica
    from ...scheduler.model.machine import Resources

_NEARLY_A_PLACEHOLDER = re.compile(
    r"(?<!\$)\{\{(slot|size|item|address|port\.[\w-]+)\}\}"  # without its dollar sign
    r"|^\$\{?(PEERFOLD|NOMAD|SLURM|PORT)_\w+\}?$"  # a variable as a whole argument, though no shell reads that
)
_WRITTEN_RIGHT = "a placeholder as in ${{slot}} or ${{port.NAME}}"


def warn_of_job(replica: Replica, spec: JobSpec) -> None:
    """`replica` is from before the submission.

    Likely typos are pointed out every time. What may be intended is pointed out only if the tasks are new or changed.
    """
    warn_of_unoffered(replica, (task.resources for task in spec.tasks))
    _warn(_unfilled_placeholders(replica, spec))
    deployed = replica.jobs.get(spec.id)
    if deployed is None or deployed.state.has_ended or deployed.spec.tasks != spec.tasks:
        _warn(surprise for task in spec.tasks for surprise in _surprises(task))
        _warn(_node_loss(replica, spec))


def warn_of_remapping(before: Replica, after: Replica, job: str) -> None:
    from ...client.dry_run.rehearsal import remaps

    if job in before.schedule.jobs and job in after.jobs:
        _warn(remaps(before, after, job))


def warn_of_unoffered(replica: Replica, requests: Iterable[Resources]) -> None:
    """Any name can be a resource, so only the cluster can tell that one is misspelt."""
    from ...replica.language.schema import suggestion

    if replica.members:
        offered = replica.schedule.fleet.capacity()
        unknown = sorted({name for each in requests for name, _ in each} - offered.keys())
        _warn(
            f"no node offers {name!r}" + ("" if name == "gpu" else f"; {suggestion(name, offered)}") for name in unknown
        )


def warn_of_guarantees(replica: Replica, reservation: dict[str, Any]) -> None:
    """The planner counts the whole cluster, but a reservation takes nothing from inside a queue's guarantee."""
    from ...scheduler.model.machine import PEERS
    from ...scheduler.model.quantities import format_amounts

    peak = Counter({PEERS: max(reservation["peers"], default=0)})
    for _start, _end, amounts in reservation["plan"]:
        peak |= Counter[str](amounts)
    capacity = replica.schedule.fleet.capacity()
    spare = {name: max(0, capacity.get(name, 0) - amount) for name, amount in _guaranteed(replica).items() if amount}
    if short := [name for name in sorted(spare) if peak[name] > spare[name]]:
        held, left = (format_amounts((name, amounts[name]) for name in short) for amounts in (peak, spare))
        problem = f"{reservation['id']} holds {held}, but the queues' guarantees leave {left}"
        _warn([f"{problem}, so its jobs may have to wait; lower the guarantees, or reserve less"])


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        complain(f"warning: {warning}")


def _guaranteed(replica: Replica) -> Counter[str]:
    """The sum over all queues. A child's guarantee is part of its parent's, if the parent has one."""
    queues = {queue.name: dict(queue.guaranteed) for queue in replica.settings.queues.specs}
    total = Counter[str]()
    for name, amounts in queues.items():
        above = {resource for other in queues if name.startswith(f"{other}.") for resource in queues[other]}
        total.update({resource: amount for resource, amount in amounts.items() if resource not in above})
    return total


def _surprises(task: TaskSpec) -> Iterator[str]:
    has_a_size = task.peers or task.max_peers or task.percentage or task.per_node or task.items
    if task.command and not has_a_size:
        yield f"task {task.name} will run a copy on every free peer of the cluster; set peers or max_peers"
    if task.command and task.after:
        yield (
            f"task {task.name} will not wait for {', '.join(task.after)}, since all of a job's tasks run at once; "
            "to wait, make it a job of its own with depends_on"
        )
    for text in *(task.command or ()), *dict(task.env).values():
        if found := _NEARLY_A_PLACEHOLDER.search(text):
            yield f"task {task.name} has {found[0]}, which is left as it is; write {_WRITTEN_RIGHT}"
    if "CUDA_VISIBLE_DEVICES" in dict(task.env):
        yield (
            f"task {task.name} sets CUDA_VISIBLE_DEVICES, which a node with GPUs overrides; "
            "ask for GPUs in its resources, as in gpu = 1"
        )


def _node_loss(replica: Replica, spec: JobSpec) -> Iterator[str]:
    """Only for a service with several fixed slots, on a cluster that has no room to make up for a lost node."""
    from ...client.dry_run.node_loss import node_that_would_stop
    from ...replica.language.job_spec import TaskScheduler

    is_batch = spec.time_limit or spec.max_restarts is not None or spec.depends_on or spec.schedule or spec.reservation
    needs_all_workers = spec.restarts_whole or spec.is_stream or spec.task_scheduler is TaskScheduler.COLOCATED
    tasks = [task.name for task in spec.tasks if _could_run_with_fewer(task)]
    if is_batch or needs_all_workers or not tasks or len(replica.members) < 2:
        return
    if node := node_that_would_stop(replica, spec):
        upgrade = "" if _knows_min_available(replica) else "run `peerfold upgrade` and "
        yield (
            f"the loss of one node, such as {node}, would stop all of {spec.id}; "
            f"to keep the other slots running, {upgrade}set min_available in task {', '.join(tasks)}"
        )


def _knows_min_available(replica: Replica) -> bool:
    from ...replica.language.commands import Submit
    from ...replica.language.schema import Invalid
    from ...replica.language.versions import refuse_newer

    try:
        refuse_newer(Submit, {"job": {"tasks": [{"min_available": 1}]}}, replica.settings.rules)
    except Invalid:
        return False
    return True


def _could_run_with_fewer(task: TaskSpec) -> bool:
    """Workers with GPUs and no port are taken for a training run, which needs all of them."""
    is_gang = task.distributed or (task.gpu and not task.ports)
    return (task.peers or 0) > 1 and not (task.min_available or task.items or task.node or is_gang)


def _unfilled_placeholders(replica: Replica, spec: JobSpec) -> Iterator[str]:
    from ...replica.language.placeholders import ITEM, SIZE, SLOT, as_written, placeholders_in
    from ...replica.rules import gates_of

    fills = gates_of(replica).fills_placeholders
    why = "which means nothing here" if fills else "which is filled in only after `peerfold upgrade`"
    for task in spec.tasks:
        numbers = (name for name, number in ((SIZE, task.size), (ITEM, task.items)) if number)
        filled = {SLOT, *numbers, *spec.references[task.name]} if fills else ()
        for placeholder in (each for each in task.placeholders if each not in filled):
            hint = _hint(placeholder, spec) if fills else ""
            yield f"task {task.name} has {as_written(placeholder)}, {why}{hint}; it is left as it is"
        for placeholder in placeholders_in([task.params, task.cwd or ""]):
            yield f"task {task.name} has {as_written(placeholder)} in params or cwd, which take none"


def _hint(placeholder: str, spec: JobSpec) -> str:
    if placeholder == "item":
        return ", since the task has no items"
    if " " in placeholder:
        return ", since a placeholder has no spaces"
    return ", since no task has ports" if "port." in placeholder and not spec.has_ports else ""
