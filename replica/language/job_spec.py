"""A job as its author wrote it, the rules that it must keep, and its demand on the scheduler."""

from enum import StrEnum
from functools import cached_property

from attrs import evolve

from ...scheduler.base.lean import lean
from ...scheduler.model.demand import DEFAULT_QUEUE, MAX_TASKS, Demand, Terms, compile_demand
from ...scheduler.model.lanes import UNRESTRICTED, Restrictions
from ...scheduler.model.machine import WHOLE
from ...scheduler.model.task import Placement
from .. import limits
from .queue_spec import QUEUE_NAME
from .schema import FLAG, NAME, Invalid, Kind, choice, integer, of, record, sequence, table_of, text, then
from .task_graph import References, check_named_ports, in_topological_order, references_of
from .task_spec import PEER_COUNT, PERCENTAGE, Flux, OnExit, TaskSpec
from .units import DURATION_OR_OFF, duration


class TaskScheduler(StrEnum):
    BALANCED = "balanced"
    PERCENTAGE = "percentage"
    COLOCATED = "colocated"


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


class StopSignal(StrEnum):
    TERM = "SIGTERM"
    INT = "SIGINT"
    QUIT = "SIGQUIT"
    HUP = "SIGHUP"
    USR1 = "SIGUSR1"
    USR2 = "SIGUSR2"
    WINCH = "SIGWINCH"


class StopScope(StrEnum):
    """Which of a worker's processes get the stop signal."""

    ALL = "all"
    MAIN = "main"


class OnOverlap(StrEnum):
    """What happens when a scheduled job is due, and its last run has not ended."""

    SKIP = "skip"
    ALLOW = "allow"
    REPLACE = "replace"


class OutputMode(StrEnum):
    """Where workers' output is kept, beside their own nodes."""

    LOCAL = "local"
    SHARED = "shared"


CODE_PREFIX = "sha256:"
CODE = text(
    CODE_PREFIX + "[0-9a-f]{64}",
    "is no whole hash, as `peerfold inspect` prints one; and only a client can send a folder",
)
# What a cron expression means, and which time zones there are, is for clients and nodes to know.
_CRON = text(
    r"[ \t]*(@[A-Za-z]+|[!-~]+([ \t]+[!-~]+){4,5})[ \t]*",
    "is no cron expression: give five fields, as in '30 2 * * *'",
    256,
)
_TIME_ZONE = text(r"[A-Za-z][A-Za-z0-9_+/-]*", "is no time zone: give one such as Europe/Stockholm")
_JOB_NAMES = then(sequence(NAME, limits.DEPENDENCIES), lambda names: tuple(sorted(set(names))))


