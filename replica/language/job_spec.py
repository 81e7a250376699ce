"""A job as its author wrote it, the rules that it must keep, and its demand on the scheduler."""

from collections.abc import Sequence
from enum import StrEnum
from heapq import heappop, heappush

from attrs import evolve, frozen

from ...scheduler.model.demand import DEFAULT_QUEUE, MAX_TASKS, Demand, Terms, compile_demand
from ...scheduler.model.lanes import UNRESTRICTED, Restrictions
from ...scheduler.model.machine import GPU, MAX_NODE_GPUS, WHOLE, Resources, Tags
from ...scheduler.model.task import UNBOUNDED, Placement, TaskDemand
from .. import limits
from .queue_spec import QUEUE_NAME
from .schema import (
    FLAG,
    NAME,
    NAMES,
    Invalid,
    Kind,
    Plain,
    Values,
    choice,
    integer,
    of,
    record,
    sequence,
    suggestion,
    table_of,
    text,
    then,
)
from .units import DURATION_OR_OFF, PARAMS, duration, resources


class TaskScheduler(StrEnum):
    BALANCED = "balanced"
    PERCENTAGE = "percentage"
    COLOCATED = "colocated"


class Flux(StrEnum):
    """What a task does when it loses a peer."""

    CONTINUE = "continue"
    RECOVER = "recover"
    KILL = "kill"


class RestartScope(StrEnum):
    """What starts again when one worker fails."""

    SLOT = "slot"
    JOB = "job"


class UpdateMode(StrEnum):
    """How an update reaches the workers."""

    ROLLING = "rolling"
    STOP_ALL = "stop-all"


class OnDisconnect(StrEnum):
    STOP = "stop"
    KEEP = "keep"


_PEERS = integer(1, limits.TASK_PEERS)
_PERCENTAGE = integer(1, 100)
_ARGUMENT = text(r"[^\x00\ud800-\udfff]*", "has a character that no argument may have", limits.TEXT_LENGTH)
_PATH = text(r"[^\x00\ud800-\udfff]+", "is no path", 4096)
_VARIABLE = text(r"(?!PEERFOLD_)[A-Za-z_][A-Za-z0-9_]*", "is no name for a variable, or begins with PEERFOLD_")
_WORD = r"[0-9A-Za-z_\xa1-\ud7ff\ue000-\U0010ffff]+"
_DOTTED = rf"{_WORD}(\.{_WORD})*"
_FUNCTION = text(f"{_DOTTED}:{_DOTTED}", "is not of the form module:name", 512)


def _read_environment(value: object) -> tuple[tuple[str, str], ...]:
    variables: list[tuple[str, str]] = []
    for name, setting in table_of(value).items():
        name = _VARIABLE.read(name)
        try:
            variables.append((name, _ARGUMENT.read(setting)))
        except Invalid as invalid:
            raise invalid.inside(name) from None
    return tuple(sorted(variables))


@frozen(kw_only=True)
class TaskSpec:
    name: str = of(NAME)
    command: tuple[str, ...] | None = of(sequence(_ARGUMENT, 4096, least=1), None)
    function: str | None = of(_FUNCTION, None)
    params: str = of(PARAMS, "{}")
    python: str | None = of(_PATH, None)
    cwd: str | None = of(_PATH, None)
    env: tuple[tuple[str, str], ...] = of(Kind(Values(Plain.TEXT), _read_environment, dict), ())
    secrets: tuple[str, ...] = of(then(sequence(_VARIABLE, limits.TAGS), lambda names: tuple(sorted(set(names)))), ())
    peers: int | None = of(_PEERS, None)
    min_peers: int | None = of(_PEERS, None)
    max_peers: int | None = of(_PEERS, None)
    percentage: int | None = of(_PERCENTAGE, None)
    after: tuple[str, ...] = of(then(sequence(NAME, MAX_TASKS), lambda names: tuple(dict.fromkeys(names))), ())
    group_by: str | None = of(_ARGUMENT, None)
    flux: Flux = of(choice(Flux), Flux.CONTINUE)
    tags: Tags = of(NAMES, ())
    node: str | None = of(NAME, None)
    resources: Resources = of(resources(round_up=True), ())

    @property
    def low(self) -> int:
        return self.peers or self.min_peers or 1

    @property
    def high(self) -> int:
        return self.peers or self.max_peers or UNBOUNDED

    @property
    def gpu(self) -> int:
        return dict(self.resources).get(GPU, 0)

    @property
    def process(self) -> tuple[object, ...]:
        """All that a worker can't take on without being started again."""
        return self.command, self.function, self.params, self.python, self.cwd, self.env, self.secrets, self.resources

    def __attrs_post_init__(self) -> None:
        if (self.command is None) == (self.function is None):
            raise Invalid("needs either a command or a function" + (", not both" if self.command else ""))
        if self.python and not self.function:
            raise Invalid("is the interpreter of a function, and this task has a command", "python")
        if both := sorted(dict(self.env).keys() & self.secrets):
            raise Invalid(f"{both[0]} is set in env as well", "secrets")
        if self.peers and (self.min_peers or self.max_peers):
            raise Invalid("sets both bounds, so leave out min_peers and max_peers", "peers")
        if self.low > self.high:
            raise Invalid(f"{self.low} is above max_peers, {self.high}", "min_peers")
        if self.flux is Flux.RECOVER and self.low != self.high:
            raise Invalid("recover needs a fixed number of peers; set peers", "flux")
        if (self.gpu > WHOLE and self.gpu % WHOLE) or self.gpu > MAX_NODE_GPUS * WHOLE:
            raise Invalid(f"must be a fraction of one GPU, or up to {MAX_NODE_GPUS} whole ones", "resources", GPU)


