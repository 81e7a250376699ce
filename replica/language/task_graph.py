"""The order among a job's tasks: by what they come `after`, and by whose ports they name."""

from collections.abc import Mapping, Sequence
from heapq import heappop, heappush

from .distributed import MASTER_PORT
from .placeholders import Reference, as_reference, as_written
from .schema import Invalid, suggestion
from .task_spec import TaskSpec

References = Mapping[str, Mapping[str, Reference]]
"""By task, what each of its placeholders for an address or a port stands for."""


def in_topological_order(tasks: tuple[TaskSpec, ...]) -> tuple[TaskSpec, ...]:
    """Each task comes behind those that it is `after`. Otherwise they stay as they were listed."""
    index_of: dict[str, int] = {}
    for index, task in enumerate(tasks):
        if index_of.setdefault(task.name, index) != index:
            raise Invalid(f"two tasks are named {task.name!r}", index, "name")
    for index, task in enumerate(tasks):
        for name in task.after:
            if name not in index_of:
                raise Invalid(f"no task is named {name!r}; {suggestion(name, index_of)}", index, "after")
    order, cycle = _sorted({task.name: task.after for task in tasks})
    if cycle:
        raise Invalid(f"the tasks form a cycle: {' after '.join(cycle)}", index_of[cycle[0]], "after")
    return tuple(tasks[index_of[name]] for name in order)


def references_of(tasks: Sequence[TaskSpec]) -> References:
    """In a job without ports, text that looks as if it named one may be older than placeholders, and is left alone."""
    names, found = {task.name for task in tasks}, dict[str, dict[str, Reference]]()
    has_ports = any(task.ports for task in tasks)
    for task in tasks:
        read = {placeholder: as_reference(placeholder, names) for placeholder in task.placeholders}
        found[task.name] = {name: each for name, each in read.items() if each and (has_ports or each.port is None)}
        if task.distributed:  # its ranks wait for slot 0's port, just as if they named it
            found[task.name][f"{task.name}.port.{MASTER_PORT}"] = Reference(task.name, MASTER_PORT)
    return found


def check_named_ports(tasks: Sequence[TaskSpec], references: References) -> None:
    ports = {task.name: task.ports for task in tasks}
    for task, named in references.items():
        for placeholder, (owner, port) in named.items():
            if port is not None and port not in (known := ports[owner or task]):
                hint = f"; {suggestion(port, known)}" if known else ""
                problem = f"{task!r} has {as_written(placeholder)}, but {owner or task!r} has no such port{hint}"
                raise Invalid(problem, "tasks")
    if cycle := _sorted(_named_for_ports(references))[1]:
        circle = " names a port of ".join(cycle)
        raise Invalid(
            f"{circle}; a restart changes a worker's ports, so they would restart each other for ever", "tasks"
        )


def with_named_ports(references: References) -> list[str]:
    """The tasks whose ports are named by any task, each before those that name it."""
    named = {each.task for by_placeholder in references.values() for each in by_placeholder.values() if each.port}
    return [task for task in _sorted(_named_for_ports(references))[0] if task in named]


def _named_for_ports(references: References) -> dict[str, list[str]]:
    return {
        task: list(dict.fromkeys(owner for owner, port in named.values() if port and owner and owner != task))
        for task, named in references.items()
    }


def _sorted(earlier: Mapping[str, Sequence[str]]) -> tuple[list[str], list[str]]:
    """The names, each after its `earlier` ones and otherwise as listed; and a cycle, if one keeps some out."""
    names = list(earlier)
    followers: dict[str, list[int]] = {name: [] for name in names}
    for index, name in enumerate(names):
        for each in earlier[name]:
            followers[each].append(index)
    unmet = [len(earlier[name]) for name in names]
    ready = [index for index, count in enumerate(unmet) if not count]
    order: list[str] = []
    while ready:
        order.append(name := names[heappop(ready)])
        for follower in followers[name]:
            unmet[follower] -= 1
            if not unmet[follower]:
                heappush(ready, follower)
    stuck = {name: earlier[name] for name, count in zip(names, unmet, strict=True) if count}
    return order, _cycle(stuck) if stuck else []


def _cycle(stuck: Mapping[str, Sequence[str]]) -> list[str]:
    path = [next(iter(stuck))]
    while path[-1] not in path[:-1]:
        path.append(next(name for name in stuck[path[-1]] if name in stuck))
    return path[path.index(path[-1]) :]