@lean(kw_only=True)
class JobSpec:
    id: str = of(NAME)
    tasks: tuple[TaskSpec, ...] = of(then(sequence(record(TaskSpec), MAX_TASKS, least=1), in_topological_order))
    priority: int = of(integer(-(2**31), 2**31 - 1), 0)
    percentage: int | None = of(PERCENTAGE, None)
    task_scheduler: TaskScheduler = of(choice(TaskScheduler), TaskScheduler.BALANCED)
    placement: Placement | None = of(choice(Placement), None)
    """Until `with_defaults`, None stands for the cluster's setting. From then on it stands for `spread`."""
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
    max_unavailable: int = of(PEER_COUNT, 1)
    ready_after: int = of(DURATION_OR_OFF, 5000)
    ready_timeout: int = of(duration(least=1), 600_000)
    canary: int | None = of(integer(1, limits.CANARIES), None, since=2)
    auto_revert: bool = of(FLAG, False, since=2)
    stop_signal: StopSignal = of(choice(StopSignal), StopSignal.TERM, since=2)
    stop_scope: StopScope = of(choice(StopScope), StopScope.ALL, since=2)
    depends_on: tuple[str, ...] = of(_JOB_NAMES, (), since=2)
    schedule: str | None = of(_CRON, None, since=2)
    time_zone: str = of(_TIME_ZONE, "UTC", since=2)
    on_overlap: OnOverlap = of(choice(OnOverlap), OnOverlap.SKIP, since=2)
    code: str | None = of(CODE, None, since=2)
    """The hash under which the store has the folder that its workers run in."""
    output: OutputMode | None = of(choice(OutputMode), None, since=2)
    """Like `placement`, None stands first for the cluster's setting, and then for `local`."""

    @property
    def restarts_whole(self) -> bool:
        """Whether its workers can't be restarted one by one."""
        return self.restart is RestartScope.JOB or any(task.flux is Flux.KILL for task in self.tasks)

    @property
    def stops_all(self) -> bool:
        """Whether an update stops every worker before it starts any. A stream would go back at each restart."""
        return self.update is UpdateMode.STOP_ALL or self.restarts_whole or self.is_stream

    @property
    def shares_output(self) -> bool:
        return self.output is OutputMode.SHARED

    @property
    def is_stream(self) -> bool:
        return any(task.after for task in self.tasks) and all(task.function for task in self.tasks)

    @cached_property
    def references(self) -> References:
        return references_of(self.tasks)

    @cached_property
    def has_references(self) -> bool:
        return any(self.references.values())

    @cached_property
    def has_ports(self) -> bool:
        return any(task.ports for task in self.tasks)

    @cached_property
    def arrays(self) -> dict[str, TaskSpec]:
        """Its tasks that have items, by name."""
        return {task.name: task for task in self.tasks if task.items}

    @property
    def is_distributed(self) -> bool:
        return any(task.distributed for task in self.tasks)

    @property
    def is_per_node(self) -> bool:
        """Whether all its tasks are. Such a job stops no other, and no drain waits for it."""
        return all(task.per_node for task in self.tasks)

    def changed_since(self, earlier: "JobSpec", *, sizes: bool) -> set[str]:
        """The tasks whose workers would not be the same. With `sizes`, a fixed size and the graph count too."""
        return {name for name, _ in self._workers(sizes=sizes) ^ earlier._workers(sizes=sizes)}

    def _workers(self, *, sizes: bool) -> set[tuple[str, object]]:
        """Each task's name, with all that its workers would have to be restarted for."""
        of_processes = self.on_disconnect, self.stop_signal, self.stop_scope, self.code, self.output
        workers: set[tuple[str, object]] = set()
        for task in self.tasks:
            fixed_size = task.low if task.low == task.high else None
            shape = (fixed_size, task.after, task.group_by) if sizes else None
            workers.add((task.name, (task.process, task.embedded or of_processes, shape)))
        return workers

    def with_defaults(self, placement: Placement | None, output: OutputMode | None) -> "JobSpec":
        """The job with the cluster's settings filled in, so that a later change of those changes no job."""
        placement, output = self.placement or placement, self.output or output
        placement = None if placement is Placement.SPREAD else placement
        output = None if output is OutputMode.LOCAL else output
        is_the_same = placement is self.placement and output is self.output
        return self if is_the_same else evolve(self, placement=placement, output=output)

    def task_index(self, name: str) -> int | None:
        return next((index for index, task in enumerate(self.tasks) if task.name == name), None)

    def demand(
        self,
        queue: str | None = None,
        restrictions: Restrictions = UNRESTRICTED,
        *,
        user: str = "",
        is_blocked: bool = False,
    ) -> Demand:
        """What it asks of the scheduler. `queue` is the one that it was admitted to, which is its own unless forced."""
        weighted = self.task_scheduler is TaskScheduler.PERCENTAGE
        tasks = [task.demand(weighted=weighted) for task in self.tasks]
        terms = Terms(
            queue=queue or self.queue,
            reservation=self.reservation,
            preemptible=self.preemptible,
            may_preempt=self.may_preempt and not self.is_per_node,
            user=user,
            time_limit=self.time_limit,
            is_blocked=is_blocked,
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

    # The rules that a job must keep. Those that a task must keep by itself are in `TaskSpec`.

    def __attrs_post_init__(self) -> None:
        if self.is_distributed:  # ranks can't take a newcomer into their group
            object.__setattr__(self, "restart", RestartScope.JOB)
        if self.task_scheduler is TaskScheduler.PERCENTAGE:
            self._check_percentages()
        elif self.task_scheduler is TaskScheduler.COLOCATED:
            self._check_sets()
        if len(self.tasks) > limits.GROWING_LANES:
            self._check_growing_lanes()
        self._check_services()
        self._check_batch()
        if any(task.embedded for task in self.tasks):
            self._check_embedded()
        if self.code and (outside := [task for task in self.tasks if task.cwd and _leaves_its_folder(task.cwd)]):
            raise Invalid(f"the cwd of {outside[0].name!r} must be relative, and within the job's code", "tasks")
        if self.has_ports:
            check_named_ports(self.tasks, self.references)

    def _check_growing_lanes(self) -> None:
        if sum(lane.can_grow for lane in self.demand().lanes) > limits.GROWING_LANES:
            kinds = "that can grow and have resources, a node or tags of their own"
            raise Invalid(f"at most {limits.GROWING_LANES} may be tasks {kinds}; give the others a fixed size", "tasks")

    def _check_services(self) -> None:
        whole = 'a job with restart = "job", or with a task whose flux is kill,'
        whole = "a job with a distributed task" if self.is_distributed else whole
        for task in self.tasks:
            if (task.min_available or task.per_node) and self.restarts_whole:
                field = "per_node" if task.per_node else "min_available"
                raise Invalid(f"{task.name!r} has {field}, but {whole} can't go on without a worker", "tasks")
            if task.per_node and self._is_named(task):
                problem = f"a placeholder names {task.name!r}, but a task with per_node may have no slot 0"
                raise Invalid(problem, "tasks")
            if task.per_node and self.task_scheduler is TaskScheduler.COLOCATED:
                raise Invalid(f"{task.name!r} has per_node, which a colocated task can't have", "tasks")
            if (task.min_available or task.on_exit not in (None, OnExit.FINISH)) and self.is_stream:
                field = "min_available" if task.min_available else "on_exit"
                raise Invalid(f"{task.name!r} has {field}, but a stream needs all its workers until it ends", "tasks")
        if self.canary and self.stops_all:
            raise Invalid("needs a rolling update, and this job's updates stop all its workers", "canary")
        if self.auto_revert and any(task.flux is Flux.KILL for task in self.tasks):
            raise Invalid(
                "would come too late, since a crash kills a job with a task whose flux is kill", "auto_revert"
            )

    def _check_batch(self) -> None:
        for task in self.arrays.values():
            if self.restarts_whole or self.is_stream or self.task_scheduler is TaskScheduler.COLOCATED:
                together = "a job that restarts whole, a stream or a colocated job runs its workers together"
                raise Invalid(f"{task.name!r} has items, which run one by one, but {together}", "tasks")
            if self._is_named(task):
                raise Invalid(f"a placeholder names {task.name!r}, but a task with items may have no slot 0", "tasks")
        if self.id in self.depends_on:
            raise Invalid("a job can't wait for itself", "depends_on")
        if self.schedule is None and (self.time_zone != "UTC" or self.on_overlap is not OnOverlap.SKIP):
            raise Invalid("is required in a job that has a time_zone or on_overlap", "schedule")
        if self.schedule and self.depends_on:
            raise Invalid("can't be set in a job with a schedule, whose runs start by the clock", "depends_on")
        if self.schedule and len(self.id) > limits.SCHEDULED_NAME_LENGTH:
            raise Invalid(f"may have {limits.SCHEDULED_NAME_LENGTH} characters in a job with a schedule", "id")

    def _check_embedded(self) -> None:
        if self.code:
            raise Invalid("can't be set in a job with an embedded task, whose program has its own", "code")
        if self.on_disconnect is OnDisconnect.KEEP:
            raise Invalid(
                "can't be keep in a job with an embedded task, whose slots end with the lease", "on_disconnect"
            )
        if self.task_scheduler is TaskScheduler.COLOCATED and len({task.embedded for task in self.tasks}) > 1:
            raise Invalid("colocated tasks share a node, so all or none must be embedded in one program", "tasks")

    def _is_named(self, task: TaskSpec) -> bool:
        """Whether a placeholder of any task stands for this task's address or port."""
        return any(each.task == task.name for named in self.references.values() for each in named.values())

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


def _leaves_its_folder(path: str) -> bool:
    return path.startswith("/") or ".." in path.split("/")


def _read_job(value: object) -> JobSpec:
    """It refuses `restart = "slot"` beside a distributed task, since only here can that be told from the default."""
    job = record(JobSpec).read(value)
    if job.is_distributed and table_of(value).get("restart") == RestartScope.SLOT:
        raise Invalid("a job with a distributed task restarts whole, so leave this out", "restart")
    return job


JOB = Kind(record(JobSpec).shape, _read_job, record(JobSpec).write)