def _in_topological_order(tasks: tuple[TaskSpec, ...]) -> tuple[TaskSpec, ...]:
    """Ties stay as listed."""
    index_of: dict[str, int] = {}
    for index, task in enumerate(tasks):
        if index_of.setdefault(task.name, index) != index:
            raise Invalid(f"two tasks are named {task.name!r}", index, "name")
    followers: list[list[int]] = [[] for _ in tasks]
    for index, task in enumerate(tasks):
        for name in task.after:
            if name not in index_of:
                raise Invalid(f"no task is named {name!r}; {suggestion(name, index_of)}", index, "after")
            followers[index_of[name]].append(index)
    unmet = [len(task.after) for task in tasks]
    ready = [index for index, count in enumerate(unmet) if not count]
    order: list[TaskSpec] = []
    while ready:
        order.append(tasks[index := heappop(ready)])
        for follower in followers[index]:
            unmet[follower] -= 1
            if not unmet[follower]:
                heappush(ready, follower)
    if len(order) < len(tasks):
        cycle = _cycle([task for task, count in zip(tasks, unmet, strict=True) if count])
        raise Invalid(f"the tasks form a cycle: {' after '.join(cycle)}", index_of[cycle[0]], "after")
    return tuple(order)


def _cycle(stuck: Sequence[TaskSpec]) -> list[str]:
    by_name = {task.name: task for task in stuck}
    path = [stuck[0].name]
    while path[-1] not in path[:-1]:
        path.append(next(name for name in by_name[path[-1]].after if name in by_name))
    return path[path.index(path[-1]) :]


@frozen(kw_only=True)
class JobSpec:
    id: str = of(NAME)
    tasks: tuple[TaskSpec, ...] = of(then(sequence(record(TaskSpec), MAX_TASKS, least=1), _in_topological_order))
    priority: int = of(integer(-(2**31), 2**31 - 1), 0)
    percentage: int | None = of(_PERCENTAGE, None)
    task_scheduler: TaskScheduler = of(choice(TaskScheduler), TaskScheduler.BALANCED)
    placement: Placement | None = of(choice(Placement), None)
    """Until `placed_by_default`, None stands for the cluster's setting. From then on it stands for `spread`."""
    on_disconnect: OnDisconnect = of(choice(OnDisconnect), OnDisconnect.STOP)
    grace: int = of(duration(), 10_000)
    restart: RestartScope = of(choice(RestartScope), RestartScope.SLOT)
    restart_delay: int = of(duration(least=1), 1000)
    max_restarts: int | None = of(integer(), None)
    queue: str = of(QUEUE_NAME, DEFAULT_QUEUE)
    force: bool = of(FLAG, False)
    reservation: str | None = of(NAME, None)
    preemptible: bool = of(FLAG, True)
    may_preempt: bool = of(FLAG, True)
    time_limit: int | None = of(duration(least=1), None)
    wait_limit: int | None = of(duration(least=1), None)
    checkpoint_interval: int = of(duration(least=10), 5000)
    update: UpdateMode = of(choice(UpdateMode), UpdateMode.ROLLING)
    max_unavailable: int = of(_PEERS, 1)
    ready_after: int = of(DURATION_OR_OFF, 5000)
    ready_timeout: int = of(duration(least=1), 600_000)

    @property
    def restarts_whole(self) -> bool:
        """Whether its workers can't be restarted one by one."""
        return self.restart is RestartScope.JOB or any(task.flux is Flux.KILL for task in self.tasks)

    @property
    def stops_all(self) -> bool:
        """Whether an update stops every worker before it starts any. A stream would go back at each restart."""
        return self.update is UpdateMode.STOP_ALL or self.restarts_whole or self.is_stream

    def changed_since(self, earlier: "JobSpec", *, sizes: bool) -> set[str]:
        """The tasks whose workers would not be the same. With `sizes`, a fixed size and the graph count too."""

        def workers(job: JobSpec) -> set[tuple[str, object]]:
            shapes = {task.name: (task.low == task.high and task.low, task.after, task.group_by) for task in job.tasks}
            return {(task.name, (task.process, job.on_disconnect, sizes and shapes[task.name])) for task in job.tasks}

        return {name for name, _ in workers(self) ^ workers(earlier)}

    @property
    def is_stream(self) -> bool:
        return any(task.after for task in self.tasks) and all(task.function for task in self.tasks)

    def __attrs_post_init__(self) -> None:
        if self.task_scheduler is TaskScheduler.PERCENTAGE:
            self._check_percentages()
        elif self.task_scheduler is TaskScheduler.COLOCATED:
            self._check_sets()
        lanes = self.demand().lanes if len(self.tasks) > limits.GROWING_LANES else ()
        if sum(lane.low < lane.high for lane in lanes) > limits.GROWING_LANES:
            kinds = "that can grow and have resources, a node or tags of their own"
            raise Invalid(f"at most {limits.GROWING_LANES} may be tasks {kinds}; give the others a fixed size", "tasks")

    def _check_percentages(self) -> None:
        if unset := [task.name for task in self.tasks if task.percentage is None]:
            raise Invalid(f"the percentage task scheduler needs a percentage for {unset[0]!r}", "tasks")
        if (total := sum(task.percentage or 0 for task in self.tasks)) > 100:
            raise Invalid(f"the percentages total {total}, over 100", "tasks")

    def _check_sets(self) -> None:
        most, least = max(self.tasks, key=lambda task: task.low), min(self.tasks, key=lambda task: task.high)
        if most.low > least.high:
            problem = f"{most.name!r} needs {most.low} and {least.name!r} allows {least.high}"
            raise Invalid(f"colocated tasks have equal counts, but {problem}", "tasks")
        if len({task.node for task in self.tasks} - {None}) > 1:
            raise Invalid("colocated tasks cannot be pinned to different nodes", "tasks")
        if sum(task.gpu for task in self.tasks) > WHOLE and any(task.gpu % WHOLE for task in self.tasks):
            raise Invalid("a colocated set shares one GPU, or each of its tasks takes whole ones", "tasks")

    def placed_by_default(self, default: Placement | None) -> "JobSpec":
        """As the cluster keeps it, so that a later change of the setting moves no job."""
        placement = self.placement or default
        placement = None if placement is Placement.SPREAD else placement
        return self if placement is self.placement else evolve(self, placement=placement)

    def task_index(self, name: str) -> int | None:
        return next((index for index, task in enumerate(self.tasks) if task.name == name), None)

    def demand(self, queue: str | None = None, restrictions: Restrictions = UNRESTRICTED) -> Demand:
        """In its own queue, unless it was forced into another."""
        weighted = self.task_scheduler is TaskScheduler.PERCENTAGE
        tasks = [
            TaskDemand(
                name=task.name,
                low=task.low,
                high=task.high,
                weight=task.percentage if weighted and task.percentage else 1,
                tags=task.tags,
                node=task.node,
                resources=task.resources,
                immovable=task.flux is Flux.KILL,
            )
            for task in self.tasks
        ]
        terms = Terms(
            queue=queue or self.queue,
            reservation=self.reservation,
            preemptible=self.preemptible,
            may_preempt=self.may_preempt,
        )
        return compile_demand(
            self.id,
            tasks,
            priority=self.priority,
            percentage=self.percentage or 0,
            placement=self.placement or Placement.SPREAD,
            colocated=self.task_scheduler is TaskScheduler.COLOCATED,
            terms=terms,
            restrictions=restrictions,
        )


JOB = record(JobSpec)
